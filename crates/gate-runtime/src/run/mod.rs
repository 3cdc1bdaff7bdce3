//! One user request: its calls are decided, committed and settled here.

mod lifecycle;
mod tickets;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gate_core::builtin::{self, Inspection};
use gate_core::policy::Mode;
use gate_core::semantic::{self, Measured, Unscored};
use gate_core::state::{Key, PastCall, Record, RunState};
use gate_core::{
    Approval, Call, CallId, Change, Code, Decision, Facts, Finding, HostCheck, Outcome, RunInfo, Stage, StateError,
    Value, Verdict, View,
};
use parking_lot::Mutex;

use crate::approvals::hold::Asking;
use crate::audit::{Event, Origin, Purpose};
use crate::host::{self, Memo};
use crate::monitor::Shared;
use crate::proposal::{Decided, Inspected, Permit, Proposal, Returned};
use crate::recorder::Recording;
use crate::store::tenant::TenantView;
use crate::store::{Batch, Conversation};
use crate::system::{self, LocalFiles};

/// Any number of threads may share a run. It ends when it is dropped, if not before.
pub struct Run {
    shared: Arc<Shared>,
    info: RunInfo,
    records: Box<dyn Conversation>,
    deadline: Option<Instant>,
    first_call: u64,
    calls: AtomicU64,
    has_parked: AtomicBool,
    /// It outlives this handle.
    is_kept: bool,
    /// The run's record, once this handle has ended it or suspended it.
    ended: Mutex<Option<Box<RunState>>>,
    /// Masked once, for all of the run's audit records.
    described: OnceLock<(Origin, Purpose)>,
    recording: Option<Recording>,
}

type Step<T> = Result<(T, Change), StateError>;

impl Run {
    pub(crate) fn new(
        shared: Arc<Shared>,
        info: RunInfo,
        records: Box<dyn Conversation>,
        deadline: Option<Instant>,
        first_call: u64,
    ) -> Self {
        let (calls, has_parked, ended, described) = Default::default();
        let recording = shared.recorder.read().clone().map(Recording::new);
        Self {
            recording,
            shared,
            info,
            records,
            deadline,
            first_call,
            calls,
            has_parked,
            is_kept: false,
            ended,
            described,
        }
    }

    pub(crate) fn kept(mut self) -> Self {
        self.is_kept = true;
        self
    }

    /// Its records are in the store already, and must be removed at its end.
    pub(crate) fn resumed(self) -> Self {
        self.calls.store(1, SeqCst);
        self.has_parked.store(true, SeqCst);
        self
    }

    /// Tells the flow and semantic stages the user's messages, oldest first. With `exposed`, the model has also read something that
    /// GATE has not seen, which counts as untrusted.
    pub fn hear(&self, messages: &[&str], exposed: bool) -> Result<(), StateError> {
        while self.shared.policy.stages.contains(Stage::Flow) || self.shared.scorer.is_some() {
            let version = self.records.version()?;
            let change = gate_core::hear(self.view(), messages, exposed)?;
            if change.0.is_empty() || self.records.commit(version, change, None)? {
                break;
            }
        }
        Ok(())
    }

    pub fn decide(&self, call: &Call) -> Decided {
        self.decide_with(&self.inspect(call), Proposal::default())
    }

    /// Runs the built-in contracts. It reads no state, and can take a while on a large argument.
    pub fn inspect(&self, call: &Call) -> Inspected {
        let Shared { policy, registered, protected, .. } = &*self.shared;
        let (rules, registered) = (policy.rules(call.tool()), registered.read().get(call.tool()).cloned());
        let inspect = || builtin::inspect(policy, &rules, registered.as_ref(), call, &LocalFiles, &protected.read());
        let inspection = catch_unwind(AssertUnwindSafe(inspect))
            .unwrap_or_else(|_| Inspection { findings: vec![internal_error()], ..Inspection::default() });
        Inspected { proposed: call.clone(), inspection, rules }
    }

    /// Decides the call. Its charge, its approval's use and its audit record are one commit.
    pub fn decide_with(&self, inspected: &Inspected, proposal: Proposal) -> Decided {
        let Proposal { depth, slot, awaited, approved, keep, host, barriers, mut resolver } = proposal;
        let (permit, mut host) = (self.unearned(inspected.clone()), Memo::new(host));
        let (has_host_barriers, mut barriers) = (barriers.is_some(), Memo::new(barriers));
        let mut addresses = HashMap::default();
        let mut resolve = |name: &str| {
            let look_up = || resolver.as_mut().map_or_else(|| system::resolve(name), |resolver| resolver(name));
            addresses.entry(name.to_owned()).or_insert_with(look_up).clone()
        };
        let verdict = self.fail_closed(false, || {
            self.transact(|version, state, batch| {
                if let Some(verdict) = self.repeated(keep, &inspected.proposed)? {
                    return Ok((verdict, Change::default()));
                }
                let time_left = self.time_left();
                let database = self.shared.database().filter(|_| inspected.rules.has_barriers());
                let tenant = database.map(|database| TenantView::new(self.view(), database, &self.info.tenant));
                let facts = Facts {
                    view: tenant.as_ref().map_or(self.view(), |tenant| tenant),
                    depth,
                    past_deadline: time_left == Some(Duration::ZERO),
                    now: if inspected.rules.has_barriers() { system::now() } else { 0 },
                    has_host_barriers,
                    ..self.facts(&permit)
                };
                let mut decide = |approval: Approval| {
                    gate_core::decide(
                        &Facts { approval, ..facts },
                        state,
                        &mut || host.ask(self.info.id, version),
                        &mut || barriers.ask(self.info.id, version),
                        &mut resolve,
                    )
                };
                let alone = approved.map_or(Approval::Unavailable, Approval::Granted);
                let Some(batch) = batch else { return decide(alone) };
                let (verdict, mut change) = match self.shared.queue.as_ref().filter(|_| approved.is_none()) {
                    Some(queue) => Asking { queue, facts: &facts, slot, awaited, time_left }.decide(batch, decide)?,
                    None => decide(alone)?,
                };
                tenant.iter().try_for_each(|tenant| tenant.split(&mut change, batch))?;
                Self::keep(keep, &permit, &verdict, &mut change);
                self.record(Some(batch), &verdict, &permit, None)?;
                Ok((verdict, change))
            })
        });
        // A call that waits for a person is decided again, and recorded then.
        if let Some(recording) = &self.recording
            && (verdict.request.is_none() || verdict.decision() != Decision::Escalate)
        {
            recording.decided(permit.id, &inspected.proposed);
        }
        Decided { id: permit.id, permit: verdict.is_allowed().then_some(permit), verdict }
    }

    /// Scores a call as the semantic stage would, and changes nothing.
    pub fn measure(&self, call: &Call) -> Result<Option<Measured>, Unscored> {
        semantic::measure(&self.facts(&self.unearned(self.inspect(call))))
    }

    /// Counts model tokens against `max_tokens`.
    pub fn add_tokens(&self, tokens: u64) -> Result<(), StateError> {
        // The run now has a record, which its end must remove.
        self.calls.fetch_add(1, SeqCst);
        self.transact(|_, state, _| {
            state.tokens = state.tokens.saturating_add(tokens);
            Ok(((), Change::default()))
        })
    }

    pub fn deliver(&self, permit: Permit, result: &Value) -> Verdict {
        self.report(permit, Returned::Value(result), None)
    }

    /// Checks a result and records the outcome. Unless the verdict allows it, the result must go no further.
    pub fn report(&self, permit: Permit, returned: Returned, host: Option<HostCheck>) -> Verdict {
        let mut host = Memo::new(host);
        self.fail_closed(true, || {
            self.transact(|version, state, batch| self.settle(&permit, returned, &mut host, version, state, batch))
        })
    }

    /// Checks a result of a call that was never admitted. It does not enter the history: such a call earns no trust.
    pub fn check_only(&self, call: &Call, returned: Returned, host: Option<HostCheck>) -> Verdict {
        let (permit, mut host) = (self.unearned(self.inspect(call)), Memo::new(host));
        self.fail_closed(true, || {
            self.transact(|version, state, batch| {
                let (verdict, _) = self.settle(&permit, returned, &mut host, version, &mut state.clone(), batch)?;
                Ok((verdict, Change::default()))
            })
        })
    }

    /// Records that the tool raised an error.
    pub fn fail(&self, permit: Permit) -> Result<(), StateError> {
        self.transact(|version, state, batch| {
            self.settle(&permit, Returned::Error, &mut Memo::default(), version, state, batch)
        })
        .map(drop)
    }

    /// Records a success without checking the result, for a recording that holds none.
    pub fn assume_success(&self, permit: Permit) -> Result<(), StateError> {
        let result = Value::opaque("a result that was not recorded");
        self.transact(|_, state, _| {
            Ok(((), gate_core::settle(&self.facts(&permit), state, Outcome::Succeeded(&result))?))
        })
    }

    pub fn info(&self) -> &RunInfo {
        &self.info
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Whether the run has no record yet: no call has been proposed, and no token counted.
    pub fn is_unused(&self) -> bool {
        self.calls.load(SeqCst) == 0
    }

    pub fn has_ended(&self) -> bool {
        self.ended.lock().is_some()
    }

    /// The run's counters and phase.
    pub fn state(&self) -> Result<Box<RunState>, StateError> {
        self.history()?;
        self.load().map(|(state, _)| state)
    }

    /// The conversation's records, as they are now.
    pub fn history(&self) -> Result<&dyn View, StateError> {
        host::note_read();
        self.records.refresh().map(|()| self.view())
    }

    /// The history only grows, so an entry needs no refresh.
    pub fn past_call(&self, position: u64) -> Result<Option<PastCall>, StateError> {
        self.view().past_call(position)
    }

    fn settle(
        &self,
        permit: &Permit,
        returned: Returned,
        host: &mut Memo,
        version: u64,
        state: &mut RunState,
        batch: Option<&mut Batch>,
    ) -> Step<Verdict> {
        let data;
        let (result, envelope) = match returned {
            Returned::Value(result) => (Some(result), None),
            Returned::Mcp(envelope) => {
                data = gate_core::mcp::data(envelope);
                (Some(&data), Some(envelope))
            }
            Returned::Error => (None, None),
        };
        let facts = Facts { envelope, ..self.facts(permit) };
        let check = |result| gate_core::check_result(&facts, result, &mut || host.ask(self.info.id, version));
        let verdict = result.map_or_else(|| Verdict { on_result: true, ..Verdict::default() }, check);
        let outcome = result.map_or(Outcome::Failed, |result| {
            if verdict.is_allowed() { Outcome::Succeeded(result) } else { Outcome::Withheld }
        });
        self.record(batch, &verdict, permit, result.is_none().then_some("failed"))?;
        self.recording.iter().for_each(|recording| recording.ended(permit.id, outcome));
        Ok((verdict, gate_core::settle(&facts, state, outcome)?))
    }

    /// The commit protocol. `step` runs with no lock held, and again whenever another commit came first. Someone wins
    /// each round, so contention delays a call but never refuses it.
    fn transact<T>(
        &self,
        mut step: impl FnMut(u64, &mut RunState, Option<&mut Batch>) -> Step<T>,
    ) -> Result<T, StateError> {
        loop {
            let version = self.records.version()?;
            let (mut state, has_ended) = self.load()?;
            let mut batch = self.shared.database().map(crate::store::Database::batch);
            let (output, mut change) = step(version, &mut state, batch.as_mut())?;
            let after_end = has_ended.then(|| state.clone());
            if !has_ended {
                change.put(Key::Run(self.info.id), Record::Run(state));
            }
            if self.records.commit(version, change, batch)? {
                host::note_commit(self.info.id);
                if after_end.is_some() {
                    *self.ended.lock() = after_end;
                }
                return Ok(output);
            }
        }
    }

    fn record(
        &self,
        batch: Option<&mut Batch>,
        verdict: &Verdict,
        permit: &Permit,
        outcome: Option<&str>,
    ) -> Result<(), StateError> {
        let (Some(batch), Some(_)) = (batch, self.shared.audited()) else { return Ok(()) };
        let (origin, purpose) = self.described();
        let event = Event::of(verdict, permit.call(), permit.id, origin);
        let event = Event {
            decision: outcome.unwrap_or(event.decision),
            purpose: (!verdict.on_result).then_some(purpose),
            ..event
        };
        batch.record(Some(&self.info.tenant), &event)
    }

    fn described(&self) -> &(Origin, Purpose) {
        let policy = &self.shared.policy;
        self.described
            .get_or_init(|| (Origin::new(&self.info, &policy.agent_id, &policy.digest), Purpose::new(&self.info)))
    }

    /// The record is read first: if `end` has deleted it, `ended` is set by then.
    fn load(&self) -> Result<(Box<RunState>, bool), StateError> {
        let stored = self.view().run(self.info.id)?;
        Ok(self.ended.lock().clone().map_or((stored, false), |ended| (ended, true)))
    }

    fn fail_closed(&self, on_result: bool, decide: impl FnOnce() -> Result<Verdict, StateError>) -> Verdict {
        let finding = match catch_unwind(AssertUnwindSafe(decide)) {
            Ok(Ok(verdict)) => return verdict,
            Ok(Err(error)) => Finding::new(Stage::Guard, Code::StateUnavailable, error.0),
            Err(_) => internal_error(),
        };
        // No refusal can be counted without the store, so a model that was only told would retry for ever.
        Verdict {
            observed: self.shared.policy.mode == Mode::Observe,
            on_result,
            ends_run: true,
            ..Verdict::refusal(finding)
        }
    }

    /// A permit that has not been earned yet. It never leaves this module unless the call is allowed.
    fn unearned(&self, inspected: Inspected) -> Permit {
        Permit { id: CallId(self.first_call.wrapping_add(self.calls.fetch_add(1, SeqCst))), inspected }
    }

    fn facts<'a>(&'a self, permit: &'a Permit) -> Facts<'a> {
        let (call, Inspected { inspection, rules, .. }) = (permit.call(), &permit.inspected);
        let (policy, run, view, id) = (&*self.shared.policy, &self.info, self.view(), permit.id);
        Facts {
            policy,
            rules,
            run,
            view,
            call,
            inspection,
            id,
            depth: 0,
            past_deadline: false,
            now: 0,
            has_host_barriers: false,
            approval: Approval::Unavailable,
            scorer: self.shared.scorer.as_ref(),
            envelope: None,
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
