//! What a database must offer: versioned rows by key, and a chained log, written together.

use gate_core::StateError;

use crate::audit::chain::{Chain, Entry, Sealed};

pub type Result<T> = std::result::Result<T, StateError>;

pub trait Backend: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Row>>;

    /// The rows whose keys begin with `prefix`, in order.
    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<Row>>;

    /// Does all of it, or nothing and returns false if some row is not at its expected version.
    fn commit(&self, commit: &Commit) -> Result<bool>;

    /// Up to `limit` entries after `seq`, in order. It may return fewer, to bound their size.
    fn entries(&self, after: i64, limit: usize) -> Result<Vec<Entry>>;

    fn last_seq(&self) -> Result<i64>;

    /// Runs `work`, whose commits on this thread may share one transaction. After an error, none of them can be relied on.
    fn group(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    /// The next use connects again.
    fn disconnect(&self) {}
}

#[derive(Clone)]
pub struct Row {
    pub key: String,
    pub version: i64,
    pub value: Vec<u8>,
}

#[derive(Default)]
pub struct Commit<'a> {
    /// Version 0 means that the row must not exist.
    pub expected: Vec<(String, i64)>,
    /// Each key at most once. A write adds one to the row's version; `None` deletes it.
    pub writes: Vec<(String, Option<Vec<u8>>)>,
    pub events: Option<(&'a Chain, Vec<Sealed>)>,
    /// Deletes the log's entries up to and including this one.
    pub prune: Option<i64>,
    /// Deletes the rows whose keys begin with this, other than those in `writes`.
    pub clear: Option<String>,
}

/// A page of the log holds about this much.
pub const PAGE_BYTES: usize = 8 << 20;

/// Sorts after every key with the prefix, since keys are ASCII.
pub fn end_of(prefix: &str) -> String {
    format!("{prefix}\u{7f}")
}
