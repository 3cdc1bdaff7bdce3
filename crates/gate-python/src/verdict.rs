//! `ValidationResult`. Its fields are built only when they are asked for.

use gate_core::{CallId, Decision, Stages, Verdict};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use crate::call::ToolCall;

/// The verdict on a call or on its result. It is true only if that is allowed.
#[pyclass(frozen, module = "gate")]
pub struct ValidationResult {
    pub verdict: Verdict,
    pub action: Py<ToolCall>,
    pub id: Option<CallId>,
    /// While the call waits for a person: the arguments with which to decide it again.
    #[pyo3(get, name = "_held")]
    pub held: Option<Py<PyTuple>>,
}

impl ValidationResult {
    pub fn new(verdict: Verdict, action: &Bound<'_, ToolCall>) -> Self {
        Self { verdict, action: action.clone().unbind(), id: None, held: None }
    }
}

#[pymethods]
impl ValidationResult {
    #[getter]
    fn is_allowed(&self) -> bool {
        self.verdict.is_allowed()
    }

    #[getter]
    fn escalated(&self) -> bool {
        self.verdict.decision() == Decision::Escalate
    }

    #[getter]
    fn decision(&self) -> &'static str {
        self.verdict.decision().name()
    }

    /// Whether this would have been refused, had the mode not been `observe`.
    #[getter]
    fn observed(&self) -> bool {
        self.verdict.observed
    }

    #[getter]
    fn ends_run(&self) -> bool {
        self.verdict.ends_run
    }

    #[getter]
    fn post_execution(&self) -> bool {
        self.verdict.on_result
    }

    /// The approval request that the call waits on, or that decided it.
    #[getter]
    fn request_id(&self) -> Option<&str> {
        self.verdict.request.as_deref()
    }

    #[getter]
    fn reason(&self) -> String {
        self.verdict.reason()
    }

    /// The whole refusal in one line, safe to show to the model.
    #[getter]
    fn message(&self) -> String {
        self.verdict.message(self.tool_name())
    }

    /// On a call, how it was rewritten; on a result, what the model must be told with it.
    #[getter]
    fn notice(&self) -> Option<&str> {
        self.verdict.notice.as_deref()
    }

    #[getter]
    fn code(&self) -> Option<&'static str> {
        self.verdict.findings.first().map(|finding| finding.code.name())
    }

    #[getter]
    fn checks_passed(&self) -> Vec<&'static str> {
        names(self.verdict.passed)
    }

    #[getter]
    fn checks_failed(&self) -> Vec<&'static str> {
        names(self.verdict.failed())
    }

    #[getter]
    fn details<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let details = PyDict::new(py);
        if let Some(id) = self.id {
            details.set_item("call_id", id.to_string())?;
        }
        if let Some(request) = self.request_id() {
            details.set_item("request_id", request)?;
        }
        if let Some(notice) = self.notice() {
            details.set_item("notice", notice)?;
        }
        if let Some(score) = self.verdict.score {
            details.set_item("semantic", score.named().into_py_dict(py)?)?;
        }
        let Some(first) = self.verdict.findings.first() else { return Ok(details) };
        details.set_item("stage", first.stage.name())?;
        details.set_item("code", first.code.name())?;
        details.set_item("violation_type", first.code.name())?;
        details.set_item("rule", first.rule.as_deref())?;
        details.set_item("contract", first.contract.as_deref())?;
        details
            .set_item("rules", self.verdict.findings.iter().filter_map(|f| f.rule.as_deref()).collect::<Vec<_>>())?;
        if self.verdict.observed {
            details.set_item("if_enforced", self.verdict.if_enforced().name())?;
        }
        Ok(details)
    }

    #[getter]
    fn tool_name(&self) -> &str {
        self.action.get().call.tool()
    }

    /// What to dispatch.
    #[getter]
    fn tool_args<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.action.get().tool_args(py)
    }

    fn __bool__(&self) -> bool {
        self.is_allowed()
    }

    fn __repr__(&self) -> String {
        format!("<ValidationResult {}: {}>", self.decision(), self.message())
    }
}

fn names(stages: Stages) -> Vec<&'static str> {
    stages.iter().map(|stage| stage.name()).collect()
}
