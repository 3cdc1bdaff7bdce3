//! A conversation's state, as keyed records. A decision reads a few of them, however long the history is.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::call::CallId;
use crate::stages::barriers::Meter;
use crate::stages::flow::{Fact, Labels, Seen};
use crate::value::{Digest, Map, Number, Value};
use crate::verdict::Shown;

pub(crate) const FORGOTTEN: &str = "this conversation was idle so long that its history is gone; start a new one";

/// One conversation's records, as the core reads them.
pub trait View {
    fn get(&self, key: &Key) -> Result<Option<Record>, StateError>;
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StateError(pub String);

/// Records to write together. `None` deletes.
#[derive(Debug, Default)]
pub struct Change(pub Vec<(Key, Option<Record>)>);

impl Change {
    pub fn put(&mut self, key: Key, record: Record) {
        self.0.push((key, Some(record)));
    }

    pub fn delete(&mut self, key: Key) {
        self.0.push((key, None));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Head,
    Run(u64),
    Workflow,
    Tool(SmolStr),
    /// A tool with those of its arguments that some expression looks it up by.
    Match(Digest),
    /// The nth successful call.
    History(u64),
    Holds,
    /// What a suspended run's front end needs to resume it.
    Parked(u64),
    Labels,
    /// The user's messages.
    Said,
    Secrets,
    /// One bucket of what is known about values.
    Facts(u16),
    /// A place in the ring of recent results.
    Seen(u64),
    Meter(Digest),
    /// It belongs to the tenant, not to the conversation.
    TenantMeter(Digest),
    /// The nth admitted call, for the host's barriers.
    Admitted(u64),
    /// A call whose outcome another process may report.
    Ticket(SmolStr),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Head(Head),
    Run(Box<RunState>),
    Workflow(Box<WorkflowState>),
    Tool(ToolState),
    /// The latest result, where an expression reads it.
    Match(Option<Value>),
    History(PastCall),
    Holds(Vec<Hold>),
    Parked(ByteBuf),
    Labels(Labels),
    Said(Arc<[SmolStr]>),
    Secrets(Arc<[SmolStr]>),
    Facts(Arc<[Fact]>),
    Seen(Seen),
    Meter(Meter),
    Ticket(Box<Ticket>),
}

impl Record {
    /// What is left when a store must save memory: names and counters. What goes leaves a mark, so that a rule that
    /// needs it fails and does not take it for absent.
    pub fn shrunk(self) -> Option<Self> {
        match self {
            Self::Match(_) | Self::Said(_) | Self::Seen(_) => None,
            Self::Facts(facts) => {
                Some(Self::Facts(facts.iter().filter(|fact| fact.id.is_written()).cloned().collect()))
            }
            Self::Tool(tool) => Some(Self::Tool(ToolState { last_result: None, shrunk: tool.succeeded > 0, ..tool })),
            Self::History(call) => Some(Self::History(PastCall { args: None, ..call })),
            kept => Some(kept),
        }
    }

    /// Roughly the memory that the record holds.
    pub fn weight(&self) -> usize {
        const OVERHEAD: usize = 200;
        OVERHEAD
            + match self {
                Self::Tool(ToolState { last_result: Some(result), .. }) | Self::Match(Some(result)) => result.size(),
                Self::History(PastCall { args: Some(args), .. }) => args.size(),
                Self::Parked(bytes) => bytes.len(),
                Self::Said(texts) | Self::Secrets(texts) => texts.iter().map(SmolStr::len).sum(),
                Self::Facts(facts) => size_of_val(&**facts),
                Self::Seen(seen) => seen.result.size(),
                _ => 0,
            }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    /// The length of the history.
    pub succeeded: u64,
    /// The store dropped this conversation's earlier records altogether.
    pub forgotten: bool,
    /// How many admitted calls are kept.
    #[serde(default)]
    pub admitted: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunState {
    pub phase: Phase,
    /// Admitted calls, whatever became of them.
    pub steps: u64,
    pub running: u64,
    pub cost: Number,
    pub tokens: u64,
    pub sends: u64,
    pub meters: Vec<(Digest, Meter)>,
    /// Refusals since the last success.
    pub refusals: u64,
    /// The latest distinct calls, oldest first.
    pub recent: Vec<Repeat>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Repeat {
    pub call: u64,
    pub result: u64,
    /// How often the call gave this result since the run last did something new.
    pub times: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// No call has been proposed.
    #[default]
    Idle,
    /// A call is being decided, or the last one was refused.
    Planning,
    /// A tool is running.
    Acting,
    /// Every admitted call has returned.
    Observing,
    /// The run ended normally.
    Answering,
    /// A refusal ended the run.
    Rejected,
    /// The run used up its steps or its time.
    Exhausted,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "IDLE",
            Self::Planning => "PLANNING",
            Self::Acting => "ACTING",
            Self::Observing => "OBSERVING",
            Self::Answering => "ANSWERING",
            Self::Rejected => "REJECTED",
            Self::Exhausted => "EXHAUSTED",
        }
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Answering | Self::Rejected | Self::Exhausted)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkflowState {
    /// Where the conversation stood before the claims: more than one state only after an unknown outcome.
    pub settled: SmallVec<[SmolStr; 1]>,
    /// Transitions in the order of admission, from the oldest that is still running.
    pub claims: VecDeque<Claim>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub call: CallId,
    pub tool: SmolStr,
    pub succeeded: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolState {
    pub admitted: u64,
    pub succeeded: u64,
    /// Kept only where an expression reads it.
    pub last_result: Option<Value>,
    /// Some of this tool's `Match` records were dropped.
    pub shrunk: bool,
    /// For each index, its fingerprint and how many calls came before a policy asked for it.
    pub indexed: SmallVec<[(u64, u64); 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub id: CallId,
    /// Of the call as it was proposed.
    pub digest: Digest,
    pub tool: SmolStr,
    /// Empty once it is settled.
    pub args: Map,
    pub state: TicketState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TicketState {
    /// It escalated, and the host is asking its own user. It reserves nothing.
    Asked(Vec<Shown>),
    Admitted {
        row_limit: Option<u64>,
    },
    Settled {
        /// `None` for a failure.
        result: Option<Digest>,
        withheld: Option<Shown>,
        notice: Option<String>,
    },
}

/// A call that a person was asked about. It reserves nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub request: SmolStr,
    pub call: Digest,
    /// Tells equal calls apart, where the front end can.
    pub slot: SmolStr,
    pub run: u64,
    /// The run was told that the call is rejected, and may not ask again.
    pub rejected: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastCall {
    pub tool: SmolStr,
    /// `None` once the conversation has been shrunk.
    pub args: Option<Map>,
}

macro_rules! read {
    ($view:expr, $key:expr, $variant:ident) => {
        match $view.get(&$key)? {
            Some(Record::$variant(record)) => Some(record),
            None => None,
            Some(_) => return Err(StateError("a stored record is of the wrong kind".into())),
        }
    };
}
pub(crate) use read;

/// Typed reads. A record that was never written has its default.
impl dyn View + '_ {
    pub fn head(&self) -> Result<Head, StateError> {
        Ok(read!(self, Key::Head, Head).unwrap_or_default())
    }

    pub fn run(&self, id: u64) -> Result<Box<RunState>, StateError> {
        Ok(read!(self, Key::Run(id), Run).unwrap_or_default())
    }

    pub fn workflow(&self) -> Result<Option<Box<WorkflowState>>, StateError> {
        Ok(read!(self, Key::Workflow, Workflow))
    }

    pub fn tool(&self, name: &SmolStr) -> Result<ToolState, StateError> {
        Ok(read!(self, Key::Tool(name.clone()), Tool).unwrap_or_default())
    }

    pub fn matching(&self, digest: Digest) -> Result<Option<Option<Value>>, StateError> {
        Ok(read!(self, Key::Match(digest), Match))
    }

    pub fn past_call(&self, index: u64) -> Result<Option<PastCall>, StateError> {
        Ok(read!(self, Key::History(index), History))
    }

    pub fn admitted_call(&self, index: u64) -> Result<Option<PastCall>, StateError> {
        Ok(read!(self, Key::Admitted(index), History))
    }

    pub fn meter(&self, key: Key) -> Result<Meter, StateError> {
        Ok(read!(self, key, Meter).unwrap_or_default())
    }

    pub fn ticket(&self, key: &Key) -> Result<Option<Ticket>, StateError> {
        Ok(read!(self, *key, Ticket).map(|ticket| *ticket))
    }

    pub fn holds(&self) -> Result<Vec<Hold>, StateError> {
        Ok(read!(self, Key::Holds, Holds).unwrap_or_default())
    }

    pub fn parked(&self, run: u64) -> Result<Option<Vec<u8>>, StateError> {
        Ok(read!(self, Key::Parked(run), Parked).map(ByteBuf::into_vec))
    }

    /// The head, unless an answer from the history could be too low.
    pub fn remembered(&self) -> Result<Head, StateError> {
        Some(self.head()?).filter(|head| !head.forgotten).ok_or_else(|| StateError(FORGOTTEN.into()))
    }

    /// How many calls of the tool were admitted in the conversation.
    pub fn count(&self, tool: &SmolStr) -> Result<u64, StateError> {
        self.remembered()?;
        Ok(self.tool(tool)?.admitted)
    }
}
