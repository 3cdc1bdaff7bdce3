//! GATE's policies and decisions.
//!
//! A [`Policy`] is compiled once. [`decide`] then turns a call and a [`View`] of the state into a [`Verdict`] and a
//! [`Change`], and [`settle`] does the same for the call's outcome. Nothing here does I/O, reads a clock or commits:
//! that is `gate-runtime`'s work.

pub mod builtin;
mod call;
mod decision;
pub mod detect;
mod endpoint;
mod expr;
mod files;
pub mod mask;
pub mod mcp;
pub mod policy;
mod protected;
mod stages;
pub mod state;
pub mod text;
pub mod value;
mod verdict;

pub use call::{Call, CallId, Outcome};
pub use decision::{Approval, Facts, HostCheck, RunInfo, check_result, decide, settle};
pub use files::{Files, resolve as resolve_path};
pub use policy::{Policy, PolicyError};
pub use protected::Protected;
pub use stages::barriers::holds as barrier_holds;
pub use stages::flow::hear;
pub use stages::semantic;
pub use state::{Change, StateError, View};
pub use value::{Map, Number, Value};
pub use verdict::{Code, Decision, Finding, Shown, Stage, Stages, Verdict};
