//! Where conversations are kept.

mod memory;
mod records;

use gate_core::{Change, StateError, View};

pub use self::memory::MemoryStore;
pub(crate) use self::records::Records;

pub trait Store: Send + Sync {
    /// The conversation is in use until the handle is dropped.
    fn open(&self, tenant: &str, conversation: &str) -> Result<Box<dyn Conversation>, StateError>;
}

/// One conversation's records, under one version.
pub trait Conversation: View + Send + Sync {
    fn version(&self) -> Result<u64, StateError>;

    /// Writes the whole change and adds one to the version, or does nothing and returns false if `version` is stale.
    fn commit(&self, version: u64, change: Change) -> Result<bool, StateError>;
}
