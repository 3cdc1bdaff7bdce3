//! The native half of `HumanApprovalQueue`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use gate_core::policy::StoreSettings;
use gate_core::{StateError, Value};
use gate_runtime::approvals::{self, Answered, Channel, Request};
use gate_runtime::store::Database;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::write;

pyo3::create_exception!(
    gate,
    StoreError,
    PyRuntimeError,
    "The store cannot be opened, read or written. The text says why."
);

#[pyclass(frozen, module = "gate._native")]
pub struct Queue(pub Arc<approvals::Queue>);

#[pymethods]
impl Queue {
    #[new]
    fn new(py: Python<'_>, store: Option<&str>, key: Option<String>) -> PyResult<Self> {
        let folder = std::env::current_dir().unwrap_or_default();
        let open = || {
            store.map_or_else(Database::in_memory, |store| {
                Database::open(&StoreSettings { key, ..StoreSettings::at(store, &folder) }, false)
            })
        };
        Ok(Self(approvals::Queue::new(py.detach(open).map_err(unavailable)?.into())))
    }

    fn pending<'py>(&self, py: Python<'py>, tenant: Option<&str>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        py.detach(|| self.0.pending(tenant)).map_err(unavailable)?.iter().map(|request| fields(py, request)).collect()
    }

    fn get<'py>(&self, py: Python<'py>, id: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        py.detach(|| self.0.get(id)).map_err(unavailable)?.map(|request| fields(py, &request)).transpose()
    }

    fn answer(
        &self,
        py: Python<'_>,
        id: &str,
        approve: bool,
        approver: &str,
        note: Option<&str>,
        remember: bool,
    ) -> PyResult<bool> {
        let approve = approvals::Answer::new(approve, remember);
        Ok(matches!(py.detach(|| self.0.answer(id, approve, approver, note)).map_err(unavailable)?, Answered::Now(_)))
    }

    fn cancel(&self, py: Python<'_>, id: &str) -> PyResult<bool> {
        Ok(matches!(py.detach(|| self.0.cancel(id)).map_err(unavailable)?, Answered::Now(_)))
    }

    /// Calls `wake` once the request is no longer pending. Returns the seconds until it expires.
    fn watch(&self, py: Python<'_>, id: &str, wake: Py<PyAny>) -> PyResult<f64> {
        // The waiter's event loop, or the interpreter, may be gone by then.
        let wake = Box::new(move || _ = call_back(|py| wake.call0(py).is_ok()));
        let request = py.detach(|| self.0.get(id).inspect(|_| self.0.watch(id, wake))).map_err(unavailable)?;
        Ok(request.map_or(0.0, |request| request.seconds_left()))
    }

    /// `None` while another call has the conversation.
    fn lease(&self, py: Python<'_>, agent: &str, conversation: &str) -> PyResult<Option<Lease>> {
        let lease = py.detach(|| approvals::Lease::take(&self.0.database, &["turn", agent, conversation]));
        Ok(lease.map_err(unavailable)?.map(|lease| Lease(Some(lease).into())))
    }

    /// For exit: starts no more callbacks, and waits for those under way. One that outlived the interpreter would abort it.
    #[staticmethod]
    fn finish_callbacks(py: Python<'_>) -> PyResult<()> {
        IS_EXITING.store(true, SeqCst);
        while CALLBACKS.load(SeqCst) > 0 {
            py.detach(|| std::thread::sleep(Duration::from_millis(5)));
            py.check_signals()?;
        }
        Ok(())
    }

    fn listen(&self, agent: &str, listener: Py<PyAny>) {
        let listener = move |request: &Request| {
            let call = |py: Python<'_>| {
                fields(py, request)
                    .and_then(|fields| listener.call1(py, (fields,)))
                    .map(drop)
                    .map_err(|e| e.to_string())
            };
            // During exit the notice must stay unsent, for the next process.
            call_back(call).unwrap_or_else(|| {
                loop {
                    std::thread::park()
                }
            })
        };
        self.0.add_channel(Channel::to_callback(&self.0, &agent.into(), Box::new(listener)));
    }
}

#[pyclass(frozen, module = "gate._native")]
pub struct Lease(Mutex<Option<approvals::Lease>>);

#[pymethods]
impl Lease {
    fn set_idle(&self, is_idle: bool) {
        self.0.lock().iter().for_each(|lease| lease.set_idle(is_idle));
    }

    fn release(&self, py: Python<'_>) {
        let lease = self.0.lock().take();
        py.detach(|| drop(lease));
    }
}

static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// How many of the queue's threads are in Python. A forked child has none.
pub static CALLBACKS: AtomicUsize = AtomicUsize::new(0);

fn call_back<T>(call: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    CALLBACKS.fetch_add(1, SeqCst);
    let result = if IS_EXITING.load(SeqCst) { None } else { Python::try_attach(call) };
    let _ = CALLBACKS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    result
}

fn fields<'py>(py: Python<'py>, request: &Request) -> PyResult<Bound<'py, PyAny>> {
    let plain: Value =
        serde_json::from_value(request.to_json()).map_err(|error| StoreError::new_err(error.to_string()))?;
    let fields = write::value(py, &plain)?;
    // JSON has no bytes or decimals.
    fields.set_item("tool_args", write::map(py, &request.args)?)?;
    Ok(fields)
}

pub fn unavailable(error: StateError) -> PyErr {
    StoreError::new_err(error.0)
}
