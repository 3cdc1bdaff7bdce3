//! `gate replay`.

use std::io::{self, Write};
use std::path::PathBuf;

use gate_core::policy::Mode;
use gate_core::semantic::Score;
use gate_core::text::printable;
use gate_core::{Decision, Shown, StateError, Value, Verdict};
use gate_runtime::{Monitor, Proposal, Run, compile, read_policy};
use serde::Serialize;
use smol_str::SmolStr;

use crate::Checked;
use crate::output::{BAD, GOOD, TITLE, WARN, count, json_line};
use crate::trace::{Step, Traces};

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON policy file
    #[arg(long)]
    policy: PathBuf,
    /// Print one JSON object for each trace
    #[arg(long)]
    json: bool,
    /// JSON Lines files, one run a line; `-` reads standard input
    #[arg(required = true)]
    traces: Vec<PathBuf>,
}

#[derive(Serialize)]
struct TraceReport {
    id: Value,
    steps: Vec<StepReport>,
}

#[derive(Serialize)]
struct StepReport {
    tool: SmolStr,
    decision: Decision,
    stage: Option<&'static str>,
    code: Option<&'static str>,
    rule: Option<SmolStr>,
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    semantic: Option<Score>,
    /// Present only where it was not met.
    #[serde(skip_serializing_if = "Option::is_none")]
    expected: Option<Decision>,
}

#[derive(Default)]
struct Totals {
    traces: usize,
    allowed: usize,
    blocked: usize,
    escalated: usize,
    expectations: usize,
    unmet: usize,
}

pub fn run(args: &Args, out: &mut impl Write) -> Checked {
    let mut policy = compile(&read_policy(&args.policy)?.without_services())?;
    // Replay shows what enforcing would do, and a recording has no clock.
    (policy.mode, policy.timeout) = (Mode::Enforce, None);

    let policy = std::sync::Arc::new(policy);
    let shared = Monitor::open(policy.clone())?;
    let mut totals = Totals::default();

    for path in &args.traces {
        let mut traces = Traces::open(path)?;
        while let Some(trace) = traces.read()? {
            // A trace that names no tenant or conversation stands alone, and so must its barriers' totals.
            let is_alone = trace.tenant_id.is_none() && trace.conversation.is_none() && policy.has_tenant_barriers();
            let own = is_alone.then(|| Monitor::open(policy.clone())).transpose()?;
            let monitor = own.as_ref().unwrap_or(&shared);
            let run = monitor.run(trace.options(&policy)).map_err(|error| traces.failure(error))?;
            let steps = trace.steps.iter().map(|step| Ok(StepReport::new(step, &decide(&run, step)?)));
            let steps = steps.collect::<Result<_, StateError>>().map_err(|error| traces.failure(error))?;
            let id = if trace.id == Value::Null { format!("line {}", traces.line).as_str().into() } else { trace.id };
            let report = TraceReport { id, steps };
            totals.add(&trace.steps, &report);
            if args.json { json_line(out, &report)? } else { report.print(out)? }
        }
    }
    if !args.json {
        totals.print(out)?;
    }
    Ok(totals.unmet == 0)
}

/// An escalated step is approved once and goes on. A block, before or after the call, is what gets reported.
fn decide(run: &Run, step: &Step) -> Result<Verdict, StateError> {
    let call = run.inspect(&step.call()).without_lookups();
    let mut decided = run.decide_with(&call, Proposal { approved: Some(&[]), ..Proposal::default() });
    let first = decided.verdict.clone();
    if first.decision() == Decision::Escalate {
        let shown: Vec<_> = first.findings.iter().map(Shown::from).collect();
        decided = run.decide_with(&call, Proposal { approved: Some(&shown), ..Proposal::default() });
    }
    let Some(permit) = decided.permit else { return Ok(decided.verdict) };
    match &step.result {
        _ if step.failed() => run.fail(permit)?,
        None => run.assume_success(permit)?,
        Some(result) => {
            return Ok(Some(run.deliver(permit, result)).filter(|check| !check.is_allowed()).unwrap_or(first));
        }
    }
    Ok(first)
}

impl StepReport {
    fn new(step: &Step, verdict: &Verdict) -> Self {
        let (decision, finding) = (verdict.decision(), verdict.findings.first());
        Self {
            tool: step.tool.clone(),
            decision,
            stage: finding.map(|finding| finding.stage.name()),
            code: finding.map(|finding| finding.code.name()),
            rule: finding.and_then(|finding| finding.rule.clone()),
            reason: Some(verdict.reason()).filter(|reason| !reason.is_empty()),
            semantic: verdict.score,
            expected: step.expect.filter(|expected| *expected != decision),
        }
    }
}

impl TraceReport {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let id = self.id.as_str().map_or_else(|| serde_json::to_string(&self.id), |id| Ok(id.to_owned()))?;
        writeln!(out, "{TITLE}{}{TITLE:#}", printable(&id))?;
        for (number, step) in (1..).zip(&self.steps) {
            let style = match step.decision {
                Decision::Allow => GOOD,
                Decision::Escalate => WARN,
                Decision::Block => BAD,
            };
            write!(out, "{number:>4}  {style}{:<8}{style:#}  {}", step.decision.name(), printable(&step.tool))?;
            if let Some((stage, reason)) = step.stage.zip(step.reason.as_ref()) {
                write!(out, "  ({stage}) {}", printable(reason))?;
            }
            if let Some(expected) = step.expected {
                write!(out, "  {BAD}FAILED: expected {}{BAD:#}", expected.name())?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

impl Totals {
    fn add(&mut self, steps: &[Step], report: &TraceReport) {
        self.traces += 1;
        self.expectations += steps.iter().filter(|step| step.expect.is_some()).count();
        for step in &report.steps {
            self.unmet += usize::from(step.expected.is_some());
            *match step.decision {
                Decision::Allow => &mut self.allowed,
                Decision::Block => &mut self.blocked,
                Decision::Escalate => &mut self.escalated,
            } += 1;
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { traces, allowed, blocked, escalated, expectations, unmet } = self;
        writeln!(out, "\n{}: {allowed} allowed, {escalated} escalated, {blocked} blocked", count(*traces, "trace"))?;
        if *expectations > 0 {
            let style = if *unmet == 0 { GOOD } else { BAD };
            writeln!(out, "{style}{} of {} met{style:#}", expectations - unmet, count(*expectations, "expectation"))?;
        }
        Ok(())
    }
}
