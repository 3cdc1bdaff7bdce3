//! `state.tool_history`.

use std::sync::Arc;

use gate_runtime::Run;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyIndexError, PyLookupError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PySlice};

use crate::approvals::unavailable;
use crate::call::ToolCall;

/// A read-only sequence of calls that loads each only when it is asked for.
#[pyclass(frozen, sequence, module = "gate._native")]
pub struct ToolHistory {
    pub run: Arc<Run>,
    pub stored: usize,
    /// Of admitted calls, and not only successful ones.
    pub of_admitted: bool,
    pub finishing: Option<Py<ToolCall>>,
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
                let past = py
                    .detach(|| {
                        if self.of_admitted {
                            self.run.history()?.admitted_call(index as u64)
                        } else {
                            self.run.past_call(index as u64)
                        }
                    })
                    .map_err(unavailable)?;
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
