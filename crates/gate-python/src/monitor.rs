//! The native half of `GateMonitor`. The two hot calls never pass through Python code.

use std::net::IpAddr;
use std::sync::Arc;

use gate_core::policy::Mode;
use gate_core::text::printable;
use gate_core::{Code, Finding, HostCheck, Stage, Value, Verdict};
use gate_runtime::{Proposal, RunOptions};
use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::call::ToolCall;
use crate::policy::{Builtin, Policy};
use crate::read::{self, Reader};
use crate::state::{AgentState, unavailable};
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
}

#[pymethods]
impl Monitor {
    #[new]
    fn new(policy: &Policy, registry: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            engine: Arc::new(gate_runtime::Monitor::new(policy.compiled.clone())),
            contracts: registry.getattr("_contracts")?.extract()?,
            composed: registry.getattr("_composed")?.extract()?,
            contract_registry: registry.unbind(),
        })
    }

    /// Decides a call and, if it is allowed, charges it to the run's budgets. It never waits.
    #[pyo3(signature = (action, state, depth = 0))]
    fn validate_action(
        &self,
        action: &Bound<'_, ToolCall>,
        state: &Bound<'_, AgentState>,
        depth: u64,
    ) -> PyResult<ValidationResult> {
        let (py, call) = (action.py(), action.get());
        let run = self.own(state.get())?.run();
        let is_large = call.call.args().size() > LARGE_ARGS_BYTES;
        let inspected = if is_large { py.detach(|| run.inspect(&call.call)) } else { run.inspect(&call.call) };
        let action = &inspected.rewritten().map_or_else(|| Ok(action.clone()), |new| call.rewritten_as(py, new))?;

        let watched = !self.composed.bind(py).is_empty() || self.has_contract(py, call.call.tool())?;
        let ask = || self.contract_registry.bind(py).call_method1(intern!(py, "_check_call"), (action, state));
        let decided = with_host(watched.then_some(ask), Stage::Contracts, |host| {
            let (host, resolver) = (host.map(|host| host as _), &mut |name: &str| resolve(py, name));
            run.decide_with(&inspected, Proposal { depth, host, resolver: Some(resolver), ..Proposal::default() })
        })?;
        if let Some(permit) = decided.permit {
            state.get().keep(call, permit);
        }
        report(ValidationResult { id: Some(decided.id), ..ValidationResult::new(decided.verdict, action) }, py)
    }

    /// Checks a tool's result and records the call's outcome. Unless this allows it, the result must go no further.
    fn validate_result(
        &self,
        action: &Bound<'_, ToolCall>,
        result: &Bound<'_, PyAny>,
        state: &Bound<'_, AgentState>,
    ) -> PyResult<ValidationResult> {
        let (py, call) = (action.py(), action.get());
        let run = self.own(state.get())?.run();
        let value = read::result(result);
        let watched = self.has_contract(py, call.call.tool())?;
        let ask =
            || self.contract_registry.bind(py).call_method1(intern!(py, "_check_result"), (action, result, state));
        let verdict = with_host(watched.then_some(ask), Stage::Postcondition, |host| match state.get().take(call) {
            Some(permit) => run.deliver_with(permit, &value, host),
            None => run.check_only(&call.call, &value, host),
        })?;
        report(ValidationResult { post_execution: true, ..ValidationResult::new(verdict, action) }, py)
    }

    /// Records that an allowed call raised an error. It stays charged, and does not count as called.
    fn report_failure(&self, action: &ToolCall, state: &AgentState) -> PyResult<()> {
        self.own(state)?.take(action).map_or(Ok(()), |permit| state.run().fail(permit).map_err(unavailable))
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
            conversation: inherited.conversation.or(conversation.map(Into::into)),
            tenant: tenant_id.map(Into::into).or(inherited.tenant),
            context,
            deadline: inherited.deadline,
        };
        AgentState::open(&self.engine, options)
    }

    /// The verdict on a guarded tool that is called outside any run.
    fn _refuse_unscoped(&self, action: Bound<'_, ToolCall>) -> PyResult<ValidationResult> {
        let reason = "it is guarded and no run is open; call it inside `with monitor.run():`, or `with gate.unguarded():` \
            in tests and notebooks. A thread that you start keeps the run through `contextvars.copy_context().run`";
        let verdict = Verdict::refusal(Finding::new(Stage::Guard, Code::NoRun, reason));
        let verdict = Verdict { observed: self.engine.policy().mode == Mode::Observe, ends_run: true, ..verdict };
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
        visit.call(&self.composed)
    }
}

impl Monitor {
    fn own<'a>(&self, state: &'a AgentState) -> PyResult<&'a AgentState> {
        let is_own = Arc::ptr_eq(&self.engine, &state.shared.monitor);
        is_own.then_some(state).ok_or_else(|| PyValueError::new_err("this state is from another monitor's run"))
    }

    fn has_contract(&self, py: Python<'_>, tool: &str) -> PyResult<bool> {
        let contracts = self.contracts.bind(py);
        Ok(!contracts.is_empty() && contracts.contains(tool)?)
    }
}

/// Runs `decide` with Python's contracts as its host check. `KeyboardInterrupt` and its like refuse the call first,
/// and are raised afterwards.
fn with_host<'py, T>(
    ask: Option<impl Fn() -> PyResult<Bound<'py, PyAny>>>,
    stage: Stage,
    decide: impl FnOnce(Option<HostCheck>) -> T,
) -> PyResult<T> {
    let Some(ask) = ask else { return Ok(decide(None)) };
    let mut interrupt = None;
    let output = decide(Some(&mut || {
        ask().and_then(|violation| finding(&violation, stage)).unwrap_or_else(|error| {
            interrupt = Python::attach(|py| (!error.is_instance_of::<PyException>(py)).then_some(error));
            Some(Finding::new(stage, Code::InternalError, "the Python contracts could not be run"))
        })
    }));
    interrupt.map_or(Ok(output), Err)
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
fn resolve(py: Python<'_>, name: &str) -> Result<Vec<IpAddr>, String> {
    let look_up = || -> PyResult<Vec<IpAddr>> {
        let found = py.import("socket")?.call_method1("getaddrinfo", (name, py.None()))?;
        found.try_iter()?.map(|entry| Ok(entry?.get_item(4)?.get_item(0)?.extract::<String>()?.parse()?)).collect()
    };
    look_up().map_err(|error| printable(&error.value(py).to_string()))
}
