//! The audit log: what is recorded, and reading it back.

pub(crate) mod chain;
mod log;

use gate_core::mask::{self, Masked};
use gate_core::semantic::Score;
use gate_core::{Call, CallId, Map, RunInfo, Verdict};
use serde::Serialize;
use smol_str::SmolStr;

pub use self::chain::Head;
pub use self::log::{Filter, Record, Verified};

/// One record. Whatever a user, a model or a tool could have written goes in masked.
#[derive(Default, Serialize)]
pub(crate) struct Event<'a> {
    /// `decision`, `result`, `approval`, `notice` or `store`.
    pub kind: &'static str,
    /// For a decision or a result: `allow`, `block` or `escalate`. Otherwise, what happened.
    pub decision: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Masked<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Masked<'a, Map>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub semantic: Option<Score>,
    /// In observe mode, the decision that was not enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_enforced: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Masked<'a, str>>,
    #[serde(flatten)]
    pub origin: Option<&'a Origin>,
    #[serde(flatten)]
    pub purpose: Option<&'a Purpose>,
}

impl<'a> Event<'a> {
    pub fn of(verdict: &'a Verdict, call: &'a Call, id: CallId, origin: &'a Origin) -> Self {
        let finding = verdict.findings.first();
        Self {
            kind: if verdict.on_result { "result" } else { "decision" },
            decision: verdict.decision().name(),
            tool: Some(Masked(call.tool())),
            args: (!verdict.on_result).then_some(Masked(call.args())),
            stage: finding.map(|finding| finding.stage.name()),
            code: finding.map(|finding| finding.code.name()),
            rule: finding.and_then(|finding| finding.rule.as_deref()),
            reason: Some(verdict.reason()).filter(|reason| !reason.is_empty()).map(|reason| mask::text(&reason).into()),
            semantic: verdict.score,
            if_enforced: verdict.observed.then(|| verdict.if_enforced().name()),
            call_id: Some(id.to_string()),
            request_id: verdict.request.as_deref(),
            origin: Some(origin),
            ..Self::default()
        }
    }
}

/// Whose record it is.
#[derive(Serialize)]
pub(crate) struct Origin {
    tenant: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<String>,
    run: String,
    agent: SmolStr,
    policy: String,
}

impl Origin {
    pub fn new(run: &RunInfo, agent: &SmolStr, policy: &gate_core::value::Digest) -> Self {
        Self {
            tenant: mask::text(&run.tenant).into(),
            conversation: run.conversation.as_ref().map(|name| mask::text(name).into()),
            run: format!("{:016x}", run.id),
            agent: agent.clone(),
            policy: policy.to_string(),
        }
    }
}

/// Why the run was opened. It goes with each decision, so that one record tells the whole story.
#[derive(Serialize)]
pub(crate) struct Purpose {
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    context: Map,
}

impl Purpose {
    pub fn new(run: &RunInfo) -> Self {
        const REQUEST_CHARS: usize = 1_000;
        let request = run.request.as_ref().map(|request| mask::text(request).chars().take(REQUEST_CHARS).collect());
        Self { request, context: mask::map(&run.context) }
    }
}
