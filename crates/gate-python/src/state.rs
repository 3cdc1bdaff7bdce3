//! `AgentState`: a run as Python sees it.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use gate_core::StateError;
use gate_core::state::Phase;
use gate_core::value::Digest;
use gate_runtime::{Monitor, Permit, Run, RunError, RunOptions};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use smallvec::SmallVec;

use crate::approvals::unavailable;
use crate::call::ToolCall;
use crate::history::ToolHistory;
use crate::write;

/// A live view of one run and its conversation.
#[pyclass(frozen, module = "gate")]
pub struct AgentState {
    pub shared: Arc<Shared>,
    /// A call that is about to succeed, shown at the end of the history.
    finishing: Option<Py<ToolCall>>,
    /// That call is shown as admitted too, for a barrier's next state.
    is_admitting: bool,
}

pub struct Shared {
    pub monitor: Arc<Monitor>,
    /// As the host gave them.
    options: RunOptions,
    run: Mutex<Arc<Run>>,
    /// The permits of running calls. Equal calls can stand in for each other.
    permits: Mutex<HashMap<Digest, SmallVec<[Permit; 1]>>>,
    /// The run waits for an approval, and must outlast its block.
    is_paused: AtomicBool,
}

impl AgentState {
    pub fn new(monitor: &Arc<Monitor>, options: RunOptions, run: Run) -> Self {
        let (run, (permits, is_paused)) = (Mutex::new(Arc::new(run)), Default::default());
        Self {
            shared: Arc::new(Shared { monitor: monitor.clone(), options, run, permits, is_paused }),
            finishing: None,
            is_admitting: false,
        }
    }

    pub fn run(&self) -> Arc<Run> {
        self.shared.run.lock().clone()
    }

    /// The request, tenant, context and deadline, for a run that starts inside this one.
    pub fn inherited(&self) -> RunOptions {
        let run = self.run();
        let info = run.info();
        let is_named = self.shared.options.tenant.is_some() || info.tenant != self.shared.monitor.policy().tenant_id;
        let (request, tenant) = (info.request.clone(), is_named.then(|| info.tenant.clone()));
        RunOptions {
            is_endless: false,
            request,
            tenant,
            conversation: None,
            context: info.context.clone(),
            deadline: run.deadline(),
        }
    }

    pub fn admitting(&self, action: Py<ToolCall>) -> Self {
        Self { is_admitting: true, ..self._finishing(action) }
    }

    fn about_to_be_admitted(&self) -> Option<&Py<ToolCall>> {
        self.finishing.as_ref().filter(|_| self.is_admitting)
    }

    pub fn keep(&self, action: &ToolCall, permit: Permit) {
        self.shared.permits.lock().entry(*action.call.digest()).or_default().push(permit);
    }

    pub fn take(&self, action: &ToolCall) -> Option<Permit> {
        match self.shared.permits.lock().entry(*action.call.digest()) {
            Entry::Occupied(mut several) if several.get().len() > 1 => several.get_mut().pop(),
            Entry::Occupied(last) => last.remove().pop(),
            Entry::Vacant(_) => None,
        }
    }

    /// Lets other threads run while `work` may wait on a database or the model. In memory it is over sooner than that would pay.
    pub fn with_run<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Run) -> T + Send) -> T {
        let run = self.run();
        let monitor = &self.shared.monitor;
        if monitor.is_durable() || monitor.scorer().is_some() { py.detach(|| work(&run)) } else { work(&run) }
    }

    fn read<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Run) -> Result<T, StateError> + Send) -> PyResult<T> {
        self.with_run(py, work).map_err(unavailable)
    }
}

#[pymethods]
impl AgentState {
    /// The conversation's successful calls, oldest first.
    #[getter]
    fn tool_history(&self, py: Python<'_>) -> PyResult<ToolHistory> {
        let stored = self.read(py, |run| run.history()?.remembered())?.succeeded as usize;
        Ok(ToolHistory {
            run: self.run(),
            stored,
            of_admitted: false,
            finishing: self.finishing.as_ref().map(|call| call.clone_ref(py)),
        })
    }

    /// The conversation's running, failed and finished calls, since it has had a Python barrier.
    #[getter]
    fn admitted_calls(&self, py: Python<'_>) -> PyResult<ToolHistory> {
        let stored = self.read(py, |run| run.history()?.remembered())?.admitted as usize;
        let finishing = self.about_to_be_admitted().map(|call| call.clone_ref(py));
        Ok(ToolHistory { run: self.run(), stored, of_admitted: true, finishing })
    }

    /// Counts model tokens against `max_tokens`.
    fn add_tokens(&self, py: Python<'_>, tokens: u64) -> PyResult<()> {
        self.read(py, |run| run.add_tokens(tokens))
    }

    /// The run's admitted calls.
    #[getter]
    fn step_count(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.read(py, Run::state)?.steps + u64::from(self.is_admitting))
    }

    #[getter]
    fn current_phase<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let phase = match self.read(py, Run::state)?.phase {
            Phase::Idle if !self.run().is_unused() => Phase::Planning,
            phase => phase,
        };
        py.import("gate._phase")?.call_method1("Phase", (phase.name(),))
    }

    /// The conversation's admitted calls of a tool: running, failed or done.
    fn count(&self, py: Python<'_>, tool_name: &str) -> PyResult<u64> {
        let is_next = self.about_to_be_admitted().is_some_and(|action| action.get().call.tool() == tool_name);
        Ok(self.read(py, |run| run.history()?.count(&tool_name.into()))? + u64::from(is_next))
    }

    #[getter]
    fn request(&self) -> Option<String> {
        self.run().info().request.as_deref().map(str::to_owned)
    }

    #[getter]
    fn conversation(&self) -> Option<String> {
        self.run().info().conversation.as_deref().map(str::to_owned)
    }

    #[getter]
    fn tenant_id(&self) -> String {
        self.run().info().tenant.to_string()
    }

    #[getter]
    fn context<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        write::map(py, &self.run().info().context)
    }

    #[getter]
    pub fn seconds_left(&self) -> Option<f64> {
        self.run().time_left().map(|left| left.as_secs_f64())
    }

    fn _finishing(&self, action: Py<ToolCall>) -> Self {
        Self { shared: self.shared.clone(), finishing: Some(action), is_admitting: false }
    }

    /// Gives an unused run the conversation and request that it was opened without. Says whether the run can now
    /// serve that conversation.
    fn _adopt(&self, conversation: Option<&str>, request: Option<&str>) -> PyResult<bool> {
        let run = self.run();
        let (info, named_by_host) = (run.info(), self.shared.options.conversation.is_some());
        let fills_gap = |known: &Option<_>, offered: Option<&str>| known.is_none() && offered.is_some();
        if run.is_unused() && (fills_gap(&info.conversation, conversation) || fills_gap(&info.request, request)) {
            let options = RunOptions {
                conversation: info.conversation.clone().or(conversation.map(Into::into)),
                request: info.request.clone().or(request.map(Into::into)),
                ..self.inherited()
            };
            *self.shared.run.lock() = Arc::new(self.shared.monitor.run(options).map_err(cannot_open)?);
        }
        Ok(named_by_host || self.run().info().conversation.as_deref() == conversation)
    }

    /// Becomes the resumed run, if this one is unused or is that run already. Otherwise says no.
    fn _become(&self, py: Python<'_>, resumed: &Self) -> PyResult<bool> {
        let (own, other) = (self.run(), resumed.run());
        let is_same = own.info().id == other.info().id;
        if self.shared.options.tenant.as_ref().is_some_and(|tenant| *tenant != other.info().tenant) {
            resumed.read(py, Run::suspend)?;
            return Err(PyValueError::new_err("the paused run belongs to another tenant"));
        }
        if own.has_ended() || !(is_same || own.is_unused()) {
            return Ok(false);
        }
        self.shared.is_paused.store(false, Ordering::SeqCst);
        if is_same {
            resumed.read(py, Run::suspend)?;
        } else {
            *self.shared.run.lock() = other;
        }
        Ok(true)
    }

    fn _has_ended(&self) -> bool {
        self.run().has_ended()
    }

    fn _pause(&self, py: Python<'_>, parked: &[u8]) -> PyResult<()> {
        self.shared.is_paused.store(true, Ordering::SeqCst);
        self.read(py, |run| run.park(parked))
    }

    fn _hear(&self, py: Python<'_>, messages: Vec<String>, exposed: bool) -> PyResult<()> {
        self.read(py, |run| run.hear(&messages.iter().map(String::as_str).collect::<Vec<_>>(), exposed))
    }

    fn _parked(&self, py: Python<'_>) -> PyResult<Option<Vec<u8>>> {
        self.read(py, |run| run.history()?.parked(run.info().id))
    }

    /// A store that is down must not turn the run's answer, or its own error, into another. The handle closes anyway.
    fn _end(&self, py: Python<'_>, phase: &str) {
        let phase = [Phase::Rejected, Phase::Exhausted].into_iter().find(|known| known.name() == phase);
        let is_paused = self.shared.is_paused.load(Ordering::SeqCst);
        let _ =
            self.with_run(py, |run| if is_paused { run.suspend() } else { run.end(phase.unwrap_or(Phase::Answering)) });
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let state = self.read(py, Run::state)?;
        Ok(format!("<AgentState {} after {} steps>", state.phase.name(), state.steps))
    }
}

pub fn cannot_open(error: RunError) -> PyErr {
    match error {
        RunError::State(error) => unavailable(error),
        other => PyValueError::new_err(other.to_string()),
    }
}
