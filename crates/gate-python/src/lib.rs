//! `gate._native`. It translates between Python and the runtime, and decides nothing.

mod approvals;
mod barriers;
mod call;
mod history;
mod monitor;
mod policy;
mod read;
mod state;
mod verdict;
mod write;

use pyo3::prelude::*;

/// Parsers make many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        approvals::{Lease, Queue, StoreError},
        call::ToolCall,
        history::ToolHistory,
        monitor::Monitor,
        policy::{Builtin, Policy, PolicyError},
        state::AgentState,
        verdict::ValidationResult,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Each tool that has a contract by default, with that contract's key in a policy.
    #[pymodule_export]
    const DEFAULT_CONTRACTS: [(&str, &str); 5] = gate_core::builtin::DEFAULTS;

    #[pyfunction]
    fn before_fork() {
        gate_runtime::store::before_fork();
    }

    #[pyfunction]
    fn after_fork(in_child: bool) {
        gate_runtime::store::after_fork(in_child);
        if in_child {
            crate::approvals::CALLBACKS.store(0, std::sync::atomic::Ordering::SeqCst);
        }
    }

    /// Runs the `gate` program and returns its exit code.
    #[pyfunction]
    fn main(py: Python<'_>, argv: Vec<OsString>) -> u8 {
        py.detach(|| gate_cli::main(argv))
    }
}
