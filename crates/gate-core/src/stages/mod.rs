//! One file for each stage, and for the parts that a stage is made of.

pub mod barriers;
pub mod contracts;
pub mod dfa;
pub mod flow;
pub mod history;
pub mod privilege;
pub mod scope;
pub mod semantic;
pub mod workflow;
