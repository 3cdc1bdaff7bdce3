//! A call on its way through a run.

use std::sync::Arc;

use gate_core::builtin::{Inspection, Resolver};
use gate_core::policy::ToolRules;
use gate_core::{Call, CallId, HostCheck, Shown, Value, Verdict};

/// Proof that a call was admitted. Only a decision makes one, and reporting the outcome uses it up.
#[derive(Debug)]
pub struct Permit {
    pub(crate) id: CallId,
    pub(crate) inspected: Inspected,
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
    pub(crate) proposed: Call,
    pub(crate) inspection: Inspection,
    pub(crate) rules: Arc<ToolRules>,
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
    /// Tells equal calls apart, such as a framework's call id. Each then needs an approval of its own.
    pub slot: &'a str,
    /// The request that the caller has been waiting on.
    pub awaited: Option<&'a str>,
    /// Escalations to take as approved. With any list, even an empty one, the queue is not used.
    pub approved: Option<&'a [Shown]>,
    /// Keeps the call in the store, for [`crate::Run::redeem`].
    pub keep: Option<Keep<'a>>,
    /// Runs with no lock held, and may call back into the run.
    pub host: Option<HostCheck<'a>>,
    /// The host's own barriers, run in the same way.
    pub barriers: Option<HostCheck<'a>>,
    /// In place of the system's.
    pub resolver: Option<Resolver<'a>>,
}

/// The name that a call is kept under in its conversation.
#[derive(Clone, Copy)]
pub enum Keep<'a> {
    /// The name is free again once the outcome is known.
    Once(&'a str),
    /// Proposing or redeeming it again gives the same answer, and charges nothing.
    Repeatable(&'a str),
}

/// What a tool gave.
#[derive(Clone, Copy)]
pub enum Returned<'a> {
    Value(&'a Value),
    /// An MCP `CallToolResult` that is no error.
    Mcp(&'a Value),
    Error,
}
