//! The compiled policy behind `GateConfig`.

use std::path::PathBuf;
use std::sync::Arc;

use gate_core::policy::{OnBlock, Source};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::read::Reader;
use crate::write;

pyo3::create_exception!(gate, PolicyError, PyValueError, "A policy does not load. The text says where and why.");

#[pyclass(frozen, module = "gate._native")]
pub struct Policy {
    pub compiled: Arc<gate_core::Policy>,
    source: Source,
}

#[pymethods]
impl Policy {
    #[staticmethod]
    fn from_file(path: PathBuf) -> PyResult<Self> {
        gate_runtime::read_policy(&path).map_err(to_python).and_then(Self::compile)
    }

    #[staticmethod]
    fn from_dict(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::compile(source(settings)?)
    }

    /// The policy as written.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        write::value(py, &self.source.document)
    }

    fn acknowledges(&self, tool: &str) -> bool {
        self.compiled.acknowledges(tool)
    }

    #[getter]
    fn limits_tokens(&self) -> bool {
        self.compiled.limits_tokens()
    }

    #[getter]
    fn has_store(&self) -> bool {
        self.compiled.store.is_some()
    }

    #[getter]
    fn agent_id(&self) -> &str {
        &self.compiled.agent_id
    }

    #[getter]
    fn tells_model(&self) -> bool {
        self.compiled.on_block == OnBlock::TellModel
    }
}

/// A compiled built-in contract, for a registry.
#[pyclass(frozen, module = "gate._native")]
pub struct Builtin(pub Arc<gate_core::builtin::Builtin>);

#[pymethods]
impl Builtin {
    #[new]
    fn new(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        gate_core::Policy::compile_builtin(&source(settings)?).map(Self).map_err(to_python)
    }
}

fn source(settings: &Bound<'_, PyAny>) -> PyResult<Source> {
    let document = Reader::new().read(settings).map_err(|error| to_python(error.describe("policy")))?;
    Ok(gate_runtime::policy_from_value(document))
}

impl Policy {
    fn compile(source: Source) -> PyResult<Self> {
        Ok(Self { compiled: gate_runtime::compile(&source).map_err(to_python)?.into(), source })
    }
}

fn to_python(error: impl ToString) -> PyErr {
    PolicyError::new_err(error.to_string())
}
