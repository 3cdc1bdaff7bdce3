//! Records that all of a tenant's conversations share. Each has its own version, so unrelated ones never contend.

use std::cell::RefCell;

use gate_core::state::{Key, Record};
use gate_core::value::Digest;
use gate_core::{Change, View};

use super::backend::Result;
use super::{Batch, Database};

/// A conversation's view, with its tenant's records added, for one round of the commit protocol.
pub(crate) struct TenantView<'a> {
    conversation: &'a dyn View,
    database: &'a Database,
    tenant: &'a str,
    /// Each is read once, so that the decision and its charge see the same total.
    read: RefCell<Vec<Read>>,
}

struct Read {
    id: Digest,
    row: String,
    version: i64,
    record: Option<Record>,
}

impl<'a> TenantView<'a> {
    pub fn new(conversation: &'a dyn View, database: &'a Database, tenant: &'a str) -> Self {
        Self { conversation, database, tenant, read: RefCell::default() }
    }

    /// Moves the tenant's part of the change to the batch, which then fails if anything that was read has moved on.
    pub fn split(&self, change: &mut Change, batch: &mut Batch) -> Result<()> {
        let written: Vec<_> = change.0.extract_if(.., |(key, _)| matches!(key, Key::TenantMeter(_))).collect();
        for read in self.read.take().into_iter().filter(|_| !written.is_empty()) {
            batch.expect(&read.row, read.version);
            if let Some((_, Some(record))) = written.iter().find(|(key, _)| *key == Key::TenantMeter(read.id)) {
                batch.put(Some(self.tenant), read.row, record)?;
            }
        }
        Ok(())
    }
}

impl View for TenantView<'_> {
    fn get(&self, key: &Key) -> Result<Option<Record>> {
        let Key::TenantMeter(id) = key else { return self.conversation.get(key) };
        if let Some(read) = self.read.borrow().iter().find(|read| read.id == *id) {
            return Ok(read.record.clone());
        }
        let row = format!("meter/{}", self.database.keys.hide(&[self.tenant, &id.to_string()]));
        let (record, version) = self.database.get::<Record>(&row)?.unzip();
        self.read.borrow_mut().push(Read { id: *id, row, version: version.unwrap_or(0), record: record.clone() });
        Ok(record)
    }
}
