//! One user request: its calls are decided, committed and settled here.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use gate_core::builtin::{self, Inspection, Resolver};
use gate_core::policy::{Mode, ToolRules};
use gate_core::state::{Key, Phase, Record, RunState};
use gate_core::{
    Call, CallId, Change, Code, Facts, Finding, HostCheck, Outcome, RunInfo, Stage, StateError, Value, Verdict, View,
};
use parking_lot::Mutex;

use crate::host::{self, Memo};
use crate::monitor::Rulebook;
use crate::store::Conversation;
use crate::system::{self, LocalFiles};

/// Any number of threads may share a run. It ends when it is dropped, if not before.
pub struct Run {
    rulebook: Arc<Rulebook>,
    info: RunInfo,
    records: Box<dyn Conversation>,
    deadline: Option<Instant>,
    calls: AtomicU64,
    /// The run's record, once it has ended and left the store.
    ended: Mutex<Option<Box<RunState>>>,
}

/// Proof that a call was admitted. Only a decision makes one, and reporting the outcome uses it up.
#[derive(Debug)]
pub struct Permit {
    id: CallId,
    inspected: Inspected,
}

impl Permit {
    /// What to dispatch.
    pub fn call(&self) -> &Call {
        self.inspected.call()
    }
}

/// A call that the built-in contracts have seen.
#[derive(Clone, Debug)]
pub struct Inspected {
    proposed: Call,
    inspection: Inspection,
    rules: Arc<ToolRules>,
}

impl Inspected {
    /// What would be dispatched.
    pub fn call(&self) -> &Call {
        self.rewritten().unwrap_or(&self.proposed)
    }

    pub fn rewritten(&self) -> Option<&Call> {
        self.inspection.rewritten.as_ref()
    }

    /// For replay, which must not tell a name server what a recording holds.
    pub fn without_lookups(mut self) -> Self {
        self.inspection.hosts.clear();
        self
    }
}

#[derive(Debug)]
pub struct Decided {
    pub id: CallId,
    pub verdict: Verdict,
    pub permit: Option<Permit>,
}

/// What a front end knows about a call beside its arguments.
#[derive(Default)]
pub struct Proposal<'a> {
    /// How many tool calls enclose this one.
    pub depth: u64,
    /// Escalations that a person was shown and approved.
    pub approved: &'a [Finding],
    /// Runs with no lock held, and may call back into the run.
    pub host: Option<HostCheck<'a>>,
    /// In place of the system's.
    pub resolver: Option<Resolver<'a>>,
}

impl Run {
    pub(crate) fn new(
        rulebook: Arc<Rulebook>,
        info: RunInfo,
        records: Box<dyn Conversation>,
        deadline: Option<Instant>,
    ) -> Self {
        Self { rulebook, info, records, deadline, calls: AtomicU64::new(0), ended: Mutex::new(None) }
    }

    pub fn decide(&self, call: &Call) -> Decided {
        self.decide_with(&self.inspect(call), Proposal::default())
    }

    /// Runs the built-in contracts. It reads no state, and can take a while on a large argument.
    pub fn inspect(&self, call: &Call) -> Inspected {
        let Rulebook { policy, registered } = &*self.rulebook;
        let (rules, registered) = (policy.rules(call.tool()), registered.read().get(call.tool()).cloned());
        let inspect = || builtin::inspect(policy, &rules, registered.as_ref(), call, &LocalFiles);
        let inspection = catch_unwind(AssertUnwindSafe(inspect))
            .unwrap_or_else(|_| Inspection { findings: vec![internal_error()], ..Inspection::default() });
        Inspected { proposed: call.clone(), inspection, rules }
    }

    /// Decides the call and, if it is allowed, charges it in the same step.
    pub fn decide_with(&self, inspected: &Inspected, proposal: Proposal) -> Decided {
        let Proposal { depth, approved, host, mut resolver } = proposal;
        let (ticket, mut host) = (self.ticket(inspected.clone()), Memo::new(host));
        let mut addresses = HashMap::default();
        let mut resolve = |name: &str| {
            let look_up = || resolver.as_mut().map_or_else(|| system::resolve(name), |resolver| resolver(name));
            addresses.entry(name.to_owned()).or_insert_with(look_up).clone()
        };
        let verdict = self.fail_closed(|| {
            self.transact(|version, state| {
                let past_deadline = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
                let facts = Facts { depth, approved, past_deadline, ..self.facts(&ticket) };
                gate_core::decide(&facts, state, &mut || host.ask(self.info.id, version), &mut resolve)
            })
        });
        Decided { id: ticket.id, permit: verdict.is_allowed().then_some(ticket), verdict }
    }

    pub fn deliver(&self, permit: Permit, result: &Value) -> Verdict {
        self.deliver_with(permit, result, None)
    }

    /// Checks a result and records the outcome. Unless the verdict allows it, the result must go no further.
    pub fn deliver_with(&self, permit: Permit, result: &Value, host: Option<HostCheck>) -> Verdict {
        let facts = self.facts(&permit);
        let mut host = Memo::new(host);
        self.fail_closed(|| {
            self.transact(|version, state| {
                let verdict = gate_core::check_result(&facts, result, &mut || host.ask(self.info.id, version));
                let outcome = if verdict.is_allowed() { Outcome::Succeeded(result) } else { Outcome::Withheld };
                Ok((verdict, gate_core::settle(&facts, state, outcome)?))
            })
        })
    }

    /// Checks a result of a call that was never admitted. Nothing is recorded: such a call earns no trust.
    pub fn check_only(&self, call: &Call, result: &Value, host: Option<HostCheck>) -> Verdict {
        let (ticket, mut host) = (self.ticket(self.inspect(call)), Memo::new(host));
        self.fail_closed(|| {
            Ok(gate_core::check_result(&self.facts(&ticket), result, &mut || host.ask(self.info.id, 0)))
        })
    }

    /// Records that the tool raised an error.
    pub fn fail(&self, permit: Permit) -> Result<(), StateError> {
        self.settle(&permit, Outcome::Failed)
    }

    /// Records a success without checking the result, for a recording that holds none.
    pub fn assume_success(&self, permit: Permit) -> Result<(), StateError> {
        self.settle(&permit, Outcome::Succeeded(&Value::opaque("a result that was not recorded")))
    }

    /// Refuses all later calls. Those still running can report their outcome.
    pub fn end(&self, phase: Phase) -> Result<(), StateError> {
        if self.ended.lock().is_some() {
            return Ok(());
        }
        loop {
            let version = self.records.version()?;
            let mut state = self.view().run(self.info.id)?;
            if !state.phase.is_final() {
                state.phase = phase;
            }
            *self.ended.lock() = Some(state);
            let mut change = Change::default();
            change.delete(Key::Run(self.info.id));
            if self.is_unused() || self.records.commit(version, change)? {
                return Ok(());
            }
        }
    }

    pub fn info(&self) -> &RunInfo {
        &self.info
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Whether no call has been proposed yet.
    pub fn is_unused(&self) -> bool {
        self.calls.load(Ordering::SeqCst) == 0
    }

    pub fn has_ended(&self) -> bool {
        self.ended.lock().is_some()
    }

    /// The run's counters and phase.
    pub fn state(&self) -> Result<Box<RunState>, StateError> {
        host::note_read();
        self.load().map(|(state, _)| state)
    }

    /// The conversation's records.
    pub fn history(&self) -> &dyn View {
        host::note_read();
        self.view()
    }

    fn settle(&self, permit: &Permit, outcome: Outcome) -> Result<(), StateError> {
        self.transact(|_, state| Ok(((), gate_core::settle(&self.facts(permit), state, outcome)?)))
    }

    /// The commit protocol. `step` runs with no lock held, and again whenever another commit came first. Someone wins
    /// each round, so contention delays a call but never refuses it.
    fn transact<T>(
        &self,
        mut step: impl FnMut(u64, &mut RunState) -> Result<(T, Change), StateError>,
    ) -> Result<T, StateError> {
        loop {
            let version = self.records.version()?;
            let (mut state, has_ended) = self.load()?;
            let (output, mut change) = step(version, &mut state)?;
            let after_end = has_ended.then(|| state.clone());
            if !has_ended {
                change.put(Key::Run(self.info.id), Record::Run(state));
            }
            if self.records.commit(version, change)? {
                host::note_commit(self.info.id);
                if after_end.is_some() {
                    *self.ended.lock() = after_end;
                }
                return Ok(output);
            }
        }
    }

    /// The record is read first: if `end` has deleted it, `ended` is set by then.
    fn load(&self) -> Result<(Box<RunState>, bool), StateError> {
        let stored = self.view().run(self.info.id)?;
        Ok(self.ended.lock().clone().map_or((stored, false), |ended| (ended, true)))
    }

    fn fail_closed(&self, decide: impl FnOnce() -> Result<Verdict, StateError>) -> Verdict {
        let finding = match catch_unwind(AssertUnwindSafe(decide)) {
            Ok(Ok(verdict)) => return verdict,
            Ok(Err(error)) => Finding::new(Stage::Guard, Code::StateUnavailable, error.0),
            Err(_) => internal_error(),
        };
        Verdict { observed: self.rulebook.policy.mode == Mode::Observe, ..Verdict::refusal(finding) }
    }

    /// A permit that has not been earned yet. It never leaves this module unless the call is allowed.
    fn ticket(&self, inspected: Inspected) -> Permit {
        let id = CallId(self.info.id.wrapping_add(self.calls.fetch_add(1, Ordering::SeqCst)));
        Permit { id, inspected }
    }

    fn facts<'a>(&'a self, permit: &'a Permit) -> Facts<'a> {
        let (call, Inspected { inspection, rules, .. }) = (permit.call(), &permit.inspected);
        let (policy, run, view) = (&*self.rulebook.policy, &self.info, self.view());
        Facts {
            policy,
            rules,
            run,
            view,
            call,
            inspection,
            id: permit.id,
            depth: 0,
            past_deadline: false,
            approved: &[],
        }
    }

    fn view(&self) -> &dyn View {
        &*self.records
    }
}

/// A panic's message is left out, since it could quote a result.
fn internal_error() -> Finding {
    Finding::new(Stage::Guard, Code::InternalError, "GATE failed while deciding; please report this")
}

impl Drop for Run {
    fn drop(&mut self) {
        // A record left behind only takes space.
        let _ = self.end(Phase::Answering);
    }
}
