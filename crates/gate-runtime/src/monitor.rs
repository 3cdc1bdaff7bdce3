//! A policy with its store and its queue.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use gate_core::builtin::Builtin;
use gate_core::policy::Mode;
use gate_core::semantic::Scorer;
use gate_core::state::Phase;
use gate_core::{Call, CallId, Code, Finding, Map, Policy, Protected, RunInfo, Stage, StateError, Verdict};
use parking_lot::RwLock;
use smol_str::SmolStr;

use crate::approvals::{Channel, Queue};
use crate::audit::{Event, Origin};
use crate::keys::random;
use crate::recorder::Recorder;
use crate::run::Run;
use crate::store::{Conversation, Database, Kind, MemoryStore, Records, Store};

const MAX_ID_BYTES: usize = 1024;

/// Serves any number of concurrent runs.
pub struct Monitor {
    pub(crate) shared: Arc<Shared>,
    store: Box<dyn Store>,
}

/// What a monitor's runs have in common.
pub(crate) struct Shared {
    pub policy: Arc<Policy>,
    /// The host's changes to the default contracts.
    pub registered: RwLock<HashMap<SmolStr, Option<Arc<Builtin>>>>,
    pub queue: Option<Arc<Queue>>,
    /// Holds the tenants' totals where there is no queue, and so no other database.
    pub totals: Option<Database>,
    pub recorder: RwLock<Option<Arc<Recorder>>>,
    pub scorer: Option<Scorer>,
    pub protected: RwLock<Protected>,
}

impl Shared {
    fn new(policy: Arc<Policy>, queue: Option<Arc<Queue>>) -> Result<Arc<Self>, StateError> {
        let totals = (queue.is_none() && policy.has_tenant_barriers()).then(Database::in_memory).transpose()?;
        let scorer = policy.semantic.as_ref().map(crate::semantic::load).transpose()?;
        let (registered, recorder, protected) = Default::default();
        Ok(Arc::new(Self { policy, registered, queue, totals, recorder, scorer, protected }))
    }

    pub fn database(&self) -> Option<&Database> {
        self.queue.as_ref().map(|queue| &*queue.database).or(self.totals.as_ref())
    }

    /// The database, if it keeps a log.
    pub fn audited(&self) -> Option<&Database> {
        self.queue.as_ref().map(|queue| &*queue.database).filter(|database| database.is_durable())
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// What the user asked for.
    pub request: Option<SmolStr>,
    /// Runs with the same tenant and conversation share their history. With none, it ends with the run.
    pub conversation: Option<SmolStr>,
    pub tenant: Option<SmolStr>,
    pub context: Map,
    /// Applies where it comes before the policy's own timeout.
    pub deadline: Option<Instant>,
    /// It may last for ever, and nobody reads its history back, so without a conversation only the latest calls are kept.
    pub is_endless: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("the policy has `require_tenant: true`, so open the run with a tenant_id")]
    NoTenant,
    #[error("a tenant's or a conversation's id must be 1 to {MAX_ID_BYTES} bytes long")]
    BadId,
    #[error(transparent)]
    State(#[from] StateError),
}

impl Monitor {
    /// Opens the policy's store, if it has one. Without a store no file is written, and escalations are refused.
    pub fn open(policy: Arc<Policy>) -> Result<Self, StateError> {
        let database = policy.store.as_ref().map(|settings| Database::open(settings, true)).transpose()?;
        let database = database
            .map(Ok)
            .or_else(|| (policy.approvals.ask_client || !policy.approvals.notify.is_empty()).then(Database::in_memory))
            .transpose()?;
        match database {
            Some(database) => Self::with_queue(policy, Queue::new(database.into())),
            None => Self::with_store(policy, Box::new(MemoryStore::default())),
        }
    }

    /// Uses the queue's database in place of the policy's store.
    pub fn with_queue(policy: Arc<Policy>, queue: Arc<Queue>) -> Result<Self, StateError> {
        for recipient in &policy.approvals.notify {
            queue.add_channel(Channel::to_service(&queue, &policy, recipient)?);
        }
        policy.store.iter().for_each(|store| queue.keep_up(store));
        let database = &queue.database;
        let store: Box<dyn Store> =
            if database.is_durable() { Box::new(database.clone()) } else { Box::new(MemoryStore::default()) };
        Ok(Self { shared: Shared::new(policy, Some(queue))?, store })
    }

    /// Keeps conversations in `store`, with no queue and no audit log.
    pub fn with_store(policy: Arc<Policy>, store: Box<dyn Store>) -> Result<Self, StateError> {
        Ok(Self { shared: Shared::new(policy, None)?, store })
    }

    pub fn scorer(&self) -> Option<&Scorer> {
        self.shared.scorer.as_ref()
    }

    pub fn policy(&self) -> &Policy {
        &self.shared.policy
    }

    pub fn queue(&self) -> Option<&Arc<Queue>> {
        self.shared.queue.as_ref()
    }

    /// Replaces or removes the tool's default contract. What the policy says about the tool still applies.
    pub fn register(&self, tool: &str, contract: Option<Arc<Builtin>>) {
        self.shared.registered.write().insert(tool.into(), contract);
    }

    /// Keeps the path and shell contracts away from these files, whatever the policy says.
    pub fn protect(&self, files: Protected) {
        *self.shared.protected.write() = files;
    }

    /// Appends each run that opens from now on to a trace file. `None` stops.
    pub fn record_to(&self, path: Option<&std::path::Path>) -> std::io::Result<()> {
        *self.shared.recorder.write() = path.map(Recorder::open).transpose()?.map(Arc::new);
        Ok(())
    }

    pub fn is_durable(&self) -> bool {
        self.shared.audited().is_some()
    }

    /// Whether a call of the tool can make GATE wait on the network or the model.
    pub fn may_block(&self, tool: &str) -> bool {
        let (rules, registered) = (self.policy().rules(tool), self.shared.registered.read());
        self.shared.audited().is_some_and(|database| database.kind == Kind::Postgres)
            || self.policy().scores(&rules)
            || rules.builtins(registered.get(tool)).any(|builtin| builtin.key == "http")
    }

    pub fn run(&self, options: RunOptions) -> Result<Run, RunError> {
        let RunOptions { request, conversation, tenant, context, deadline, is_endless } = options;
        let info =
            RunInfo { id: u64::from_le_bytes(random()?), tenant: self.tenant(tenant)?, conversation, request, context };
        let deadline = self.policy().timeout.map(|timeout| Instant::now() + timeout).into_iter().chain(deadline).min();
        let first_call = info.id;
        let run = match is_endless && info.conversation.is_none() {
            true => Run::new(self.shared.clone(), info, Box::new(Records::endless()), deadline, first_call),
            false => self.start(info, deadline, first_call)?,
        };
        run.info().request.as_deref().map_or(Ok(()), |request| run.hear(&[request], false))?;
        Ok(run)
    }

    /// Takes up the suspended run that made the request, with its tenant, context, budgets and remaining time.
    pub fn resume(&self, request_id: &str) -> Result<Option<Run>, RunError> {
        let Some(request) = self.queue().map(|queue| queue.get(request_id)).transpose()?.flatten() else {
            return Ok(None);
        };
        let deadline = request.time_left.map(|left| Instant::now() + left);
        Ok(Some(self.start(request.run, deadline, u64::from_le_bytes(random()?))?.resumed()))
    }

    /// Ends the suspended run that made the request, and withdraws everything that it asked for.
    pub fn abandon(&self, request_id: &str) -> Result<(), RunError> {
        let Some(run) = self.resume(request_id)? else { return Ok(()) };
        run.withdraw_requests()?;
        Ok(run.end(Phase::Rejected)?)
    }

    /// The verdict on a guarded tool that is called with no run open.
    pub fn refuse_outside_run(&self, call: &Call, reason: &str) -> Verdict {
        let verdict = Verdict::refusal(Finding::new(Stage::Guard, Code::NoRun, reason));
        let (policy, run) = (self.policy(), RunInfo { tenant: self.policy().tenant_id.clone(), ..RunInfo::default() });
        let verdict = Verdict { observed: policy.mode == Mode::Observe, ends_run: true, ..verdict };
        if let Some(mut batch) = self.shared.audited().map(Database::batch) {
            let origin = Origin::new(&run, &policy.agent_id, &policy.digest);
            // The call is refused whether or not this can be recorded.
            let _ = batch
                .record(Some(&run.tenant), &Event::of(&verdict, call, CallId(0), &origin))
                .and_then(|()| batch.commit());
        }
        verdict
    }

    pub(crate) fn start(&self, info: RunInfo, deadline: Option<Instant>, first_call: u64) -> Result<Run, RunError> {
        let records = self.records(&info)?;
        Ok(Run::new(self.shared.clone(), info, records, deadline, first_call))
    }

    pub(crate) fn records(&self, info: &RunInfo) -> Result<Box<dyn Conversation>, RunError> {
        Ok(match &info.conversation {
            Some(name) => self.store.open(&info.tenant, valid_id(name)?)?,
            None => Box::new(Records::default()),
        })
    }

    fn tenant(&self, named: Option<SmolStr>) -> Result<SmolStr, RunError> {
        match named {
            Some(tenant) => valid_id(&tenant).cloned(),
            None if self.policy().require_tenant => Err(RunError::NoTenant),
            None => Ok(self.policy().tenant_id.clone()),
        }
    }
}

/// An empty id is a missing header or field, and would put strangers in one partition.
fn valid_id(id: &SmolStr) -> Result<&SmolStr, RunError> {
    (1..=MAX_ID_BYTES).contains(&id.len()).then_some(id).ok_or(RunError::BadId)
}
