//! GATE's enforcement loop: decide, commit, permit, check the result.
//!
//! ```
//! use gate_runtime::{Call, Map, Monitor, RunOptions, Source, Value};
//!
//! let source = Source::parse("gate.yaml", "agent_profile: {agent_id: support, allowed_tools: [search]}")?;
//! let monitor = Monitor::open(gate_runtime::compile(&source)?.into())?;
//! let run = monitor.run(RunOptions::default())?;
//!
//! let permit = run.decide(&Call::new("search", Map::default())).permit.ok_or("refused")?;
//! let result = Value::from("three hits"); // The tool runs here, with `permit.call().args()`.
//! assert!(run.deliver(permit, &result).is_allowed());
//!
//! assert!(run.decide(&Call::new("delete", Map::default())).permit.is_none());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod approvals;
pub mod audit;
mod host;
mod http;
mod kept;
pub mod keys;
mod load;
mod monitor;
pub mod pins;
mod proposal;
mod recorder;
mod run;
mod semantic;
pub mod store;
mod system;
pub mod tokens;

pub use gate_core::policy::Source;
pub use gate_core::{Call, Decision, Map, Policy, PolicyError, Value, Verdict};
pub use load::{compile, policy_from_value, read_policy};
pub use monitor::{Monitor, RunError, RunOptions};
pub use proposal::{Decided, Inspected, Keep, Permit, Proposal, Returned};
pub use run::Run;
pub use system::{local_path, now, random_id, readings, timestamp};
