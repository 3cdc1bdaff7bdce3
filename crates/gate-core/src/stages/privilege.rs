//! The privilege stage: which tools, on which data, at what cost.

use crate::decision::{Facts, Stop};
use crate::policy::Grant;
use crate::state::RunState;
use crate::text::{list, quote};
use crate::value::Number;
use crate::verdict::{Code, Finding, Stage};

pub fn check(facts: &Facts, run: &RunState) -> Result<(), Stop> {
    let refuse = |code, rule, reason| Err(Finding::new(Stage::Privilege, code, reason).by_rule(rule).into());
    let tool = facts.call.tool();
    match facts.rules.grant {
        Grant::Allowed => {}
        Grant::Forbidden => {
            return refuse(Code::ToolForbidden, "forbidden_tools", format!("{} is forbidden", quote(tool)));
        }
        Grant::Unlisted => {
            let reason = format!("{} is not an allowed tool; allowed: {}", quote(tool), list(facts.policy.granted()));
            return refuse(Code::ToolNotAllowed, "allowed_tools", reason);
        }
    }
    if let Err(reason) = facts.policy.scope.check_args(facts.call.args(), facts.rules.resource_args.as_deref()) {
        return refuse(Code::OutOfScope, "data_scope", reason);
    }
    if let Some(limit) = &facts.policy.budget.max_cost_usd
        && facts.rules.cost > Number::ZERO
        && run.cost.checked_add(&facts.rules.cost).is_none_or(|total| total > limit.0)
    {
        let reason =
            format!("the call costs ${}, and the run has spent ${} of ${}", facts.rules.cost, run.cost, limit.0);
        return refuse(Code::CostExceeded, "max_cost_usd", reason);
    }
    Ok(())
}

pub fn charge(facts: &Facts, run: &mut RunState) {
    if facts.rules.cost > Number::ZERO
        && let Some(total) = run.cost.checked_add(&facts.rules.cost)
    {
        run.cost = total;
    }
}
