//! The contracts stage: the policy's rules on a call and on its result, then the host's.

use smol_str::SmolStr;

use crate::call::Call;
use crate::decision::{Facts, HostCheck, Stop};
use crate::expr::{Expr, Inputs};
use crate::value::Value;
use crate::verdict::{Code, Finding, Stage};

#[derive(Debug)]
pub struct Rule {
    pub name: SmolStr,
    pub expr: Expr,
    /// As written, so that no value from the environment reaches a model.
    pub source: String,
    pub message: Option<String>,
    pub expires: Option<std::time::Duration>,
    pub approvers: u64,
}

pub fn check(facts: &Facts, host: HostCheck, escalations: &mut Vec<Finding>) -> Result<(), Stop> {
    check_readable(facts.call)?;
    if let Some(block) = facts.inspection.findings.iter().find(|finding| !finding.escalates) {
        return Err(block.clone().into());
    }
    escalations.extend_from_slice(&facts.inspection.findings);
    let inputs = inputs(facts, &Value::Null);
    let holds = |rule: &Rule| {
        rule.expr.test(&inputs).map_err(|cause| rule.broken(Stage::Contracts, Code::PreconditionError, &cause))
    };
    for rule in facts.rules.entries.iter().flat_map(|entry| &entry.require) {
        if !holds(rule)? {
            let reason = || rule.expr.advice().unwrap_or_else(|| format!("{} requires {}", rule.name, rule.source));
            return Err(rule.finding(Stage::Contracts, Code::PreconditionFailed, reason).into());
        }
    }
    for rule in facts.rules.entries.iter().flat_map(|entry| &entry.escalate_if) {
        if holds(rule)? {
            let reason = || format!("{} asks for approval when {}", rule.name, rule.source);
            let finding = rule.finding(Stage::Contracts, Code::ApprovalRequired, reason).escalating(rule.expires);
            escalations.push(Finding { approvers: rule.approvers, ..finding });
        }
    }
    host().map_or(Ok(()), |finding| Err(finding.into()))
}

pub fn check_readable(call: &Call) -> Result<(), Stop> {
    call.defect().map_or(Ok(()), |(code, cause)| Err(Finding::new(Stage::Contracts, code, cause).into()))
}

pub fn check_result(facts: &Facts, result: &Value) -> Option<Finding> {
    let mut rules = facts.rules.entries.iter().flat_map(|entry| &entry.ensure);
    let other_forms = std::cell::LazyCell::new(|| facts.envelope.map(crate::mcp::other_forms));
    let test = |rule: &Rule| {
        let own = rule.expr.test(&inputs(facts, result));
        // A rule holds for each form that it could have been written for.
        let is_fit = |form: &&Value| own.is_err() || form.kind() == result.kind();
        let answers =
            other_forms.iter().flatten().filter(is_fit).filter_map(|form| rule.expr.test(&inputs(facts, form)).ok());
        answers.chain(own.clone()).reduce(|a, b| a && b).map_or(own, Ok)
    };
    rules.find_map(|rule| match test(rule) {
        Ok(true) => None,
        // The rule's text is left out: its literals would tell the model what the result held.
        Ok(false) => {
            let reason = || format!("postcondition false: {}", rule.name);
            Some(rule.finding(Stage::Postcondition, Code::PostconditionFailed, reason))
        }
        Err(cause) => Some(rule.broken(Stage::Postcondition, Code::PostconditionError, &cause)),
    })
}

pub fn inputs<'a>(facts: &Facts<'a>, result: &'a Value) -> Inputs<'a> {
    Inputs { args: facts.call.args(), context: &facts.run.context, result, view: facts.view }
}

impl Rule {
    fn finding(&self, stage: Stage, code: Code, default: impl FnOnce() -> String) -> Finding {
        Finding::new(stage, code, self.message.clone().unwrap_or_else(default)).by_rule(self.name.clone())
    }

    fn broken(&self, stage: Stage, code: Code, cause: &str) -> Finding {
        Finding::new(stage, code, format!("{} could not be checked: {cause}", self.name)).by_rule(self.name.clone())
    }
}
