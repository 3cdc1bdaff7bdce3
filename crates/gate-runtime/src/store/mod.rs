//! Where state is kept.

pub(crate) mod backend;
mod database;
mod durable;
mod fork;
mod idle;
mod memory;
mod postgres;
mod postgres_tls;
mod records;
mod sqlite;
pub(crate) mod tenant;
mod volatile;

use gate_core::{Change, StateError, View};

pub use self::database::{Batch, Database, Kind};
pub(crate) use self::fork::Busy;
pub use self::fork::{after_fork, before_fork};
pub use self::memory::MemoryStore;
pub(crate) use self::records::Records;

pub trait Store: Send + Sync {
    /// The conversation is in use until the handle is dropped.
    fn open(&self, tenant: &str, conversation: &str) -> Result<Box<dyn Conversation>, StateError>;
}

/// One conversation's records, under one version.
pub trait Conversation: View + Send + Sync {
    fn version(&self) -> Result<u64, StateError>;

    /// Catches up with other processes. Only a read that no commit follows needs it.
    fn refresh(&self) -> Result<(), StateError> {
        Ok(())
    }

    /// Writes the change and the batch and adds one to the version, or does nothing and returns false if `version` or
    /// one that the batch expects is stale.
    fn commit(&self, version: u64, change: Change, batch: Option<Batch>) -> Result<bool, StateError>;
}
