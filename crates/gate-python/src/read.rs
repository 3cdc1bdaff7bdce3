//! From Python objects to values, with no JSON text between.

use std::fmt;

use gate_core::text::{printable, quote};
use gate_core::value::{MAX_ARGS_BYTES, MAX_DEPTH, MAX_RESULT_BYTES, VALUE_BYTES};
use gate_core::{Map, Value};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use smallvec::SmallVec;
use smol_str::SmolStr;

static PLAIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();

/// A result that cannot be read is opaque: it passes, unless a rule looks at it.
pub fn result(object: &Bound<'_, PyAny>) -> Value {
    let mut reader = Reader { limit: MAX_RESULT_BYTES, is_result: true, ..Reader::new() };
    // The path is left out: its keys are part of the result.
    reader.read(object).unwrap_or_else(|error| Value::opaque(format!("a value that {}", error.cause)))
}

pub struct Reader<'py> {
    limit: usize,
    size: usize,
    is_result: bool,
    /// A list or a dict was met inside the outermost one.
    pub nested: bool,
    /// Something was met that is not one of Python's plain types.
    pub foreign: bool,
    /// The objects that could not be read at all.
    pub opaque: Vec<Bound<'py, PyAny>>,
}

pub struct Unreadable {
    /// From the inside out.
    path: Vec<String>,
    cause: String,
}

type Read<T> = Result<T, Unreadable>;

impl<'py> Reader<'py> {
    pub fn new() -> Self {
        Self { limit: MAX_ARGS_BYTES, size: 0, is_result: false, nested: false, foreign: false, opaque: Vec::new() }
    }

    pub fn read(&mut self, object: &Bound<'py, PyAny>) -> Read<Value> {
        self.value(object, 0)
    }

    fn value(&mut self, object: &Bound<'py, PyAny>, depth: usize) -> Read<Value> {
        self.charge(VALUE_BYTES)?;
        if let Some(value) = self.builtin(object, depth)? {
            return Ok(value);
        }
        self.foreign = true;
        let py = object.py();
        let plain = PLAIN.import(py, "gate._values", "plain")?.call1((object,))?;
        if plain.is_instance(DECIMAL.import(py, "decimal", "Decimal")?)? {
            return self.digits(&plain);
        }
        if let Some(value) = self.builtin(&plain, depth)? {
            return Ok(value);
        }
        self.opaque.push(object.clone());
        Ok(Value::opaque(format!("an object of type {}", object.get_type().name()?)))
    }

    fn builtin(&mut self, object: &Bound<'py, PyAny>, depth: usize) -> Read<Option<Value>> {
        Ok(Some(if let Ok(text) = object.cast_exact::<PyString>() {
            Value::Text(self.text(text)?)
        } else if let Ok(int) = object.cast_exact::<PyInt>() {
            int.extract::<i64>().map_or_else(|_| self.digits(int), |int| Ok(int.into()))?
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            Value::Map(self.map(dict, depth)?)
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            self.float(float.value())?
        } else if object.is_none() {
            Value::Null
        } else if let Ok(boolean) = object.cast_exact::<PyBool>() {
            Value::Bool(boolean.is_true())
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            self.list(list.iter(), depth)?
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            self.list(tuple.iter(), depth)?
        } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
            self.charge(bytes.as_bytes().len())?;
            Value::Bytes(bytes.as_bytes().into())
        } else {
            return Ok(None);
        }))
    }

    fn text(&mut self, text: &Bound<'py, PyString>) -> Read<SmolStr> {
        let text = match text.to_str() {
            Ok(text) => text.into(),
            Err(_) if self.is_result => text.to_string_lossy(),
            Err(_) => return Err(Unreadable::new("is not valid Unicode")),
        };
        self.charge(text.len())?;
        Ok(SmolStr::new(text))
    }

    fn float(&self, float: f64) -> Read<Value> {
        if float.is_nan() && !self.is_result { Err(Unreadable::new("is NaN")) } else { Ok(float.into()) }
    }

    /// A big integer or a `Decimal`.
    fn digits(&mut self, number: &Bound<'py, PyAny>) -> Read<Value> {
        let too_long = || Unreadable::new("has too many digits");
        let digits = self.text(&number.str().map_err(|_| too_long())?)?;
        match digits.parse() {
            Ok(number) => Ok(Value::Number(number)),
            Err(_) if digits.contains("NaN") => self.float(f64::NAN),
            Err(_) if digits.contains("Infinity") => self.float(f64::INFINITY),
            Err(_) => Err(too_long()),
        }
    }

    fn list(&mut self, items: impl Iterator<Item = Bound<'py, PyAny>>, depth: usize) -> Read<Value> {
        self.descend(depth)?;
        let values =
            items.enumerate().map(|(n, item)| self.value(&item, depth + 1).map_err(|e| e.inside(format!("[{n}]"))));
        values.collect::<Read<_>>().map(Value::List)
    }

    fn map(&mut self, dict: &Bound<'py, PyDict>, depth: usize) -> Read<Map> {
        self.descend(depth)?;
        // Reading a value can run Python code, and so other threads; a dict must not change while it is iterated.
        let items: SmallVec<[_; 8]> = dict.iter().collect();
        let mut entries = SmallVec::<[_; 8]>::with_capacity(items.len());
        for (key, value) in items {
            let key = self.key(&key, depth)?;
            let value = self
                .value(&value, depth + 1)
                .map_err(|error| error.inside(format!(".{}", quote(&key).trim_matches('`'))))?;
            entries.push((key, value));
        }
        Map::new(entries).map_err(|_| Unreadable::new("has two keys that read the same"))
    }

    /// Keys become text, as in JSON.
    fn key(&mut self, key: &Bound<'py, PyAny>, depth: usize) -> Read<SmolStr> {
        if let Ok(text) = key.cast_exact::<PyString>() {
            return self.text(text);
        }
        match self.value(key, depth + 1)? {
            Value::Text(text) => Ok(text),
            _ => self.text(&key.str()?),
        }
    }

    fn descend(&mut self, depth: usize) -> Read<()> {
        self.nested |= depth > 0;
        if depth < MAX_DEPTH {
            Ok(())
        } else {
            Err(Unreadable::new(format!("is cyclic, or nested over {MAX_DEPTH} levels deep")))
        }
    }

    fn charge(&mut self, bytes: usize) -> Read<()> {
        self.size += bytes;
        if self.size <= self.limit {
            Ok(())
        } else {
            Err(Unreadable::new(format!("goes over the limit of {} MiB", self.limit >> 20)))
        }
    }
}

impl Unreadable {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { path: Vec::new(), cause: cause.into() }
    }

    fn inside(mut self, step: String) -> Self {
        self.path.push(step);
        self
    }

    /// `root` is what the whole value is called.
    pub fn describe(&self, root: &str) -> impl fmt::Display {
        const SHOWN_STEPS: usize = 4;
        let path: String = self.path.iter().rev().take(SHOWN_STEPS).map(String::as_str).collect();
        let more = if self.path.len() > SHOWN_STEPS { "..." } else { "" };
        printable(&format!("{root}{path}{more} {}", self.cause))
    }
}

/// Only the exception's type is kept, since its text may quote a result.
impl From<PyErr> for Unreadable {
    fn from(error: PyErr) -> Self {
        let name = Python::attach(|py| error.get_type(py).name().map(|name| name.to_string()).unwrap_or_default());
        Self::new(format!("raised {name} when it was read"))
    }
}
