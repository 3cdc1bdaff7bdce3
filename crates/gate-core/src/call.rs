//! A proposed tool call, and how it ended.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::value::{Digest, MAX_ARGS_BYTES, Map, Value};
use crate::verdict::Code;

const MAX_NAME_BYTES: usize = 512;

/// Immutable, so what was checked is what gets dispatched.
#[derive(Clone, Debug)]
pub struct Call {
    tool: SmolStr,
    args: Map,
    digest: Digest,
    defect: Option<(Code, SmolStr)>,
}

impl Call {
    pub fn new(tool: &str, args: Map) -> Self {
        if tool.len() > MAX_NAME_BYTES {
            let start = tool.get(..tool.floor_char_boundary(MAX_NAME_BYTES)).unwrap_or_default();
            return Self::unreadable(start, format_args!("the tool's name is over {MAX_NAME_BYTES} bytes"));
        }
        if args.size() > MAX_ARGS_BYTES {
            return Self::unreadable(tool, format_args!("the arguments are over {} MiB", MAX_ARGS_BYTES >> 20));
        }
        let digest = Digest::of_call(tool, args.iter().map(|(key, value)| (key.as_str(), value)));
        Self { tool: tool.into(), args, digest, defect: None }
    }

    /// Arguments that are not a map are never read as empty.
    pub fn from_value(tool: &str, args: &Value) -> Self {
        match args {
            Value::Map(args) => Self::new(tool, args.clone()),
            other => Self::unreadable(tool, format_args!("the arguments are {}, not a map of names", other.kind())),
        }
    }

    /// A call whose arguments a front end could not read. It is decided like any other, and refused.
    pub fn unreadable(tool: &str, cause: impl fmt::Display) -> Self {
        Self::new(tool, Map::default()).with_defect(Code::InvalidArguments, cause)
    }

    /// For what only a front end can know, such as that the arguments do not fit the tool's schema.
    pub fn with_defect(self, code: Code, cause: impl fmt::Display) -> Self {
        Self { defect: Some((code, cause.to_string().into())), ..self }
    }

    pub fn tool(&self) -> &SmolStr {
        &self.tool
    }

    pub fn args(&self) -> &Map {
        &self.args
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    pub fn defect(&self) -> Option<(Code, &str)> {
        self.defect.as_ref().map(|(code, cause)| (*code, cause.as_str()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId(pub u64);

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// How an admitted call ended. Until one is recorded the outcome is unknown, and the call stays charged.
#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    /// The result was delivered. Only such a call counts as "called".
    Succeeded(&'a Value),
    Failed,
    Withheld,
}
