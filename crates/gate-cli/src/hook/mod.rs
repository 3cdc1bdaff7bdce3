//! `gate hook`: one process for each event of a coding agent.

mod hosts;
mod install;
mod own_files;
mod payload;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gate_core::policy::Pace;
use gate_core::text::printable;
use gate_core::value::Exact;
use gate_core::{Code, Decision, Policy, Value, Verdict};
use gate_runtime::{Keep, Monitor, Proposal, Returned, Run, RunOptions, compile, read_policy};

use self::hosts::{Answer, Host};
use self::payload::{Event, Payload};
use crate::{Checked, Failure};

/// A host that gives up on a hook lets the call through, so we give up first.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub struct Args {
    host: Host,
    /// A YAML or JSON policy file, with a `store`
    #[arg(long)]
    policy: PathBuf,
    /// The tenant, in place of the policy's
    #[arg(long)]
    tenant: Option<String>,
    /// Print the host's configuration for this hook
    #[arg(long, conflicts_with = "install")]
    print_config: bool,
    /// Add this hook to the host's settings for the project in this folder
    #[arg(long)]
    install: bool,
    /// With --install: the user's settings, for every project
    #[arg(long, requires = "install")]
    user: bool,
}

/// Each host takes the exit code 2, which every failure gives, for a refusal.
pub fn run(args: &Args, out: &mut impl Write) -> Checked {
    if args.install || args.print_config {
        return install::run(args, out);
    }
    std::thread::Builder::new().spawn(|| {
        std::thread::sleep(PATIENCE);
        let _ = writeln!(io::stderr(), "GATE could not decide in time, so the call is refused");
        std::process::exit(2);
    })?;
    let payload = Payload::read(io::stdin().lock()).map_err(Failure::Input)?;
    let handled = std::panic::catch_unwind(|| handle(args, &payload));
    let answer = match handled.unwrap_or_else(|_| Err(Failure::Input("GATE failed; please report this".into()))) {
        // After a call, no exit code keeps Claude Code from showing the result.
        Err(failure) if payload.event == Event::After => {
            Answer::Withhold(format!("The tool ran, but GATE could not check its result: {failure}"))
        }
        answer => answer?,
    };
    args.host.write(answer, &payload).iter().try_for_each(|json| crate::output::json_line(out, &Exact(json)))?;
    Ok(true)
}

fn handle(args: &Args, payload: &Payload) -> Result<Answer, Failure> {
    let (mut policy, host) = (load(&args.policy)?, args.host);
    policy.store.iter_mut().for_each(|store| store.pace = Pace::Brief);
    let monitor = Monitor::open(policy.into())?;
    monitor.protect(own_files::protected(&args.policy, &monitor, payload)?);
    // Relative paths in a call start where the agent is, which the policy cannot know.
    if payload.event == Event::Before {
        // If that folder has gone, they are taken to lead outside every project.
        std::env::set_current_dir(payload.folder()).or_else(|_| std::env::set_current_dir("/"))?;
    }
    let conversation = format!("{}/{}", host.name(), payload.session);
    let name = ["hook", &monitor.policy().agent_id, args.tenant.as_deref().unwrap_or_default(), &conversation];
    let tenant = args.tenant.as_deref().map(Into::into);
    let options = RunOptions { conversation: Some(conversation.as_str().into()), tenant, ..RunOptions::default() };
    let prompt = payload.user_prompt().filter(|_| payload.event == Event::Prompt);
    if prompt.is_some() {
        monitor.end_kept_run(&name)?;
    }
    let run = monitor.keep_run(&name, RunOptions { request: prompt.map(Into::into), ..options })?;
    // A host shows its model files that no hook sees, such as the project's instructions.
    run.hear(&[], true)?;
    match payload.event {
        Event::Before => Ok(before(&run, monitor.policy(), args, payload)),
        Event::After => after(&run, host, payload),
        Event::Prompt | Event::Other => Ok(Answer::Nothing),
    }
}

fn load(path: &Path) -> Result<Policy, Failure> {
    let source = read_policy(path)?;
    let policy = compile(&source)?.without_default_limits(&source);
    let missing = || Failure::Input("a hook keeps its state in the store, so the policy needs a `store`".into());
    Some(policy).filter(|policy| policy.store.is_some()).ok_or_else(missing)
}

fn before(run: &Run, policy: &Policy, args: &Args, payload: &Payload) -> Answer {
    let (call, host) = (payload.call(), args.host);
    let mut inspected = run.inspect(&call);
    if let Some(rewritten) = inspected.rewritten().filter(|_| host == Host::Codex) {
        let args = serde_json::to_string(&Exact(rewritten.args())).unwrap_or_default();
        let advice = format!("this host cannot change a call; make it with {args}");
        inspected = run.inspect(&call.with_defect(Code::PreconditionFailed, printable(&advice)));
    }
    // A host that asks its own user takes the queue's place.
    let host_asks = host.can_ask() && !policy.rules(inspected.call().tool()).may_need_several_approvers();
    let (ticket, approved) = (payload.ticket(inspected.call()), host_asks.then_some(&[][..]));
    let proposal = Proposal { keep: Some(Keep::Once(&ticket)), approved, ..Proposal::default() };
    let (verdict, tool) = (run.decide_with(&inspected, proposal).verdict, inspected.call().tool());
    match (verdict.decision(), &verdict.request) {
        (Decision::Allow, _) => {
            inspected.rewritten().map_or(Answer::Nothing, |call| Answer::Rewrite(call.args().clone()))
        }
        (Decision::Escalate, Some(request)) => {
            let policy = args.policy.to_string_lossy();
            let command =
                shlex::try_join(["gate", "approvals", "approve", request, "--policy", &policy]).unwrap_or_default();
            let advice = format!(
                "Ask the user to run `{command}` in their own terminal, and then make exactly the same call again."
            );
            Answer::Deny(format!("{}. {advice}", verdict.message(tool)))
        }
        (Decision::Escalate, None) => {
            Answer::Ask(format!("GATE: {}", verdict.reason()), inspected.rewritten().map(|call| call.args().clone()))
        }
        (Decision::Block, _) => Answer::Deny(verdict.message(tool)),
    }
}

fn after(run: &Run, host: Host, payload: &Payload) -> Result<Answer, Failure> {
    let (call, result) = (payload.call(), payload.result());
    let returned = match &result {
        None => Returned::Error,
        Some(envelope)
            if matches!(envelope.get("content"), Some(Value::List(_))) && call.tool().starts_with("mcp_") =>
        {
            Returned::Mcp(envelope)
        }
        Some(result) => Returned::Value(result),
    };
    let verdict: Verdict =
        match run.redeem(Keep::Once(&payload.ticket(&call)), returned, &format!("the user of {}", host.name()))? {
            Some((_, verdict)) => verdict,
            None => run.check_only(&call, returned, None),
        };
    Ok(match verdict.is_allowed() {
        true => verdict.notice.map_or(Answer::Nothing, Answer::Notice),
        false => Answer::Withhold(verdict.message(call.tool())),
    })
}
