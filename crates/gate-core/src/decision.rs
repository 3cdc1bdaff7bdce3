//! The entry points: a call in, a verdict and a change out.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::builtin::{self, Inspection, Resolver};
use crate::call::{Call, CallId, Outcome};
use crate::policy::{Mode, Policy, ToolRules};
use crate::stages::{barriers, contracts, dfa, flow, history, privilege, semantic};
use crate::state::{Change, RunState, StateError, View};
use crate::value::{Map, Value};
use crate::verdict::{Decision, Finding, Shown, Stage, Verdict};

/// What is fixed when a run opens.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunInfo {
    pub id: u64,
    pub tenant: SmolStr,
    pub conversation: Option<SmolStr>,
    pub request: Option<SmolStr>,
    /// Values from the host, such as the signed-in user.
    pub context: Map,
}

/// Everything that a decision may look at.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub policy: &'a Policy,
    /// The policy's rules for this call's tool.
    pub rules: &'a ToolRules,
    pub run: &'a RunInfo,
    pub view: &'a dyn View,
    /// After any rewriting.
    pub call: &'a Call,
    pub inspection: &'a Inspection,
    pub id: CallId,
    /// How many tool calls enclose this one.
    pub depth: u64,
    pub past_deadline: bool,
    /// Microseconds since 1970.
    pub now: i64,
    /// They read the admitted calls, which are otherwise not kept.
    pub has_host_barriers: bool,
    pub approval: Approval<'a>,
    pub scorer: Option<&'a semantic::Scorer>,
    /// The MCP result that the result was taken from.
    pub envelope: Option<&'a Value>,
}

/// Where a call stands with the people who can approve it.
#[derive(Clone, Copy, Default)]
pub enum Approval<'a> {
    /// There is nobody to ask, so an escalation is a refusal.
    #[default]
    Unavailable,
    Available,
    /// It waives these findings and no others.
    Granted(&'a [Shown]),
    Refused(&'a Finding),
}

/// The host's own contracts, such as Python's. They run last in the contracts stage.
pub type HostCheck<'a> = &'a mut dyn FnMut() -> Option<Finding>;

/// Decides a call. `run` is moved on in place; the caller commits it together with the change.
pub fn decide(
    facts: &Facts,
    run: &mut RunState,
    host: HostCheck,
    host_barriers: HostCheck,
    resolve: Resolver,
) -> Result<(Verdict, Change), StateError> {
    let mut verdict = Verdict::default();
    if let Err(stop) = run_stages(facts, run, host, host_barriers, &mut verdict) {
        match stop {
            Stop::Block(finding) => verdict.findings = vec![*finding],
            Stop::State(error) => return Err(error),
        }
    }
    if verdict.findings.is_empty()
        && let Some(finding) = builtin::check_addresses(&facts.inspection.hosts, resolve)
    {
        verdict.passed = verdict.passed.iter().filter(|stage| *stage != finding.stage).collect();
        verdict.findings.push(finding);
    }
    verdict.observed = facts.policy.mode == Mode::Observe && !verdict.findings.is_empty();
    verdict.notice =
        facts.inspection.row_limit.map(|rows| format!("the query was rewritten to return at most {rows} rows"));

    let mut change = Change::default();
    if verdict.is_allowed() {
        privilege::charge(facts, run);
        dfa::admit(facts, run, &mut change)?;
        history::admit(facts, &mut change)?;
        flow::admit(facts, &mut change)?;
        barriers::admit(facts, run, &mut change)?;
    } else if verdict.decision() == Decision::Block || matches!(facts.approval, Approval::Unavailable) {
        dfa::refuse(facts, run, &mut verdict);
    }
    Ok((verdict, change))
}

/// Decides whether a result may be delivered.
pub fn check_result(facts: &Facts, result: &Value, host: HostCheck) -> Verdict {
    let mut verdict = Verdict { on_result: true, ..Verdict::default() };
    if !facts.policy.stages.contains(Stage::Contracts) {
        return verdict;
    }
    match contracts::check_result(facts, result).or_else(host) {
        Some(finding) => verdict.findings.push(finding),
        None => {
            verdict.passed.insert(Stage::Postcondition);
            verdict.notice = facts.inspection.row_limit.and_then(|rows| builtin::cut_notice(rows, result));
        }
    }
    verdict.observed = facts.policy.mode == Mode::Observe && !verdict.findings.is_empty();
    verdict
}

/// Records how an admitted call ended.
pub fn settle(facts: &Facts, run: &mut RunState, outcome: Outcome) -> Result<Change, StateError> {
    let mut change = Change::default();
    dfa::settle(facts, run, outcome, &mut change)?;
    if let Outcome::Succeeded(result) = outcome {
        history::record(facts, result, &mut change)?;
        flow::take_in(facts, facts.envelope.unwrap_or(result), &mut change)?;
    }
    Ok(change)
}

fn run_stages(
    facts: &Facts,
    run: &RunState,
    host: HostCheck,
    host_barriers: HostCheck,
    verdict: &mut Verdict,
) -> Result<(), Stop> {
    dfa::check_open(facts, run)?;
    for stage in facts.policy.stages.iter() {
        let escalations = verdict.findings.len();
        match stage {
            Stage::Privilege => privilege::check(facts, run)?,
            Stage::Dfa => dfa::check(facts, run)?,
            Stage::Contracts => contracts::check(facts, host, &mut verdict.findings)?,
            Stage::Flow => flow::check(facts, &mut verdict.findings)?,
            Stage::Dcbf => barriers::check(facts, run, host_barriers, &mut verdict.findings)?,
            Stage::Semantic if matches!(facts.approval, Approval::Refused(_)) => continue,
            Stage::Semantic => semantic::check(facts, verdict)?,
            Stage::Postcondition | Stage::Approval | Stage::Guard => continue,
        }
        if let Approval::Granted(shown) = facts.approval {
            verdict.findings.retain(|finding| !shown.iter().any(|shown| shown.covers(finding)));
        }
        if verdict.findings.len() == escalations {
            verdict.passed.insert(stage);
        }
    }
    // Unreadable arguments are refused even with the contracts stage off.
    contracts::check_readable(facts.call)?;
    if let Approval::Refused(finding) = facts.approval { Err(finding.clone().into()) } else { Ok(()) }
}

/// Why a stage ended the decision.
pub(crate) enum Stop {
    Block(Box<Finding>),
    State(StateError),
}

impl From<Finding> for Stop {
    fn from(finding: Finding) -> Self {
        Self::Block(Box::new(finding))
    }
}

impl From<StateError> for Stop {
    fn from(error: StateError) -> Self {
        Self::State(error)
    }
}
