//! The workflow state machine.
//!
//! A running call may or may not complete its transition, so the conversation is in a set of possible states, and a
//! new call must be legal in all of them. Parallel look-ups pass; two refunds cannot share one look-up.

use std::collections::VecDeque;

use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};
use smol_str::SmolStr;

use crate::decision::{Facts, Stop};
use crate::policy::Pattern;
use crate::state::{Change, Claim, FORGOTTEN, Key, Record, StateError, WorkflowState};
use crate::text::{list, quote};
use crate::verdict::{Code, Finding, Stage};

/// Past this many, the oldest claim's outcome is taken as unknown, so that a crashed call cannot grow the record.
const MAX_CLAIMS: usize = 64;

type States = SmallVec<[SmolStr; 1]>;

#[derive(Debug)]
pub struct Workflow {
    pub start: SmolStr,
    pub states: IndexMap<SmolStr, Vec<Transition>>,
}

#[derive(Debug)]
pub struct Transition {
    pub tool: Pattern,
    pub to: SmolStr,
}

impl Workflow {
    pub fn constrains(&self, tool: &str) -> bool {
        self.states.keys().any(|state| self.next(state, tool).is_some())
    }

    pub(crate) fn check(&self, facts: &Facts) -> Result<(), Stop> {
        let position = match facts.view.workflow()? {
            Some(position) => position,
            None if facts.view.head()?.forgotten => return Err(out_of_order(FORGOTTEN.into())),
            None => self.at_start(),
        };
        let tool = facts.call.tool();
        let possible = position.claims.iter().fold(position.settled, |states, claim| self.apply(states, claim));
        let Some(state) = possible.iter().find(|state| self.next(state, tool).is_none()) else { return Ok(()) };

        let offered = self.states.get(state).into_iter().flatten().map(|transition| &transition.tool.text);
        let wait = if position.claims.is_empty() { "" } else { " (an earlier call has not finished)" };
        let reason =
            format!("{} is not allowed in state `{state}`{wait}; allowed there: {}", quote(tool), list(offered));
        Err(out_of_order(reason))
    }

    pub(crate) fn claim(&self, facts: &Facts, change: &mut Change) -> Result<(), StateError> {
        let mut position = facts.view.workflow()?.unwrap_or_else(|| self.at_start());
        position.claims.push_back(Claim { call: facts.id, tool: facts.call.tool().clone(), succeeded: false });
        self.save(position, change);
        Ok(())
    }

    pub(crate) fn complete(&self, facts: &Facts, succeeded: bool, change: &mut Change) -> Result<(), StateError> {
        let Some(mut position) = facts.view.workflow()? else { return Ok(()) };
        position.claims.retain_mut(|claim| {
            claim.succeeded |= succeeded && claim.call == facts.id;
            succeeded || claim.call != facts.id
        });
        self.save(position, change);
        Ok(())
    }

    fn save(&self, mut position: Box<WorkflowState>, change: &mut Change) {
        while position.claims.front().is_some_and(|claim| claim.succeeded) || position.claims.len() > MAX_CLAIMS {
            let Some(claim) = position.claims.pop_front() else { break };
            position.settled = self.apply(std::mem::take(&mut position.settled), &claim);
        }
        change.put(Key::Workflow, Record::Workflow(position));
    }

    fn apply(&self, before: States, claim: &Claim) -> States {
        let mut after: States =
            before.iter().map(|state| self.next(state, &claim.tool).unwrap_or(state).clone()).collect();
        if !claim.succeeded {
            after.extend(before);
        }
        after.sort_unstable();
        after.dedup();
        after
    }

    /// An exact name wins over a glob; among globs, the first.
    fn next(&self, state: &str, tool: &str) -> Option<&SmolStr> {
        let transitions = self.states.get(state)?;
        let by_glob = || transitions.iter().find(|t| t.tool.matches(tool));
        transitions.iter().find(|t| t.tool.text == tool).or_else(by_glob).map(|transition| &transition.to)
    }

    fn at_start(&self) -> Box<WorkflowState> {
        Box::new(WorkflowState { settled: smallvec![self.start.clone()], claims: VecDeque::new() })
    }
}

fn out_of_order(reason: String) -> Stop {
    Finding::new(Stage::Dfa, Code::OutOfOrder, reason).by_rule("workflow").into()
}
