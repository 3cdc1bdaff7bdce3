//! A policy with its store.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use gate_core::builtin::Builtin;
use gate_core::{Map, Policy, RunInfo, StateError};
use parking_lot::RwLock;
use smol_str::SmolStr;

use crate::run::Run;
use crate::store::{Conversation, MemoryStore, Records, Store};

const MAX_ID_BYTES: usize = 1024;

/// Serves any number of concurrent runs.
pub struct Monitor {
    rulebook: Arc<Rulebook>,
    store: Box<dyn Store>,
}

/// The policy, with the host's changes to its default contracts.
pub(crate) struct Rulebook {
    pub policy: Arc<Policy>,
    pub registered: RwLock<HashMap<SmolStr, Option<Arc<Builtin>>>>,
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
    pub fn new(policy: Arc<Policy>) -> Self {
        Self::with_store(policy, Box::new(MemoryStore::default()))
    }

    pub fn with_store(policy: Arc<Policy>, store: Box<dyn Store>) -> Self {
        Self { rulebook: Arc::new(Rulebook { policy, registered: RwLock::default() }), store }
    }

    pub fn policy(&self) -> &Policy {
        &self.rulebook.policy
    }

    /// Replaces or removes the tool's default contract. What the policy says about the tool still applies.
    pub fn register(&self, tool: &str, contract: Option<Arc<Builtin>>) {
        self.rulebook.registered.write().insert(tool.into(), contract);
    }

    /// Whether deciding a call of the tool can wait on the network.
    pub fn may_block(&self, tool: &str) -> bool {
        let (rules, registered) = (self.policy().rules(tool), self.rulebook.registered.read());
        rules.builtins(registered.get(tool)).any(|builtin| builtin.key == "http")
    }

    pub fn run(&self, options: RunOptions) -> Result<Run, RunError> {
        let RunOptions { request, conversation, tenant, context, deadline } = options;
        let tenant = self.tenant(tenant)?;
        let records: Box<dyn Conversation> = match &conversation {
            Some(name) => self.store.open(&tenant, valid_id(name)?)?,
            None => Box::new(Records::default()),
        };
        let id = getrandom::u64().map_err(|error| StateError(format!("no random run id: {error}")))?;
        let deadline = self.policy().timeout.map(|timeout| Instant::now() + timeout).into_iter().chain(deadline).min();
        Ok(Run::new(self.rulebook.clone(), RunInfo { id, tenant, conversation, request, context }, records, deadline))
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
