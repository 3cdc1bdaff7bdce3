//! Writes runs to a trace file, for `gate replay` and `gate init`.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use gate_core::{Call, CallId, Outcome, RunInfo};
use parking_lot::Mutex;
use serde_json::{Value, json};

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
    steps: Mutex<Vec<(CallId, Value)>>,
}

impl Recording {
    pub fn new(recorder: std::sync::Arc<Recorder>) -> Self {
        Self { recorder, steps: Mutex::default() }
    }

    pub fn decided(&self, id: CallId, call: &Call) {
        self.steps.lock().push((id, json!({"tool": call.tool(), "args": call.args()})));
    }

    pub fn ended(&self, id: CallId, outcome: Outcome) {
        let (key, value) = match outcome {
            Outcome::Succeeded(result) => ("result", json!(result)),
            Outcome::Failed => ("error", json!(true)),
            Outcome::Withheld => ("error", json!("withheld")),
        };
        let mut steps = self.steps.lock();
        if let Some((_, Value::Object(step))) = steps.iter_mut().rfind(|(step, _)| *step == id) {
            step.insert(key.into(), value);
        }
    }

    /// A run with no calls is kept only for what its user said in a conversation.
    pub fn write(&self, run: &RunInfo) -> io::Result<()> {
        let steps: Vec<_> = self.steps.lock().drain(..).map(|(_, step)| step).collect();
        if steps.is_empty() && (run.request.is_none() || run.conversation.is_none()) {
            return Ok(());
        }
        let RunInfo { id, tenant, conversation, request, context } = run;
        let id = format!("{id:016x}");
        let line = json!({"id": id, "request": request, "tenant_id": tenant, "conversation": conversation, "context": context, "steps": steps});
        self.recorder.0.lock().write_all(format!("{line}\n").as_bytes())
    }
}
