//! Writes runs to a trace file, for `gate replay` and `gate init`.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use gate_core::value::Exact;
use gate_core::{Call, CallId, Map, Outcome, RunInfo, Value};
use parking_lot::Mutex;

pub struct Recorder(Mutex<File>);

impl Recorder {
    /// Appends. The file holds arguments and results as they were, so only its owner can read it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.append(true).create(true).open(path).map(|file| Self(file.into()))
    }
}

/// One run's calls, in the order of their decisions.
pub(crate) struct Recording {
    recorder: std::sync::Arc<Recorder>,
    steps: Mutex<Vec<(CallId, Map)>>,
}

impl Recording {
    pub fn new(recorder: std::sync::Arc<Recorder>) -> Self {
        Self { recorder, steps: Mutex::default() }
    }

    pub fn decided(&self, id: CallId, call: &Call) {
        let step = Map::of([("tool", Value::Text(call.tool().clone())), ("args", Value::Map(call.args().clone()))]);
        self.steps.lock().push((id, step));
    }

    pub fn ended(&self, id: CallId, outcome: Outcome) {
        let (key, value) = match outcome {
            Outcome::Succeeded(result) => ("result", result.clone()),
            Outcome::Failed => ("error", Value::Bool(true)),
            Outcome::Withheld => ("error", "withheld".into()),
        };
        if let Some((_, step)) = self.steps.lock().iter_mut().rfind(|(step, _)| *step == id) {
            *step = step.with(key, value);
        }
    }

    /// A run with no calls is kept only for what its user said in a conversation.
    pub fn write(&self, run: &RunInfo) -> io::Result<()> {
        let steps: Vec<_> = self.steps.lock().drain(..).map(|(_, step)| Value::Map(step)).collect();
        if steps.is_empty() && (run.request.is_none() || run.conversation.is_none()) {
            return Ok(());
        }
        let trace = Map::of([
            ("id", Value::Text(format!("{:016x}", run.id).into())),
            ("request", run.request.clone().map_or(Value::Null, Value::Text)),
            ("tenant_id", Value::Text(run.tenant.clone())),
            ("conversation", run.conversation.clone().map_or(Value::Null, Value::Text)),
            ("context", Value::Map(run.context.clone())),
            ("steps", Value::List(steps.into())),
        ]);
        let line = serde_json::to_string(&Exact(&trace))? + "\n";
        self.recorder.0.lock().write_all(line.as_bytes())
    }
}
