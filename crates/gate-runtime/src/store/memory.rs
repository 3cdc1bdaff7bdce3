//! Named conversations in bounded memory.
//!
//! Idle conversations are kept whole up to one budget, then shrunk to names and counters up to a second. Past that
//! only a hash of the id stays, so that a conversation that comes back is not taken for a new one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gate_core::state::{Head, Key, Record};
use gate_core::{Change, StateError, View};
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::{Batch, Conversation, Records, Store};

const DEFAULT_BUDGET_BYTES: usize = 256 << 20;

pub struct MemoryStore(Arc<Mutex<Registry>>);

impl MemoryStore {
    pub fn with_budgets(whole_bytes: usize, shrunk_bytes: usize) -> Self {
        let shelf = |budget| Shelf { budget, ..Shelf::default() };
        Self(Arc::new(Mutex::new(Registry {
            whole: shelf(whole_bytes),
            shrunk: shelf(shrunk_bytes),
            ..Registry::default()
        })))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_budgets(DEFAULT_BUDGET_BYTES, DEFAULT_BUDGET_BYTES)
    }
}

impl Store for MemoryStore {
    fn open(&self, tenant: &str, conversation: &str) -> Result<Box<dyn Conversation>, StateError> {
        let id = (tenant.into(), conversation.into());
        let records = self.0.lock().lend(&id)?;
        Ok(Box::new(Lease { registry: self.0.clone(), id, records }))
    }
}

/// A tenant and a conversation.
type Id = (SmolStr, SmolStr);

#[derive(Default)]
struct Registry {
    slots: HashMap<Id, Slot>,
    whole: Shelf,
    shrunk: Shelf,
    forgotten: HashSet<u64>,
    hasher: std::hash::RandomState,
    clock: u64,
}

#[derive(Default)]
struct Slot {
    records: Arc<Records>,
    leases: usize,
    idle_since: u64,
}

impl Registry {
    fn lend(&mut self, id: &Id) -> Result<Arc<Records>, StateError> {
        let slot = self.slots.entry(id.clone()).or_default();
        slot.leases += 1;
        self.whole.remove(slot.idle_since);
        self.shrunk.remove(slot.idle_since);
        if self.forgotten.remove(&self.hasher.hash_one(id)) {
            let head = Record::Head(Head { forgotten: true, ..Head::default() });
            slot.records.commit(0, Change(vec![(Key::Head, Some(head))]), None)?;
        }
        Ok(slot.records.clone())
    }

    fn take_back(&mut self, id: &Id) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        slot.leases -= 1;
        if slot.leases > 0 {
            return;
        }
        let weight = slot.records.weight();
        if weight == 0 {
            self.slots.remove(id);
            return;
        }
        self.clock += 1;
        slot.idle_since = self.clock;
        self.whole.add(self.clock, id.clone(), weight);

        while let Some((since, id)) = self.whole.overflow() {
            let Some(slot) = self.slots.get(&id) else { continue };
            slot.records.shrink();
            self.shrunk.add(since, id, slot.records.weight());
        }
        while let Some((_, id)) = self.shrunk.overflow() {
            self.slots.remove(&id);
            self.forgotten.insert(self.hasher.hash_one(&id));
        }
    }
}

/// Idle conversations, by the time at which they went idle.
#[derive(Default)]
struct Shelf {
    entries: BTreeMap<u64, (Id, usize)>,
    weight: usize,
    budget: usize,
}

impl Shelf {
    fn add(&mut self, since: u64, id: Id, weight: usize) {
        const SLOT_BYTES: usize = 400;
        let weight = weight + SLOT_BYTES + id.0.len() + id.1.len();
        self.weight += weight;
        self.entries.insert(since, (id, weight));
    }

    fn remove(&mut self, since: u64) -> Option<Id> {
        let (id, weight) = self.entries.remove(&since)?;
        self.weight -= weight;
        Some(id)
    }

    /// Takes the oldest off while the shelf is over its budget. The newest always stays.
    fn overflow(&mut self) -> Option<(u64, Id)> {
        let oldest = *self.entries.keys().next().filter(|_| self.weight > self.budget && self.entries.len() > 1)?;
        Some((oldest, self.remove(oldest)?))
    }
}

struct Lease {
    registry: Arc<Mutex<Registry>>,
    id: Id,
    records: Arc<Records>,
}

impl View for Lease {
    fn get(&self, key: &Key) -> Result<Option<Record>, StateError> {
        self.records.get(key)
    }
}

impl Conversation for Lease {
    fn version(&self) -> Result<u64, StateError> {
        self.records.version()
    }

    fn commit(&self, version: u64, change: Change, batch: Option<Batch>) -> Result<bool, StateError> {
        self.records.commit(version, change, batch)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.registry.lock().take_back(&self.id);
    }
}
