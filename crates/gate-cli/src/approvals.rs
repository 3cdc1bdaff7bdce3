//! `gate approvals`.

use std::io::{self, Write};

use gate_core::text::{printable, quote};
use gate_runtime::approvals::{self, Answered, Queue, Request, Status};
use serde_json::json;

use crate::output::{BAD, GOOD, TITLE, count, json_line};
use crate::store::{StoreArgs, user_name};
use crate::{Checked, Failure};

/// `list` shows this much of a value; `show` shows it all.
const LISTED_CHARS: usize = 400;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the pending requests
    List {
        #[command(flatten)]
        store: StoreArgs,
        #[arg(long)]
        tenant: Option<String>,
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
    },
    /// Show one request in full
    Show {
        id: String,
        #[command(flatten)]
        store: StoreArgs,
        #[arg(long)]
        json: bool,
    },
    /// Let the call run, once
    Approve(Answer),
    /// Refuse the call
    Reject(Answer),
}

#[derive(clap::Args)]
pub struct Answer {
    id: String,
    #[command(flatten)]
    store: StoreArgs,
    /// Who decides, for the audit log [default: your user name]
    #[arg(long)]
    approver: Option<String>,
    /// Recorded with the answer. The model is told a rejection's note
    #[arg(long)]
    note: Option<String>,
    /// With an approval: do not ask about these values again in this conversation
    #[arg(long)]
    remember: bool,
}

pub fn run(command: &Command, out: &mut impl Write) -> Checked {
    let open = |store: &StoreArgs| Ok::<_, Failure>(Queue::new(store.open()?.into()));
    match command {
        Command::List { store, tenant, json } => {
            let requests = open(store)?.pending(tenant.as_deref())?;
            requests.iter().try_for_each(|request| print(request, *json, LISTED_CHARS, out))?;
            if !json {
                writeln!(out, "{}", count(requests.len(), "pending request"))?;
            }
        }
        Command::Show { id, store, json } => {
            let request =
                open(store)?.get(id)?.ok_or_else(|| Failure::Input(format!("there is no request {}", quote(id))))?;
            print(&request, *json, usize::MAX, out)?;
        }
        Command::Approve(answer) | Command::Reject(answer) => {
            let approver = answer.approver.clone().unwrap_or_else(user_name);
            let approve = approvals::Answer::new(matches!(command, Command::Approve(_)), answer.remember);
            match open(&answer.store)?.answer(&answer.id, approve, &approver, answer.note.as_deref())? {
                Answered::Now(request) if request.status == Status::Pending => {
                    writeln!(out, "{GOOD}endorsed{GOOD:#} {}: it needs another approver", request.id)?
                }
                Answered::Now(request) => writeln!(
                    out,
                    "{GOOD}{}{GOOD:#} {} {}",
                    request.status.name(),
                    request.id,
                    printable(&request.tool)
                )?,
                Answered::Already(request) => {
                    writeln!(out, "{BAD}not changed{BAD:#}: {}", printable(&request.why_closed()))?;
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}

fn print(request: &Request, as_json: bool, longest: usize, out: &mut impl Write) -> io::Result<()> {
    if as_json {
        return json_line(out, &request.to_json());
    }
    writeln!(out, "{TITLE}{}  {}{TITLE:#}  {}", request.id, printable(&request.tool), outcome(request))?;
    let mut line = |label: &str, text: &str| {
        let shown: String = text.chars().take(longest).collect();
        let more = if shown.len() < text.len() {
            format!(" {BAD}[cut: see `gate approvals show {}`]{BAD:#}", request.id)
        } else {
            String::new()
        };
        writeln!(out, "  {label:<9} {}{more}", printable(&shown))
    };
    request
        .args
        .in_written_order()
        .try_for_each(|(name, value)| line("argument", &format!("{} = {}", json!(name), json!(value))))?;
    request.findings.iter().try_for_each(|finding| line("because", &finding.reason))?;
    request.run.request.iter().try_for_each(|asked| line("user", asked))?;
    if !request.run.context.is_empty() {
        line("context", &json!(request.run.context).to_string())?;
    }
    request.recent.iter().try_for_each(|(tool, args)| line("earlier", &format!("{tool} {}", json!(args))))?;
    let conversation = request.run.conversation.as_ref().map_or(String::new(), |name| format!(", conversation {name}"));
    line("from", &format!("agent {}, tenant {}{conversation}", request.agent, request.run.tenant))?;
    request.note.iter().try_for_each(|note| line("note", note))?;
    writeln!(out)
}

fn outcome(request: &Request) -> String {
    let (status, left) = (request.status.name(), request.seconds_left() as u64);
    match &request.approver {
        _ if request.status == Status::Pending && left >= 7_200 => format!("{} h left", left / 3_600),
        _ if request.status == Status::Pending => format!("{}:{:02} left", left / 60, left % 60),
        Some(approver) => format!("{status} (answered by {})", printable(approver)),
        None => status.to_owned(),
    }
}
