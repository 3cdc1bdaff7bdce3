//! Advice on a policy that loads.

use foldhash::HashSet;

use super::problem::{Place, Problem};
use super::{Grant, Mode, Pattern, Policy, Workflow};
use crate::text::{closest, quote};
use crate::value::Number;
use crate::verdict::Stage;

pub fn lint(policy: &Policy) -> Vec<Problem> {
    let mut advice = settings(policy);
    for entry in &policy.tools.entries {
        let place = Place::of("tools").join(&entry.pattern.text);
        advice.extend(not_granted(policy, &entry.pattern, &place, "these rules never apply"));
        for (key, rule) in entry.rules() {
            let place = place.join(key).join(&rule.name);
            let tools = rule.expr.tools.iter().map(|tool| Pattern::new(tool));
            advice.extend(tools.filter_map(|tool| not_granted(policy, &tool, &place, "it is never in the history")));
        }
    }
    for barrier in &policy.tools.barriers {
        let place = Place::of("barriers").join(&barrier.name);
        advice.extend(barrier.tools().filter_map(|tool| not_granted(policy, tool, &place, "it is never counted")));
    }
    advice.extend(flow(policy));
    if let Some(workflow) = &policy.workflow {
        advice.extend(states(policy, workflow));
    }
    advice
}

fn settings(policy: &Policy) -> Vec<Problem> {
    let entries = &policy.tools.entries;
    let off = |stage| !policy.stages.contains(stage);
    let has_rules = entries.iter().any(|entry| entry.rules().next().is_some() || !entry.builtins.is_empty());
    let all_free = entries.iter().all(|entry| entry.cost == Number::ZERO);
    let checks = [
        (policy.mode == Mode::Observe, "mode", "in observe mode nothing is refused"),
        (off(Stage::Privilege), "enabled_checks", "without `privilege`, every tool is allowed"),
        (off(Stage::Dfa), "enabled_checks", "without `dfa`, no step, loop or workflow limit applies"),
        (
            off(Stage::Contracts) && has_rules,
            "enabled_checks",
            "without `contracts`, the rules under `tools` are not checked",
        ),
        (
            off(Stage::Dcbf) && !policy.tools.barriers.is_empty(),
            "enabled_checks",
            "without `dcbf`, no barrier is checked",
        ),
        (
            policy.semantic.as_ref().is_some_and(|semantic| semantic.lacks_threshold()),
            "semantic.model",
            "the default threshold was chosen for the default model; run `gate calibrate`",
        ),
        (policy.granted().next().is_none(), "agent_profile.allowed_tools", "no tool is granted"),
        (
            policy.budget.max_cost_usd.is_some() && all_free,
            "agent_profile.resource_budget.max_cost_usd",
            "no tool has a `cost_usd`, so this limit is never reached",
        ),
    ];
    checks.into_iter().filter(|(applies, ..)| *applies).map(|(_, path, text)| Place::of(path).problem(text)).collect()
}

fn flow(policy: &Policy) -> Vec<Problem> {
    let place = |tool: &str| Place::of("tools").join(tool);
    if policy.flow.is_none() {
        let unused = policy
            .tools
            .entries
            .iter()
            .filter(|entry| entry.flow.is_set() || (entry.flow.effect.is_some() && policy.semantic.is_none()));
        let advice = "these settings are not checked: `flow` is off unless it is enabled and some tool has an `effect`";
        return unused.map(|entry| place(&entry.pattern.text).problem(advice)).take(1).collect();
    }
    let is_silent = |tool: &&str| {
        let rules = policy.rules(tool);
        !tool.contains(['*', '?'])
            && rules.flow.effect.is_none()
            && !rules.builtins(None).any(|builtin| builtin.only_reads || builtin.tells_effect)
    };
    let advice = |tool| format!("{} has no `effect`, so it counts as a send", quote(tool));
    policy
        .granted()
        .filter(is_silent)
        .map(|tool| Place::of("agent_profile.allowed_tools").problem(advice(tool)))
        .collect()
}

fn states(policy: &Policy, workflow: &Workflow) -> Vec<Problem> {
    let mut reached = HashSet::from_iter([&workflow.start]);
    let mut waiting = vec![&workflow.start];
    while let Some(state) = waiting.pop() {
        let usable = workflow.states.get(state).into_iter().flatten().filter(|t| may_be_granted(policy, &t.tool));
        waiting.extend(usable.map(|transition| &transition.to).filter(|to| reached.insert(to)));
    }
    let mut advice = Vec::new();
    for (state, transitions) in &workflow.states {
        let place = Place::of("workflow.states").join(state);
        if !reached.contains(state) {
            advice.push(place.problem(format!("state {} is unreachable from the start", quote(state))));
        }
        for tool in transitions.iter().map(|transition| &transition.tool) {
            advice.extend(not_granted(policy, tool, &place.join(&tool.text), "this transition never happens"));
        }
    }
    advice
}

fn not_granted(policy: &Policy, tool: &Pattern, place: &Place, consequence: &str) -> Option<Problem> {
    if may_be_granted(policy, tool) {
        return None;
    }
    let help = match closest(&tool.text, policy.granted()) {
        _ if policy.tools.grant(&tool.text) == Grant::Forbidden => "it is in forbidden_tools".to_owned(),
        Some(name) => format!("did you mean `{name}`?"),
        None => "add it to allowed_tools".to_owned(),
    };
    Some(place.problem(format!("{} is not granted, so {consequence}", quote(&tool.text))).with_help(help))
}

/// Two globs are taken to overlap, since advice must not cry wolf.
fn may_be_granted(policy: &Policy, tool: &Pattern) -> bool {
    if !tool.is_glob() {
        return policy.tools.grant(&tool.text) == Grant::Allowed;
    }
    policy.tools.allowed.iter().any(|allowed| allowed.is_glob() || tool.matches(&allowed.text))
}
