//! `ToolCall`: the engine's view of a call, with a private copy of the Python arguments to dispatch.

use gate_core::state::PastCall;
use gate_core::text::printable;
use gate_core::{Call, Map};
use pyo3::exceptions::PyLookupError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

use crate::read::{Reader, Unreadable};
use crate::write;

/// A tool's name and arguments. The arguments are copied, so later changes to them reach neither check nor tool.
#[pyclass(frozen, module = "gate")]
pub struct ToolCall {
    pub call: Call,
    args: Args,
}

enum Args {
    /// Every value is immutable.
    Flat(Py<PyDict>),
    /// Lists, tuples and dicts of plain values.
    Nested(Py<PyAny>),
    /// With the objects that GATE cannot read, which are passed on as they are.
    Foreign(Py<PyAny>, Py<PyList>),
    Unreadable(Py<PyAny>),
    /// From the history, where only the engine's view is kept.
    Past,
    Dropped,
}

#[pymethods]
impl ToolCall {
    #[new]
    #[pyo3(signature = (tool_name, tool_args = None))]
    fn new(tool_name: &Bound<'_, PyString>, tool_args: Option<&Bound<'_, PyAny>>) -> Self {
        let name = tool_name.to_string_lossy();
        let Some(args) = tool_args else { return Self { call: Call::new(&name, Map::default()), args: Args::Past } };
        Self::read(&name, args).unwrap_or_else(|error| Self {
            call: Call::unreadable(&name, error.describe("args")),
            args: Args::Unreadable(args.clone().unbind()),
        })
    }

    /// A call whose arguments do not fit the tool's signature.
    #[staticmethod]
    fn _malformed(py: Python<'_>, tool_name: &str, cause: &str) -> Self {
        Self { call: Call::unreadable(tool_name, printable(cause)), args: Args::Unreadable(py.None()) }
    }

    #[getter]
    fn tool_name(&self) -> &str {
        self.call.tool()
    }

    /// A new copy each time.
    #[getter]
    pub fn tool_args<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match &self.args {
            Args::Flat(dict) => Ok(dict.bind(py).copy()?.into_any()),
            Args::Nested(args) => copy_plain(args.bind(py)),
            Args::Foreign(args, opaque) => copy_foreign(args.bind(py), opaque.bind(py)),
            Args::Unreadable(args) => Ok(args.bind(py).clone()),
            Args::Past => Ok(write::map(py, self.call.args())?.into_any()),
            Args::Dropped => {
                Err(PyLookupError::new_err("this call's arguments were dropped while the conversation was idle"))
            }
        }
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.call.digest() == other.call.digest()
    }

    fn __hash__(&self) -> u64 {
        self.call.digest().fingerprint()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("ToolCall({}, {})", PyString::new(py, self.call.tool()).repr()?, write::map(py, self.call.args())?))
    }
}

impl ToolCall {
    /// The same Python arguments, but for those that the engine changed.
    pub fn rewritten_as<'py>(&self, py: Python<'py>, call: &Call) -> PyResult<Bound<'py, Self>> {
        let args = self.tool_args(py)?;
        for (key, value) in call.args().iter().filter(|(key, value)| self.call.args().get(key) != Some(value)) {
            args.set_item(key.as_str(), write::value(py, value)?)?;
        }
        Bound::new(py, Self::new(&PyString::new(py, call.tool()), Some(&args)))
    }

    fn read(name: &str, args: &Bound<'_, PyAny>) -> Result<Self, Unreadable> {
        let mut reader = Reader::new();
        let mut value = reader.read(args)?;
        // Plain types are read and copied without running Python code, so no other thread gets between the two.
        let args = match args.cast_exact::<PyDict>() {
            _ if reader.foreign => {
                let opaque = PyList::new(args.py(), reader.opaque)?;
                let copy = copy_foreign(args, &opaque).map_err(|error| {
                    Unreadable::new(format!("cannot be copied, so they could change after the check ({error})"))
                })?;
                value = Reader::new().read(&copy)?;
                Args::Foreign(copy.unbind(), opaque.unbind())
            }
            Ok(dict) if !reader.nested => Args::Flat(dict.copy()?.unbind()),
            _ => Args::Nested(copy_plain(args)?.unbind()),
        };
        Ok(Self { call: Call::from_value(name, &value), args })
    }
}

impl From<PastCall> for ToolCall {
    fn from(past: PastCall) -> Self {
        let args = if past.args.is_some() { Args::Past } else { Args::Dropped };
        Self { call: Call::new(&past.tool, past.args.unwrap_or_default()), args }
    }
}

/// Only for objects that have been read, which bounds their depth.
fn copy_plain<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    let copies = || object.try_iter()?.map(|item| copy_plain(&item?)).collect::<PyResult<Vec<_>>>();
    if let Ok(dict) = object.cast_exact::<PyDict>() {
        let copy = PyDict::new(py);
        dict.iter().try_for_each(|(key, value)| copy.set_item(key, copy_plain(&value)?))?;
        Ok(copy.into_any())
    } else if object.is_exact_instance_of::<PyList>() {
        Ok(PyList::new(py, copies()?)?.into_any())
    } else if object.is_exact_instance_of::<PyTuple>() {
        Ok(PyTuple::new(py, copies()?)?.into_any())
    } else {
        Ok(object.clone())
    }
}

fn copy_foreign<'py>(args: &Bound<'py, PyAny>, opaque: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyAny>> {
    args.py().import("gate._values")?.call_method1("snapshot", (args, opaque))
}
