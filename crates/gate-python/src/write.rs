//! From values to plain Python objects.

use gate_core::value::Repr;
use gate_core::{Map, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};

pub fn value<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Number(number) => match number.repr() {
            Repr::Int(int) => int.into_bound_py_any(py),
            Repr::Float(float) => float.into_bound_py_any(py),
            Repr::Decimal(_) => py.import("decimal")?.call_method1("Decimal", (number.to_string(),)),
        },
        Value::Text(text) => text.as_str().into_bound_py_any(py),
        Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::List(items) => {
            let items = items.iter().map(|item| self::value(py, item)).collect::<PyResult<Vec<_>>>()?;
            Ok(PyList::new(py, items)?.into_any())
        }
        Value::Map(entries) => Ok(map(py, entries)?.into_any()),
        Value::Opaque(_) => Ok(py.Ellipsis().into_bound(py)),
    }
}

pub fn map<'py>(py: Python<'py>, map: &Map) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    map.in_written_order().try_for_each(|(key, item)| dict.set_item(key.as_str(), value(py, item)?))?;
    Ok(dict)
}
