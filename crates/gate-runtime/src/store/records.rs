//! One conversation in memory.

use std::collections::VecDeque;

use foldhash::HashMap;
use gate_core::state::{Key, Record};
use gate_core::{Change, StateError, View};
use parking_lot::Mutex;

use super::{Batch, Conversation};

const ENDLESS_HISTORY: usize = 16;

#[derive(Default)]
pub struct Records(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    version: u64,
    keyed: HashMap<Key, Record>,
    /// Apart from the rest, so that a long history does not push the few records in use out of the CPU's cache.
    history: VecDeque<Record>,
    /// How many calls have left the history, where it keeps only the latest.
    dropped: Option<u64>,
    weight: usize,
}

impl Records {
    /// Rules still see every call, since they read indexes.
    pub fn endless() -> Self {
        Self(Mutex::new(Tables { dropped: Some(0), ..Tables::default() }))
    }

    pub fn weight(&self) -> usize {
        self.0.lock().weight
    }

    pub fn shrink(&self) {
        let tables = &mut *self.0.lock();
        tables.keyed = tables.keyed.drain().filter_map(|(key, record)| Some((key, record.shrunk()?))).collect();
        tables.history = tables.history.drain(..).filter_map(Record::shrunk).collect();
        tables.weight = tables.keyed.values().chain(&tables.history).map(Record::weight).sum();
        tables.version += 1;
    }
}

impl View for Records {
    fn get(&self, key: &Key) -> Result<Option<Record>, StateError> {
        let tables = self.0.lock();
        Ok(match key {
            Key::History(index) => index
                .checked_sub(tables.dropped.unwrap_or(0))
                .and_then(|index| tables.history.get(usize::try_from(index).ok()?))
                .cloned(),
            _ => tables.keyed.get(key).cloned(),
        })
    }
}

impl Conversation for Records {
    fn version(&self) -> Result<u64, StateError> {
        Ok(self.0.lock().version)
    }

    fn commit(&self, version: u64, change: Change, batch: Option<Batch>) -> Result<bool, StateError> {
        let tables = &mut *self.0.lock();
        if tables.version != version || !batch.map_or(Ok(true), Batch::commit)? {
            return Ok(false);
        }
        tables.version += 1;
        for (key, record) in change.0 {
            tables.weight += record.as_ref().map_or(0, Record::weight);
            let replaced = match (key, record) {
                // The core only ever appends to the history.
                (Key::History(_), record) => {
                    tables.history.extend(record);
                    let dropped = tables.dropped.as_mut().filter(|_| tables.history.len() > ENDLESS_HISTORY);
                    dropped.and_then(|dropped| tables.history.pop_front().inspect(|_| *dropped += 1))
                }
                (key, Some(record)) => tables.keyed.insert(key, record),
                (key, None) => tables.keyed.remove(&key),
            };
            tables.weight -= replaced.as_ref().map_or(0, Record::weight);
        }
        Ok(true)
    }
}
