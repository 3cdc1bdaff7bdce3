//! `AgentState`: a run as Python sees it.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use gate_core::StateError;
use gate_core::state::Phase;
use gate_core::value::Digest;
use gate_runtime::{Monitor, Permit, Run, RunOptions};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyIndexError, PyLookupError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySlice};
use smallvec::SmallVec;

use crate::call::ToolCall;
use crate::write;

/// A live view of one run and its conversation.
#[pyclass(frozen, module = "gate")]
pub struct AgentState {
    pub shared: Arc<Shared>,
    /// A call that is about to succeed, shown at the end of the history.
    finishing: Option<Py<ToolCall>>,
}

pub struct Shared {
    pub monitor: Arc<Monitor>,
    options: RunOptions,
    run: Mutex<Arc<Run>>,
    /// The permits of running calls. Equal calls can stand in for each other.
    permits: Mutex<HashMap<Digest, SmallVec<[Permit; 1]>>>,
}

impl AgentState {
    pub fn open(monitor: &Arc<Monitor>, options: RunOptions) -> PyResult<Self> {
        let run = Mutex::new(start(monitor, options.clone())?);
        let shared = Shared { monitor: monitor.clone(), options, run, permits: Mutex::default() };
        Ok(Self { shared: Arc::new(shared), finishing: None })
    }

    pub fn run(&self) -> Arc<Run> {
        self.shared.run.lock().clone()
    }

    /// The tenant, context and deadline, for a run that starts inside this one.
    pub fn inherited(&self) -> RunOptions {
        let run = self.run();
        RunOptions { request: run.info().request.clone(), deadline: run.deadline(), ..self.shared.options.clone() }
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
}

#[pymethods]
impl AgentState {
    /// The conversation's successful calls, oldest first.
    #[getter]
    fn tool_history(&self, py: Python<'_>) -> PyResult<ToolHistory> {
        let run = self.run();
        let stored = run.history().remembered().map_err(unavailable)?.succeeded as usize;
        Ok(ToolHistory { run, stored, finishing: self.finishing.as_ref().map(|call| call.clone_ref(py)) })
    }

    /// The run's admitted calls.
    #[getter]
    fn step_count(&self) -> PyResult<u64> {
        Ok(self.run().state().map_err(unavailable)?.steps)
    }

    #[getter]
    fn current_phase<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let run = self.run();
        let phase = match run.state().map_err(unavailable)?.phase {
            Phase::Idle if !run.is_unused() => Phase::Planning,
            phase => phase,
        };
        py.import("gate._phase")?.call_method1("Phase", (phase.name(),))
    }

    /// The conversation's admitted calls of a tool: running, failed or done.
    fn count(&self, tool_name: &str) -> PyResult<u64> {
        self.run().history().count(&tool_name.into()).map_err(unavailable)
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
        write::map(py, &self.shared.options.context)
    }

    #[getter]
    pub fn seconds_left(&self) -> Option<f64> {
        self.run().deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()).as_secs_f64())
    }

    fn _finishing(&self, action: Py<ToolCall>) -> Self {
        Self { shared: self.shared.clone(), finishing: Some(action) }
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
            let adopted = start(&self.shared.monitor, options)?;
            *self.shared.run.lock() = adopted;
        }
        Ok(named_by_host || self.run().info().conversation.as_deref() == conversation)
    }

    fn _has_ended(&self) -> bool {
        self.run().has_ended()
    }

    fn _end(&self, phase: &str) -> PyResult<()> {
        let phase = [Phase::Rejected, Phase::Exhausted].into_iter().find(|known| known.name() == phase);
        self.run().end(phase.unwrap_or(Phase::Answering)).map_err(unavailable)
    }

    fn __repr__(&self) -> PyResult<String> {
        let state = self.run().state().map_err(unavailable)?;
        Ok(format!("<AgentState {} after {} steps>", state.phase.name(), state.steps))
    }
}

/// A read-only sequence of calls that loads each only when it is asked for.
#[pyclass(frozen, sequence, module = "gate._native")]
pub struct ToolHistory {
    run: Arc<Run>,
    stored: usize,
    finishing: Option<Py<ToolCall>>,
}

#[pymethods]
impl ToolHistory {
    fn __len__(&self) -> usize {
        self.stored + usize::from(self.finishing.is_some())
    }

    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, length) = (index.py(), self.__len__().cast_signed());
        if let Ok(slice) = index.cast::<PySlice>() {
            let range = slice.indices(length)?;
            let calls = (0..range.slicelength.cast_signed()).map(|n| self.call(py, range.start + n * range.step));
            return calls.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py);
        }
        let index: isize = index.extract()?;
        self.call(py, if index < 0 { index + length } else { index })?.into_bound_py_any(py)
    }

    fn __iter__<'py>(history: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let builtins = history.py().import("builtins")?;
        let indexes = builtins.call_method1("range", (history.get().__len__(),))?;
        builtins.call_method1("map", (history.getattr("__getitem__")?, indexes))
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.all(other.py())?.eq(other)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.all(py)?.to_string())
    }
}

impl ToolHistory {
    fn call(&self, py: Python<'_>, index: isize) -> PyResult<Py<ToolCall>> {
        let out_of_range = || PyIndexError::new_err("tool_history index out of range");
        match usize::try_from(index) {
            Ok(index) if index < self.stored => {
                let past = self.run.history().past_call(index as u64).map_err(unavailable)?;
                Py::new(
                    py,
                    ToolCall::from(past.ok_or_else(|| PyLookupError::new_err("a call is missing from the store"))?),
                )
            }
            Ok(index) if index == self.stored => {
                self.finishing.as_ref().map(|call| call.clone_ref(py)).ok_or_else(out_of_range)
            }
            _ => Err(out_of_range()),
        }
    }

    fn all<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let calls = (0..self.__len__().cast_signed()).map(|index| self.call(py, index));
        PyList::new(py, calls.collect::<PyResult<Vec<_>>>()?)
    }
}

fn start(monitor: &Monitor, options: RunOptions) -> PyResult<Arc<Run>> {
    monitor.run(options).map(Arc::new).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub fn unavailable(error: StateError) -> PyErr {
    PyLookupError::new_err(error.0)
}
