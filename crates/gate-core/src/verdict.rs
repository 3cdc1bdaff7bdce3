//! What a decision says.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::semantic::Score;
use crate::text::printable;

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// The stages that found nothing.
    pub passed: Stages,
    /// One finding for a block, one for each rule that escalates, none for a clean call.
    pub findings: Vec<Finding>,
    /// The findings were not enforced, because the policy's mode is `observe`.
    pub observed: bool,
    /// The run takes no more calls, so the refusal must reach the host and not the model.
    pub ends_run: bool,
    /// On a call, how it was rewritten; on a result, what the model must be told with it.
    pub notice: Option<String>,
    /// The approval request that the call waits on, or that decided it.
    pub request: Option<SmolStr>,
    /// The verdict is on a result: the tool has run.
    pub on_result: bool,
    /// What the semantic stage measured.
    pub score: Option<Score>,
}

impl Verdict {
    pub fn refusal(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }

    pub fn decision(&self) -> Decision {
        if self.observed { Decision::Allow } else { self.if_enforced() }
    }

    /// The decision, as `mode: enforce` would give it.
    pub fn if_enforced(&self) -> Decision {
        match self.findings.first() {
            None => Decision::Allow,
            Some(finding) if finding.escalates => Decision::Escalate,
            Some(_) => Decision::Block,
        }
    }

    pub fn is_allowed(&self) -> bool {
        self.decision() == Decision::Allow
    }

    pub fn failed(&self) -> Stages {
        self.findings.iter().map(|finding| finding.stage).collect()
    }

    pub fn reason(&self) -> String {
        if let (true, Some(notice)) = (self.findings.is_empty(), &self.notice) {
            return notice.clone();
        }
        self.findings.iter().map(|finding| finding.reason.as_str()).collect::<Vec<_>>().join("; ")
    }

    /// The whole refusal in one line, for the model or an exception.
    pub fn message(&self, tool: &str) -> String {
        let tool = printable(tool);
        let findings = self.findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("; ");
        match self.findings.first() {
            None => format!("Allowed tool {tool}"),
            Some(_) if self.on_result => {
                format!("Postcondition failed for tool {tool}: {findings}. The tool ran, but its result is withheld.")
            }
            Some(first) if first.escalates => {
                format!("Refused tool {tool}, which needs a person's approval: {findings}")
            }
            Some(_) => format!("Blocked tool {tool}: {findings}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Block,
    Escalate,
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Block => "block",
            Self::Escalate => "escalate",
        }
    }
}

/// One objection to a call. Its text never quotes a tool's result.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub stage: Stage,
    pub code: Code,
    pub rule: Option<SmolStr>,
    /// The class of the contract that objected, where there is one.
    pub contract: Option<SmolStr>,
    pub reason: String,
    pub escalates: bool,
    /// How long its rule lets an approval request wait.
    pub expires: Option<Duration>,
    /// How many different people must approve.
    pub approvers: u64,
}

impl Finding {
    pub fn new(stage: Stage, code: Code, reason: impl Into<String>) -> Self {
        Self {
            stage,
            code,
            rule: None,
            contract: None,
            reason: reason.into(),
            escalates: false,
            expires: None,
            approvers: 1,
        }
    }

    pub fn by_rule(self, rule: impl Into<SmolStr>) -> Self {
        Self { rule: Some(rule.into()), ..self }
    }

    pub fn escalating(self, expires: Option<Duration>) -> Self {
        Self { escalates: true, expires, ..self }
    }
}

/// A finding as an approver was shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub stage: SmolStr,
    pub rule: Option<SmolStr>,
    pub reason: String,
    /// The approver vouches for the call's values for the rest of the conversation.
    #[serde(default)]
    pub remember: bool,
    /// 0 in a record from before a rule could ask for several.
    #[serde(default)]
    pub approvers: u64,
}

impl Shown {
    /// Some reasons say where a value was seen or what is left of a limit, which can change while the call itself does not.
    pub fn covers(&self, finding: &Finding) -> bool {
        let is_same_reason =
            matches!(finding.stage, Stage::Flow | Stage::Dcbf | Stage::Semantic) || self.reason == finding.reason;
        self.stage == finding.stage.name()
            && self.rule == finding.rule
            && is_same_reason
            && self.approvers.max(1) >= finding.approvers
    }
}

impl From<&Finding> for Shown {
    fn from(finding: &Finding) -> Self {
        Self {
            stage: finding.stage.name().into(),
            rule: finding.rule.clone(),
            reason: finding.reason.clone(),
            remember: false,
            approvers: finding.approvers,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{} {}", self.reason, self.stage.name(), self.code.name())?;
        match &self.rule {
            Some(rule) => write!(f, ", rule {rule}]"),
            None => write!(f, "]"),
        }
    }
}

/// A stage of the decision. They run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Privilege,
    Dfa,
    Contracts,
    Flow,
    Dcbf,
    Semantic,
    /// The contracts stage's check of a result.
    #[serde(skip)]
    Postcondition,
    /// A person's answer, or the lack of one.
    #[serde(skip)]
    Approval,
    /// GATE's own failures, and refusals that come before any stage.
    #[serde(skip)]
    Guard,
}

impl Stage {
    const ALL: [Self; 9] = [
        Self::Privilege,
        Self::Dfa,
        Self::Contracts,
        Self::Flow,
        Self::Dcbf,
        Self::Semantic,
        Self::Postcondition,
        Self::Approval,
        Self::Guard,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Privilege => "privilege",
            Self::Dfa => "dfa",
            Self::Contracts => "contracts",
            Self::Flow => "flow",
            Self::Dcbf => "dcbf",
            Self::Semantic => "semantic",
            Self::Postcondition => "postcondition",
            Self::Approval => "approval",
            Self::Guard => "guard",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stages(u16);

impl Stages {
    pub fn contains(self, stage: Stage) -> bool {
        self.0 & (1 << stage as u8) != 0
    }

    pub fn insert(&mut self, stage: Stage) {
        self.0 |= 1 << stage as u8;
    }

    pub fn iter(self) -> impl Iterator<Item = Stage> {
        Stage::ALL.into_iter().filter(move |stage| self.contains(*stage))
    }
}

impl FromIterator<Stage> for Stages {
    fn from_iter<I: IntoIterator<Item = Stage>>(stages: I) -> Self {
        let mut set = Self::default();
        stages.into_iter().for_each(|stage| set.insert(stage));
        set
    }
}

macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        /// Why a call was refused. The names are stable: programs may match on them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($variant,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|code| code.name() == name)
            }
        }
    };
}

codes! {
    ToolNotAllowed = "TOOL_NOT_ALLOWED",
    ToolForbidden = "TOOL_FORBIDDEN",
    ToolChanged = "TOOL_CHANGED",
    OutOfScope = "OUT_OF_SCOPE",
    CostExceeded = "COST_EXCEEDED",
    StepsExhausted = "STEPS_EXHAUSTED",
    LoopDetected = "LOOP_DETECTED",
    NestedTooDeep = "NESTED_TOO_DEEP",
    TooManyRefusals = "TOO_MANY_REFUSALS",
    OutOfOrder = "OUT_OF_ORDER",
    RunEnded = "RUN_ENDED",
    DeadlinePassed = "DEADLINE_PASSED",
    InvalidArguments = "INVALID_ARGUMENTS",
    PreconditionFailed = "PRECONDITION_FAILED",
    PreconditionError = "PRECONDITION_ERROR",
    Protected = "PROTECTED",
    InvariantFailed = "INVARIANT_FAILED",
    InvariantError = "INVARIANT_ERROR",
    CompositionFailed = "COMPOSITION_FAILED",
    CompositionError = "COMPOSITION_ERROR",
    ApprovalRequired = "APPROVAL_REQUIRED",
    NoProvenance = "NO_PROVENANCE",
    NotRequested = "NOT_REQUESTED",
    OutsideBoundary = "OUTSIDE_BOUNDARY",
    SecretLeaving = "SECRET_LEAVING",
    BarrierReached = "BARRIER_REACHED",
    BarrierError = "BARRIER_ERROR",
    Drift = "DRIFT",
    NearHarm = "NEAR_HARM",
    TooLongToScore = "TOO_LONG_TO_SCORE",
    ScoringError = "SCORING_ERROR",
    ApprovalRejected = "APPROVAL_REJECTED",
    ApprovalExpired = "APPROVAL_EXPIRED",
    ApprovalCancelled = "APPROVAL_CANCELLED",
    ApprovalQueueFull = "APPROVAL_QUEUE_FULL",
    PostconditionFailed = "POSTCONDITION_FAILED",
    PostconditionError = "POSTCONDITION_ERROR",
    NoRun = "NO_RUN",
    StateUnavailable = "STATE_UNAVAILABLE",
    InternalError = "INTERNAL_ERROR",
}
