//! Rows in memory, for an approval queue with no store. It keeps no log.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::backend::{Backend, Commit, Result, Row, end_of};
use crate::audit::chain::Entry;

#[derive(Default)]
pub struct Volatile(Mutex<BTreeMap<String, Row>>);

impl Backend for Volatile {
    fn get(&self, key: &str) -> Result<Option<Row>> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<Row>> {
        Ok(self.0.lock().range(prefix.to_owned()..end_of(prefix)).take(limit).map(|(_, row)| row.clone()).collect())
    }

    fn commit(&self, commit: &Commit) -> Result<bool> {
        let mut rows = self.0.lock();
        let version = |rows: &BTreeMap<_, Row>, key| rows.get(key).map_or(0, |row| row.version);
        if commit.expected.iter().any(|(key, expected)| version(&rows, key) != *expected) {
            return Ok(false);
        }
        if let Some(prefix) = &commit.clear {
            rows.retain(|key, _| !key.starts_with(prefix) || commit.writes.iter().any(|(written, _)| written == key));
        }
        for (key, value) in &commit.writes {
            match value.clone().map(|value| Row { key: key.clone(), version: version(&rows, key) + 1, value }) {
                Some(row) => rows.insert(key.clone(), row),
                None => rows.remove(key),
            };
        }
        Ok(true)
    }

    fn entries(&self, _: i64, _: usize) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }

    fn last_seq(&self) -> Result<i64> {
        Ok(0)
    }
}
