//! Trace files: JSON Lines, one run a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use gate_core::text::printable;
use gate_core::value::Exact;
use gate_core::{Call, Decision, Map, Policy, Value};
use gate_runtime::RunOptions;
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use crate::Failure;

const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
#[serde(expecting = "a trace: an object with `steps`")]
pub struct Trace {
    #[serde(default)]
    pub id: Value,
    pub request: Option<SmolStr>,
    #[serde(default, deserialize_with = "id")]
    pub conversation: Option<SmolStr>,
    #[serde(default, deserialize_with = "id")]
    pub tenant_id: Option<SmolStr>,
    context: Option<Exact<Map>>,
    pub steps: Vec<Step>,
}

impl Trace {
    /// A recording that names no tenant is the policy's own, even where a live run would have to name one.
    pub fn options(&self, policy: &Policy) -> RunOptions {
        RunOptions {
            request: self.request.clone(),
            conversation: self.conversation.clone(),
            tenant: Some(self.tenant_id.as_ref().unwrap_or(&policy.tenant_id).clone()),
            context: self.context.as_ref().map(|context| context.0.clone()).unwrap_or_default(),
            ..RunOptions::default()
        }
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a step: an object with `tool`")]
pub struct Step {
    pub tool: SmolStr,
    args: Option<Exact<Value>>,
    /// `None` where none was recorded, which differs from a recorded null.
    #[serde(default, deserialize_with = "present")]
    pub result: Option<Value>,
    #[serde(default)]
    error: Value,
    pub expect: Option<Decision>,
}

impl Step {
    pub fn call(&self) -> Call {
        match &self.args {
            None => Call::new(&self.tool, Map::default()),
            Some(Exact(args)) => Call::from_value(&self.tool, args),
        }
    }

    pub fn failed(&self) -> bool {
        !matches!(self.error, Value::Null | Value::Bool(false)) && self.error.as_str() != Some("")
    }
}

fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SmolStr>, D::Error> {
    match Exact::deserialize(deserializer)?.0 {
        Value::Null => Ok(None),
        Value::Text(text) => Ok(Some(text)),
        Value::Number(number) => Ok(Some(number.to_string().into())),
        other => Err(serde::de::Error::custom(format_args!("an id is text or a number, not {}", other.kind()))),
    }
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Exact::deserialize(deserializer).map(|Exact(value)| Some(value))
}

/// Reads one trace at a time, so that a file of any length takes little memory.
pub struct Traces {
    name: String,
    reader: Box<dyn BufRead>,
    pub line: usize,
}

impl Traces {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let name = printable(&path.to_string_lossy());
        let reader: Box<dyn BufRead> = match name.as_str() {
            "-" => Box::new(io::stdin().lock()),
            _ => {
                Box::new(BufReader::new(File::open(path).map_err(|error| Failure::Input(format!("{name}: {error}")))?))
            }
        };
        Ok(Self { name, reader, line: 0 })
    }

    pub fn read(&mut self) -> Result<Option<Trace>, Failure> {
        loop {
            self.line += 1;
            let mut text = String::new();
            match self.reader.by_ref().take(MAX_LINE_BYTES).read_line(&mut text).map_err(|error| self.failure(error))? {
                0 => return Ok(None),
                read if read as u64 == MAX_LINE_BYTES => {
                    return Err(self.failure(format_args!("the line is over {} MiB", MAX_LINE_BYTES >> 20)));
                }
                _ => {}
            }
            let text = text.trim_start_matches('\u{feff}').trim_end();
            if !text.is_empty() {
                return serde_json::from_str(text).map(Some).map_err(|error| {
                    let cause = error.to_string().replace(" at line 1 column ", " at column ");
                    self.failure(format_args!("{cause} (each line must hold one whole run, as a JSON object)"))
                });
            }
        }
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::Input(format!("{}:{}: {}", self.name, self.line, printable(&cause.to_string())))
    }
}
