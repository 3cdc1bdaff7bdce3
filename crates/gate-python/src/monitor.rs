//! The native half of `GateMonitor`. The two hot calls never pass through Python code.

use std::net::IpAddr;
use std::sync::Arc;

use gate_core::policy::Mode;
use gate_core::text::printable;
use gate_core::{Code, Decision, Finding, HostCheck, Stage, StateError, Value};
use gate_runtime::store::Database;
use gate_runtime::{Proposal, Returned, RunOptions};
use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::approvals::{Queue, StoreError, unavailable};
use crate::call::ToolCall;
use crate::policy::{Builtin, Policy};
use crate::read::{self, Reader};
use crate::state::{AgentState, cannot_open};
use crate::verdict::ValidationResult;

/// Above this, parsing takes long enough to be worth letting other threads run.
const LARGE_ARGS_BYTES: usize = 16 << 10;

#[pyclass(frozen, subclass, module = "gate._native")]
pub struct Monitor {
    engine: Arc<gate_runtime::Monitor>,
    #[pyo3(get)]
    contract_registry: Py<PyAny>,
    /// The registry's own tables, read here so that a tool with no Python contract costs no Python call.
    contracts: Py<PyDict>,
    composed: Py<PyList>,
    /// Each one's name, function and kappa.
    #[pyo3(get, name = "_barriers")]
    barriers: Py<PyList>,
}

#[pymethods]
impl Monitor {
    #[new]
    fn new(py: Python<'_>, policy: &Policy, registry: Bound<'_, PyAny>, queue: Option<&Queue>) -> PyResult<Self> {
        let (policy, queue) = (policy.compiled.clone(), queue.map(|queue| queue.0.clone()));
        let open = || match (queue, &policy.store) {
            (None, _) => gate_runtime::Monitor::open(policy),
            (Some(queue), Some(store)) if !Database::open(store, true)?.is_same_as(&queue.database) => {
                Err(StateError("the approval queue is already in use with another store than the policy's".into()))
            }
            (Some(queue), _) => gate_runtime::Monitor::with_queue(policy, queue),
        };
        Ok(Self {
            engine: Arc::new(py.detach(open).map_err(unavailable)?),
            contracts: registry.getattr("_contracts")?.extract()?,
            composed: registry.getattr("_composed")?.extract()?,
            barriers: PyList::empty(py).unbind(),
            contract_registry: registry.unbind(),
        })
    }

    /// Decides a call and, if it is allowed, charges it to the run's budgets. It never waits for a person.
    #[pyo3(signature = (action, state, depth = 0, slot = "", awaited = None))]
    fn validate_action(
        &self,
        action: &Bound<'_, ToolCall>,
        state: &Bound<'_, AgentState>,
        depth: u64,
        slot: &str,
        awaited: Option<&str>,
    ) -> PyResult<ValidationResult> {
        let (py, call, own) = (action.py(), action.get(), self.own(state.get())?);
        let is_large = call.call.args().size() > LARGE_ARGS_BYTES;
        let inspected =
            if is_large { py.detach(|| own.run().inspect(&call.call)) } else { own.run().inspect(&call.call) };
        let dispatched = inspected.rewritten().map_or_else(|| Ok(action.clone()), |new| call.rewritten_as(py, new))?;

        let watched = !self.composed.bind(py).is_empty() || self.has_contract(py, call.call.tool())?;
        let inputs = watched.then(|| (&dispatched, state).into_pyobject(py)).transpose()?.map(Bound::unbind);
        let states = (!self.barriers.bind(py).is_empty())
            .then(|| (state, own.admitting(dispatched.clone().unbind())).into_pyobject(py));
        let (states, mut interrupt) = (states.transpose()?.map(Bound::unbind), None);
        let mut check_barriers = || {
            Python::attach(|py| {
                let states = states.as_ref()?.bind(py);
                let found = self
                    .barriers
                    .bind(py)
                    .iter()
                    .find_map(|barrier| crate::barriers::check(&barrier, states).transpose());
                found.transpose().unwrap_or_else(|error| {
                    interrupt = Some(error);
                    Some(Finding::new(Stage::Dcbf, Code::InternalError, "the Python barriers could not be run"))
                })
            })
        };
        let decided = own.with_run(py, |run| {
            self.with_host(inputs.as_ref(), Stage::Contracts, |host| {
                let (host, resolver) = (host.map(|host| host as _), &mut resolve);
                run.decide_with(
                    &inspected,
                    Proposal {
                        depth,
                        slot,
                        awaited,
                        host,
                        barriers: states.is_some().then_some(&mut check_barriers as _),
                        resolver: Some(resolver),
                        ..Proposal::default()
                    },
                )
            })
        })?;
        interrupt.map_or(Ok(()), Err)?;
        let is_held = decided.verdict.decision() == Decision::Escalate && decided.verdict.request.is_some();
        let held = is_held.then(|| (action, state, depth, slot).into_pyobject(py)).transpose()?.map(Bound::unbind);
        if let Some(permit) = decided.permit {
            own.keep(call, permit);
        }
        report(
            ValidationResult { id: Some(decided.id), held, ..ValidationResult::new(decided.verdict, &dispatched) },
            py,
        )
    }

    /// Checks a tool's result and records the call's outcome. Unless this allows it, the result must go no further.
    fn validate_result(
        &self,
        action: &Bound<'_, ToolCall>,
        result: &Bound<'_, PyAny>,
        state: &Bound<'_, AgentState>,
    ) -> PyResult<ValidationResult> {
        let (py, call, own) = (action.py(), action.get(), self.own(state.get())?);
        let value = read::result(result);
        let watched = self.has_contract(py, call.call.tool())?;
        let inputs = watched.then(|| (action, result, state).into_pyobject(py)).transpose()?.map(Bound::unbind);
        let verdict = own.with_run(py, |run| {
            self.with_host(inputs.as_ref(), Stage::Postcondition, |host| match own.take(call) {
                Some(permit) => run.report(permit, Returned::Value(&value), host),
                None => run.check_only(&call.call, Returned::Value(&value), host),
            })
        })?;
        report(ValidationResult::new(verdict, action), py)
    }

    /// Records that an allowed call raised an error. It stays charged, and does not count as called.
    fn report_failure(&self, py: Python<'_>, action: &ToolCall, state: &AgentState) -> PyResult<()> {
        self.own(state)?
            .take(action)
            .map_or(Ok(()), |permit| state.with_run(py, |run| run.fail(permit)).map_err(unavailable))
    }

    /// Appends each run that opens from now on to a trace file, with its arguments and results unmasked. `None` stops.
    fn record_traces(&self, path: Option<std::path::PathBuf>) -> PyResult<()> {
        Ok(self.engine.record_to(path.as_deref())?)
    }

    fn _queue(&self) -> Option<Queue> {
        self.engine.queue().cloned().map(Queue)
    }

    fn _resume(&self, py: Python<'_>, request_id: &str) -> PyResult<AgentState> {
        let gone = || StoreError::new_err("the paused run is not in the store any more; send a new message to go on");
        let run = py.detach(|| self.engine.resume(request_id)).map_err(cannot_open)?.ok_or_else(gone)?;
        Ok(AgentState::new(&self.engine, RunOptions::default(), run))
    }

    fn _abandon(&self, py: Python<'_>, request_id: &str) -> PyResult<()> {
        py.detach(|| self.engine.abandon(request_id)).map_err(cannot_open)
    }

    fn _open(
        &self,
        request: Option<&str>,
        conversation: Option<&str>,
        tenant_id: Option<&str>,
        context: Option<&Bound<'_, PyAny>>,
        parent: Option<&AgentState>,
    ) -> PyResult<AgentState> {
        let inherited = parent.map(AgentState::inherited).unwrap_or_default();
        let context = match context.map(|context| Reader::new().read(context)) {
            None => inherited.context,
            Some(Ok(Value::Map(context))) => context,
            Some(Ok(other)) => return Err(PyTypeError::new_err(format!("context is {}, not a map", other.kind()))),
            Some(Err(error)) => return Err(PyValueError::new_err(error.describe("context").to_string())),
        };
        let options = RunOptions {
            request: request.map(Into::into).or(inherited.request),
            conversation: conversation.map(Into::into),
            tenant: tenant_id.map(Into::into).or(inherited.tenant),
            context,
            deadline: inherited.deadline,
            is_endless: false,
        };
        Ok(AgentState::new(&self.engine, options.clone(), self.engine.run(options).map_err(cannot_open)?))
    }

    /// The verdict on a guarded tool that is called outside any run.
    fn _refuse_unscoped(&self, action: Bound<'_, ToolCall>) -> PyResult<ValidationResult> {
        let reason = "it is guarded and no run is open; call it inside `with monitor.run():`, or `with gate.unguarded():` \
            in tests and notebooks. A thread that you start keeps the run through `contextvars.copy_context().run`";
        let call = &action.get().call;
        let verdict = action.py().detach(|| self.engine.refuse_outside_run(call, reason));
        report(ValidationResult::new(verdict, &action), action.py())
    }

    fn _register(&self, tool_name: &str, contract: Option<&Builtin>) {
        self.engine.register(tool_name, contract.map(|contract| contract.0.clone()));
    }

    fn _may_block(&self, tool_name: &str) -> bool {
        self.engine.may_block(tool_name)
    }

    fn _may_withhold(&self, py: Python<'_>, tool_name: &str) -> PyResult<bool> {
        let policy = self.engine.policy();
        let registry = self.contract_registry.bind(py);
        let in_python = || registry.call_method1(intern!(py, "_checks_result"), (tool_name,))?.is_truthy();
        Ok(policy.mode == Mode::Enforce
            && policy.stages.contains(Stage::Contracts)
            && (policy.rules(tool_name).checks_result() || (self.has_contract(py, tool_name)? && in_python()?)))
    }

    /// How long to wait for the run before giving up on it.
    fn _time_limit(&self, state: &AgentState) -> Option<f64> {
        state.seconds_left().filter(|_| self.engine.policy().mode == Mode::Enforce)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.contract_registry)?;
        visit.call(&self.contracts)?;
        visit.call(&self.barriers)?;
        visit.call(&self.composed)
    }
}

impl Monitor {
    fn own<'a>(&self, state: &'a AgentState) -> PyResult<&'a AgentState> {
        let is_own = Arc::ptr_eq(&self.engine, &state.shared.monitor);
        is_own.then_some(state).ok_or_else(|| PyValueError::new_err("this state is from another monitor's run"))
    }

    /// Runs `decide` with Python's contracts as its host check, if there are inputs for them. `KeyboardInterrupt` and
    /// its like refuse the call first, and are raised afterwards.
    fn with_host<T>(
        &self,
        inputs: Option<&Py<PyTuple>>,
        stage: Stage,
        decide: impl FnOnce(Option<HostCheck>) -> T,
    ) -> PyResult<T> {
        let Some(inputs) = inputs else { return Ok(decide(None)) };
        let method = if stage == Stage::Contracts { "_check_call" } else { "_check_result" };
        let mut interrupt = None;
        let output = decide(Some(&mut || {
            Python::attach(|py| {
                let violation = self.contract_registry.bind(py).call_method1(method, inputs.bind(py));
                violation.and_then(|violation| finding(&violation, stage)).unwrap_or_else(|error| {
                    interrupt = (!error.is_instance_of::<PyException>(py)).then_some(error);
                    Some(Finding::new(stage, Code::InternalError, "the Python contracts could not be run"))
                })
            })
        }));
        interrupt.map_or(Ok(output), Err)
    }

    fn has_contract(&self, py: Python<'_>, tool: &str) -> PyResult<bool> {
        let contracts = self.contracts.bind(py);
        Ok(!contracts.is_empty() && contracts.contains(tool)?)
    }
}

fn finding(violation: &Bound<'_, PyAny>, stage: Stage) -> PyResult<Option<Finding>> {
    if violation.is_none() {
        return Ok(None);
    }
    let text = |name: &str| Ok::<_, PyErr>(printable(&violation.getattr(name)?.str()?.to_string_lossy()));
    let code = Code::from_name(&text("violation_type")?).unwrap_or(Code::InternalError);
    let finding = Finding::new(stage, code, text("message")?).by_rule(text("check_name")?);
    Ok(Some(Finding { contract: Some(text("contract_name")?.into()), ..finding }))
}

/// What observe mode lets through goes to the `gate` logger.
fn report(result: ValidationResult, py: Python<'_>) -> PyResult<ValidationResult> {
    if result.verdict.observed {
        let logger = py.import("logging")?.call_method1("getLogger", ("gate",))?;
        let message = result.verdict.message(result.action.get().call.tool());
        logger.call_method1("warning", ("Observed, not enforced: %s", message))?;
    }
    Ok(result)
}

/// Python's own resolver, which is the one that the tool's client will use.
fn resolve(name: &str) -> Result<Vec<IpAddr>, String> {
    let look_up = |py: Python<'_>| -> PyResult<Vec<IpAddr>> {
        let found = py.import("socket")?.call_method1("getaddrinfo", (name, py.None()))?;
        found.try_iter()?.map(|entry| Ok(entry?.get_item(4)?.get_item(0)?.extract::<String>()?.parse()?)).collect()
    };
    Python::attach(|py| look_up(py).map_err(|error| printable(&error.value(py).to_string())))
}
