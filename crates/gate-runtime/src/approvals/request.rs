//! What a person is asked.

use std::time::Duration;

use gate_core::mask;
use gate_core::value::Digest;
use gate_core::{Map, RunInfo, Shown};
use serde::{Deserialize, Serialize};
use serde_json::json;
use smol_str::SmolStr;

use crate::system;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: SmolStr,
    pub status: Status,
    pub agent: SmolStr,
    pub policy: Digest,
    /// With the run's tenant and conversation, the digest is what an approval is bound to.
    pub run: RunInfo,
    pub digest: Digest,
    pub tool: SmolStr,
    /// Exactly what would be dispatched.
    pub args: Map,
    pub findings: Vec<Shown>,
    /// The conversation's latest calls, oldest first.
    pub recent: Vec<(SmolStr, Map)>,
    pub created: i64,
    /// When the request lapses or, once it is approved, when the approval does.
    pub expires: i64,
    /// What was left of the run's time when it asked.
    pub time_left: Option<Duration>,
    pub approver: Option<String>,
    pub note: Option<String>,
    /// Everyone who has approved it so far.
    #[serde(default)]
    pub approved_by: Vec<String>,
    /// Who is told of each change.
    pub(super) channels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Approved,
    /// Approved, and then spent on one decision.
    Used,
    Rejected,
    Expired,
    Cancelled,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Used => "used",
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether it may yet lead to a call.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl Request {
    pub fn reason(&self) -> String {
        self.findings.iter().map(|finding| finding.reason.as_str()).collect::<Vec<_>>().join("; ")
    }

    pub fn approvers_needed(&self) -> usize {
        self.findings.iter().map(|finding| finding.approvers as usize).fold(1, usize::max)
    }

    pub fn is_approved_by(&self, name: &str) -> bool {
        self.approved_by.iter().any(|earlier| earlier.trim().to_lowercase() == name.trim().to_lowercase())
    }

    /// Why an answer changed nothing.
    pub fn why_closed(&self) -> String {
        match (self.status, &self.approver) {
            (Status::Pending, _) => "you have approved it already, and it needs someone else too".into(),
            (status, Some(name)) => format!("the request is already {} (answered by {name})", status.name()),
            (status, None) => format!("the request is already {}", status.name()),
        }
    }

    pub fn seconds_left(&self) -> f64 {
        (self.expires - system::now()).max(0) as f64 / 1e6
    }

    /// For notices. The tenant and the conversation stay, since the host needs them to resume the run.
    pub fn masked(mut self) -> Self {
        let hide = |text: &str| mask::text(text).into_owned();
        self.args = mask::map(&self.args);
        self.run.context = mask::map(&self.run.context);
        self.run.request = self.run.request.map(|request| hide(&request).into());
        self.note = self.note.as_deref().map(hide);
        self.findings.iter_mut().for_each(|finding| finding.reason = hide(&finding.reason));
        self.recent.iter_mut().for_each(|(_, args)| *args = mask::map(args));
        self
    }

    pub fn to_json(&self) -> serde_json::Value {
        let recent: Vec<_> =
            self.recent.iter().map(|(tool, args)| json!({"tool_name": tool, "tool_args": args})).collect();
        json!({
            "request_id": self.id,
            "status": self.status,
            "agent_id": self.agent,
            "tenant_id": self.run.tenant,
            "conversation": self.run.conversation,
            "tool_name": self.tool,
            "tool_args": self.args,
            "reason": self.reason(),
            "rules": self.findings.iter().filter_map(|finding| finding.rule.as_ref()).collect::<Vec<_>>(),
            "request": self.run.request,
            "context": self.run.context,
            "recent_calls": recent,
            "created_at": system::timestamp(self.created),
            "expires_at": system::timestamp(self.expires),
            "approver_id": self.approver,
            "approved_by": self.approved_by,
            "note": self.note,
        })
    }
}
