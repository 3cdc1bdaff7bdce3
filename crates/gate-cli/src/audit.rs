//! `gate audit`.

use std::io::Write;

use gate_core::policy::Span;
use gate_core::text::printable;
use gate_runtime::audit::{Filter, Record, Verified};
use gate_runtime::store::Database;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use serde_json::Value;

use crate::output::{BAD, GOOD, WARN, count, json_text};
use crate::store::StoreArgs;
use crate::{Checked, Failure};

const SHOWN_ARGS_CHARS: usize = 200;
const DECISIONS: [&str; 14] = [
    "allow",
    "block",
    "escalate",
    "failed",
    "pending",
    "approved",
    "rejected",
    "expired",
    "cancelled",
    "sent",
    "retrying",
    "pruned",
    "rotated",
    "rewrapped",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print records, one a line
    Show(Selection),
    /// Write records as JSON Lines
    Export(Selection),
    /// Check that no record was changed, removed or moved, and print the head
    Verify {
        #[command(flatten)]
        store: StoreArgs,
        /// A head that an earlier check printed. With it, a cut end shows too
        #[arg(long, value_name = "SEQ:HASH")]
        head: Option<String>,
    },
    /// Delete old records. The rest still verify
    Prune {
        #[command(flatten)]
        store: StoreArgs,
        /// An age such as 90d
        #[arg(long)]
        older_than: Span,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    store: StoreArgs,
    /// An age such as 2h, a date (UTC), or a time with its offset
    #[arg(long, value_parser = moment)]
    since: Option<i64>,
    #[arg(long, value_parser = moment)]
    until: Option<i64>,
    #[arg(long)]
    tenant: Option<String>,
    #[arg(long)]
    tool: Option<String>,
    #[arg(long, ignore_case = true, value_parser = DECISIONS)]
    decision: Option<String>,
}

pub fn run(command: &Command, out: &mut impl Write) -> Checked {
    match command {
        Command::Show(selection) => selection.read(false, |record| print(&record, out))?,
        Command::Export(selection) => selection.read(true, |record| Ok(json_text(out, &record.line())?))?,
        Command::Verify { store, head } => {
            let database = store.open()?;
            let verified = database.verify_log(head.as_deref(), progress(&database, true)?)?;
            match verified {
                Verified::Whole { records, head } => {
                    writeln!(
                        out,
                        "{GOOD}ok{GOOD:#}: {} verified\nhead: {}",
                        count(records as usize, "record"),
                        head.token()
                    )?;
                }
                Verified::Broken { seq, cause } => {
                    writeln!(out, "{BAD}broken{BAD:#} at record {seq}: {cause}")?;
                    return Ok(false);
                }
            }
        }
        Command::Prune { store, older_than } => {
            writeln!(out, "{} pruned", count(store.open()?.prune_log(older_than.0)? as usize, "record"))?;
        }
    }
    Ok(true)
}

impl Selection {
    fn read(&self, shows_progress: bool, visit: impl FnMut(Record) -> Result<(), Failure>) -> Result<(), Failure> {
        let (tenant, tool, decision) =
            (self.tenant.clone(), self.tool.clone(), self.decision.as_deref().map(str::to_lowercase));
        let database = self.store.open()?;
        let filter = Filter { since: self.since, until: self.until, tenant, tool, decision };
        database.read_log(&filter, progress(&database, shows_progress)?, visit)
    }
}

/// It is drawn only where standard error is a terminal.
fn progress(database: &Database, is_shown: bool) -> Result<impl FnMut(i64) + use<>, Failure> {
    let (first, last) = database.log_range()?;
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} records, {eta} left");
    let bar =
        if is_shown { ProgressBar::new((last - first + 1).max(0).cast_unsigned()) } else { ProgressBar::hidden() };
    let bar =
        bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())).with_finish(ProgressFinish::AndClear);
    Ok(move |seq: i64| bar.set_position((seq - first + 1).max(0).cast_unsigned()))
}

fn print(record: &Record, out: &mut impl Write) -> Result<(), Failure> {
    let fields: Value = serde_json::from_slice(&record.json).unwrap_or_default();
    let text = |name: &str| printable(fields.get(name).and_then(Value::as_str).unwrap_or_default());
    let (time, decision) = (gate_runtime::timestamp(record.time), text("decision"));
    let style = match decision.as_str() {
        "allow" | "approved" | "sent" => GOOD,
        "block" | "rejected" | "failed" => BAD,
        _ => WARN,
    };
    let args = fields.get("args").map(Value::to_string).unwrap_or_default();
    let cut = if args.chars().nth(SHOWN_ARGS_CHARS).is_some() { "..." } else { "" };
    let args = printable(&args.chars().take(SHOWN_ARGS_CHARS).collect::<String>()) + cut;
    let labelled = |label: &str, name| {
        Some(text(name)).filter(|text| !text.is_empty()).map_or(String::new(), |text| format!("{label} {text}"))
    };
    let parts = [
        text("tenant"),
        text("tool"),
        args,
        labelled("would", "if_enforced"),
        text("reason"),
        labelled("by", "approver"),
        labelled("note:", "note"),
    ];
    let details: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    let (second, kind) = (time.get(..19).unwrap_or_default(), text("kind"));
    Ok(writeln!(out, "{:>6}  {second}Z  {kind:<8}  {style}{decision:<9}{style:#}  {}", record.seq, details.join("  "))?)
}

fn moment(text: &str) -> Result<i64, &'static str> {
    let age = text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic));
    let ago = age.map(|age: Span| gate_runtime::now() - age.0.as_micros() as i64);
    let written = [text.to_owned(), format!("{text}Z"), format!("{text}T00:00Z")]
        .into_iter()
        .find_map(|text| text.parse::<Timestamp>().ok());
    ago.or(written.map(|time| time.as_microsecond()))
        .ok_or("expected an age such as 2h, or a time such as 2027-01-02T15:00Z")
}
