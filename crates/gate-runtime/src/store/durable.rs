//! Named conversations in a database.

use std::sync::Arc;

use foldhash::HashMap;
use gate_core::state::{Key, Record};
use gate_core::{Change, View};
use parking_lot::Mutex;

use super::backend::Result;
use super::{Batch, Conversation, Database, Store};

pub const HEAD: &str = "head";
pub const RUNS: &str = "run/";
pub const PARKED: &str = "x/parked/";
const MAX_CACHED_RECORDS: usize = 256;

impl Store for Arc<Database> {
    fn open(&self, tenant: &str, conversation: &str) -> Result<Box<dyn Conversation>> {
        let prefix = format!("conversation/{}/", self.keys.hide(&[tenant, conversation]));
        Ok(Box::new(Durable { database: self.clone(), tenant: tenant.to_owned(), prefix, cache: Mutex::default() }))
    }
}

struct Durable {
    database: Arc<Database>,
    tenant: String,
    /// The row with this very key holds the conversation's version.
    prefix: String,
    cache: Mutex<Cache>,
}

/// It may be stale. A commit then fails, which empties it, so a run alone in its conversation never reads twice.
#[derive(Default)]
struct Cache {
    version: Option<i64>,
    is_listed: bool,
    records: HashMap<Key, Option<Record>>,
}

impl Cache {
    fn keep(&mut self, key: Key, record: Option<Record>) {
        if self.records.len() >= MAX_CACHED_RECORDS {
            self.records.clear();
        }
        if !matches!(key, Key::History(_) | Key::Parked(_) | Key::Seen(_)) {
            self.records.insert(key, record);
        }
    }
}

impl Durable {
    /// Names and digests are hidden by a keyed hash, since a plain one of a short argument could be guessed.
    fn row(&self, key: &Key) -> String {
        let (prefix, hide) = (&self.prefix, |name: &str| self.database.keys.hide(&[&self.prefix, name]));
        match key {
            Key::Head => format!("{prefix}{HEAD}"),
            Key::Holds => format!("{prefix}holds"),
            Key::Labels => format!("{prefix}labels"),
            Key::Said => format!("{prefix}x/said"),
            Key::Secrets => format!("{prefix}x/secrets"),
            Key::Facts(bucket) => format!("{prefix}x/facts/{}", hide(&bucket.to_string())),
            Key::Seen(place) => format!("{prefix}x/seen/{place}"),
            Key::Meter(id) | Key::TenantMeter(id) => format!("{prefix}meter/{}", hide(&id.to_string())),
            Key::Admitted(position) => format!("{prefix}x/admitted/{position:012}"),
            Key::Ticket(name) => format!("{prefix}x/ticket/{}", hide(name)),
            Key::Workflow => format!("{prefix}flow"),
            Key::Run(id) => format!("{prefix}{RUNS}{id:x}"),
            Key::Parked(id) => format!("{prefix}{PARKED}{id:x}"),
            Key::Tool(name) => format!("{prefix}tool/{}", hide(name)),
            Key::Match(digest) => format!("{prefix}x/match/{}", hide(&digest.to_string())),
            Key::History(position) => format!("{prefix}x/past/{position:012}"),
        }
    }

    fn load_version(&self, cache: &mut Cache) -> Result<i64> {
        let row = self.database.backend.get(&self.prefix)?;
        let version = row.as_ref().map_or(0, |row| row.version);
        cache.is_listed = row.is_some_and(|row| !row.value.is_empty());
        if cache.version.replace(version) != Some(version) {
            cache.records.clear();
        }
        Ok(version)
    }
}

impl View for Durable {
    fn get(&self, key: &Key) -> Result<Option<Record>> {
        let mut cache = self.cache.lock();
        if let Some(record) = cache.records.get(key) {
            return Ok(record.clone());
        }
        let record = self.database.get(&self.row(key))?.map(|(record, _)| record);
        cache.keep(key.clone(), record.clone());
        Ok(record)
    }
}

impl Conversation for Durable {
    fn version(&self) -> Result<u64> {
        let mut cache = self.cache.lock();
        cache.version.map_or_else(|| self.load_version(&mut cache), Ok).map(i64::cast_unsigned)
    }

    fn refresh(&self) -> Result<()> {
        self.load_version(&mut self.cache.lock()).map(drop)
    }

    fn commit(&self, version: u64, change: Change, batch: Option<Batch>) -> Result<bool> {
        let (version, mut batch) = (version.cast_signed(), batch.unwrap_or_else(|| self.database.batch()));
        batch.expect(&self.prefix, version);
        for (key, record) in &change.0 {
            match record {
                Some(record) => batch.put(Some(&self.tenant), self.row(key), record)?,
                None => batch.write(self.row(key), None),
            }
        }
        let mut cache = self.cache.lock();
        if cache.version != Some(version) {
            return Ok(false);
        }
        batch.mark_used(&self.prefix, cache.is_listed);
        let committed = batch.commit();
        if let Ok(true) = committed {
            (cache.version, cache.is_listed) = (Some(version + 1), true);
            change.0.into_iter().for_each(|(key, record)| cache.keep(key, record));
        } else {
            *cache = Cache::default();
        }
        committed
    }
}
