//! The DFA stage: a run's phase, and its budgets of steps, loops and refusals.

use crate::call::Outcome;
use crate::decision::{Facts, Stop};
use crate::policy::Workflow;
use crate::state::{Change, Phase, Repeat, RunState, StateError};
use crate::text::quote;
use crate::value::Digest;
use crate::verdict::{Code, Finding, Stage, Verdict};

/// The longest cycle of calls that counts as a loop.
const RECENT_CALLS: usize = 16;

/// A run that is over takes no call, whichever stages are enabled.
pub fn check_open(facts: &Facts, run: &RunState) -> Result<(), Stop> {
    if facts.past_deadline {
        return refuse_by("timeout_seconds", Code::DeadlinePassed, "the run's time is up".into());
    }
    if out_of_refusals(facts, run) {
        let reason = format!("{} calls in a row were refused, so the run is over", run.refusals);
        return refuse_by("max_refusals", Code::TooManyRefusals, reason);
    }
    match run.phase {
        Phase::Exhausted if run.steps >= facts.policy.budget.max_steps => check_steps(facts, run),
        phase if phase.is_final() => Err(Finding::new(Stage::Dfa, Code::RunEnded, "the run has ended").into()),
        _ => Ok(()),
    }
}

pub fn check(facts: &Facts, run: &RunState) -> Result<(), Stop> {
    check_steps(facts, run)?;
    let loops = facts.policy.budget.max_loops_per_phase;
    if facts.depth >= loops {
        let reason = format!("tool calls may nest {loops} deep; do this step without calling another tool");
        return refuse_by("max_loops_per_phase", Code::NestedTooDeep, reason);
    }
    let call = facts.call.digest().fingerprint();
    if run.recent.iter().any(|repeat| repeat.call == call && repeat.times >= loops) {
        let tool = quote(facts.call.tool());
        let reason = format!("this call of {tool} gave the same result {loops} times; try something else");
        return refuse_by("max_loops_per_phase", Code::LoopDetected, reason);
    }
    workflow(facts).map_or(Ok(()), |workflow| workflow.check(facts))
}

pub fn admit(facts: &Facts, run: &mut RunState, change: &mut Change) -> Result<(), StateError> {
    run.steps += 1;
    run.running += 1;
    enter(run, Phase::Acting);
    workflow(facts).map_or(Ok(()), |workflow| workflow.claim(facts, change))
}

pub fn refuse(facts: &Facts, run: &mut RunState, verdict: &mut Verdict) {
    let code = verdict.findings.first().map(|finding| finding.code);
    if code != Some(Code::TooManyRefusals) {
        run.refusals += 1;
    }
    match code {
        Some(Code::StepsExhausted | Code::DeadlinePassed) => enter(run, Phase::Exhausted),
        _ if out_of_refusals(facts, run) => enter(run, Phase::Rejected),
        _ if run.running == 0 => enter(run, Phase::Planning),
        _ => {}
    }
    // Out of steps, the model may still be told so, and answer with what it has.
    verdict.ends_run = out_of_refusals(facts, run) || matches!(code, Some(Code::DeadlinePassed | Code::RunEnded));
}

pub fn settle(facts: &Facts, run: &mut RunState, outcome: Outcome, change: &mut Change) -> Result<(), StateError> {
    run.running = run.running.saturating_sub(1);
    if run.running == 0 {
        enter(run, Phase::Observing);
    }
    let succeeded = matches!(outcome, Outcome::Succeeded(_));
    if succeeded && !run.phase.is_final() {
        run.refusals = 0;
    }
    let result = match outcome {
        Outcome::Succeeded(result) => Digest::of(result).fingerprint(),
        Outcome::Failed | Outcome::Withheld => 0,
    };
    note_repeat(&mut run.recent, facts.call.digest().fingerprint(), result);
    workflow(facts).map_or(Ok(()), |workflow| workflow.complete(facts, succeeded, change))
}

/// A new call or a new result is progress, and restarts every count: rerunning the tests after each edit is no loop.
fn note_repeat(recent: &mut Vec<Repeat>, call: u64, result: u64) {
    let earlier = recent.iter().position(|repeat| repeat.call == call).map(|index| recent.remove(index));
    let earlier = earlier.filter(|repeat| repeat.result == result);
    if earlier.is_none() {
        recent.iter_mut().for_each(|repeat| repeat.times = 0);
    }
    if recent.len() >= RECENT_CALLS {
        recent.remove(0);
    }
    recent.push(Repeat { call, result, times: earlier.map_or(1, |repeat| repeat.times + 1) });
}

fn check_steps(facts: &Facts, run: &RunState) -> Result<(), Stop> {
    let limit = facts.policy.budget.max_steps;
    if run.steps < limit {
        return Ok(());
    }
    let reason = format!("the run has used all {limit} of its tool calls; answer with what you have");
    refuse_by("max_steps", Code::StepsExhausted, reason)
}

fn out_of_refusals(facts: &Facts, run: &RunState) -> bool {
    facts.policy.stages.contains(Stage::Dfa) && run.refusals >= facts.policy.budget.max_refusals
}

fn enter(run: &mut RunState, phase: Phase) {
    if !run.phase.is_final() {
        run.phase = phase;
    }
}

fn workflow<'a>(facts: &Facts<'a>) -> Option<&'a Workflow> {
    facts.policy.workflow.as_ref().filter(|_| facts.rules.in_workflow)
}

fn refuse_by(rule: &str, code: Code, reason: String) -> Result<(), Stop> {
    Err(Finding::new(Stage::Dfa, code, reason).by_rule(rule).into())
}
