//! Barriers that are Python functions. Python gives the values, and the core says whether they may pass.

use gate_core::text::printable;
use gate_core::{Code, Finding, Number, Stage, Value, barrier_holds};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::read;

/// `barrier` is its name, its function and its kappa.
pub fn check(barrier: &Bound<'_, PyAny>, states: &Bound<'_, PyTuple>) -> PyResult<Option<Finding>> {
    let (name, function, kappa): (String, Bound<'_, PyAny>, Bound<'_, PyAny>) = barrier.extract()?;
    let name = printable(&name);
    let finding = |code, reason: String| Ok(Some(Finding::new(Stage::Dcbf, code, reason).by_rule(&name)));
    let number =
        |value: &Bound<'_, PyAny>| if let Value::Number(number) = read::result(value) { Some(number) } else { None };
    let values =
        states.iter().map(|state| Ok(number(&function.call1((state,))?))).collect::<PyResult<Vec<Option<Number>>>>();
    match (values.as_deref(), number(&kappa)) {
        (Ok([Some(now), Some(next)]), Some(kappa)) if barrier_holds(now, next, &kappa) => Ok(None),
        (Ok([Some(now), Some(next)]), Some(_)) => {
            finding(Code::BarrierReached, format!("{name}: the call would take it from {now} to {next}"))
        }
        (Ok(_), _) => finding(Code::BarrierError, format!("{name} could not be checked: it gave no finite number")),
        (Err(error), _) if error.is_instance_of::<pyo3::exceptions::PyException>(barrier.py()) => finding(
            Code::BarrierError,
            format!("{name} could not be checked: it raised {}", error.get_type(barrier.py()).name()?),
        ),
        (Err(error), _) => Err(error.clone_ref(barrier.py())),
    }
}
