//! What the console knows of the audit log. The log is encrypted, so its totals and its index are kept in memory,
//! and built again at each start.

mod entry;
mod index;
mod totals;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gate_core::StateError;
use gate_runtime::audit::Verified;
use gate_runtime::store::Database;
use gate_runtime::tokens::Identity;
use parking_lot::{Mutex, RwLock};
use serde_json::json;

pub use self::entry::{Entry, Search};
use self::index::{BLOCK, Index, MAX_RECORDS};
use self::totals::Totals;
pub use self::totals::{Counts, HOUR, Summary};

const POLL: Duration = Duration::from_millis(250);
/// The log is checked again after this many times as long as the last check took.
const VERIFY_PAUSE: u32 = 500;
const PAGE: usize = 500;
/// One page of a search decrypts at most this many blocks, and then offers to go on.
const MAX_BLOCKS_READ: usize = 256;

pub struct Activity {
    database: Arc<Database>,
    known: RwLock<Known>,
    chain: Mutex<Option<Check>>,
    verifier: OnceLock<Thread>,
    is_store_up: AtomicBool,
}

#[derive(Default)]
struct Known {
    index: Index,
    totals: Totals,
    last_seq: i64,
    is_caught_up: bool,
}

#[derive(Clone)]
pub struct Check {
    pub time: i64,
    pub records: i64,
    pub fault: Option<String>,
}

pub struct Found {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// Where to go on from, if there may be more.
    pub before: Option<i64>,
}

impl Activity {
    pub fn follow(database: Arc<Database>) -> std::io::Result<Arc<Self>> {
        let (known, chain, verifier) = Default::default();
        let activity = Arc::new(Self { database, known, chain, verifier, is_store_up: true.into() });
        let (reader, verifier) = (activity.clone(), activity.clone());
        thread::Builder::new().name("gate-index".into()).spawn(move || {
            loop {
                let read = reader.read_on();
                reader.is_store_up.store(read.is_ok(), Relaxed);
                if !read.is_ok_and(|has_more| has_more) {
                    thread::sleep(POLL);
                }
            }
        })?;
        let verifier = thread::Builder::new().name("gate-verify".into()).spawn(move || verifier.verify_for_ever())?;
        activity.verifier.get_or_init(|| verifier.thread().clone());
        Ok(activity)
    }

    pub fn is_store_up(&self) -> bool {
        self.is_store_up.load(Relaxed)
    }

    pub fn is_caught_up(&self) -> bool {
        self.known.read().is_caught_up
    }

    /// `None` while a check that was asked for is running.
    pub fn chain(&self) -> Option<Check> {
        self.chain.lock().clone()
    }

    pub fn verify_now(&self) {
        self.chain.lock().take_if(|check| check.fault.is_none());
        self.verifier.get().into_iter().for_each(Thread::unpark);
    }

    /// `tenants` is `None` for all of them.
    pub fn summary(&self, tenants: Option<&[String]>, columns: usize, hours_each: i64) -> Summary {
        self.known.read().totals.summary(tenants, columns, hours_each)
    }

    pub fn search(&self, viewer: &Identity, search: &Search, limit: usize) -> Result<Found, StateError> {
        let (query, mut before, mut entries) = (search.query(viewer), search.before.unwrap_or(i64::MAX), Vec::new());
        for _ in 0..MAX_BLOCKS_READ {
            let Some(first) = self.known.read().index.block_before(before, &query) else {
                return Ok(Found { entries, before: None });
            };
            let records = self.database.records_after(first - 1, BLOCK as usize)?.0;
            let block = records.iter().rev().filter(|record| record.seq < before.min(first + BLOCK));
            entries.extend(
                block
                    .filter(|record| viewer.sees(&record.tenant))
                    .filter_map(Entry::read)
                    .filter(|entry| query.matches(entry)),
            );
            before = first;
            if entries.len() >= limit {
                entries.truncate(limit);
                before = entries.last().map_or(before, |entry| entry.seq);
                break;
            }
        }
        Ok(Found { entries, before: Some(before) })
    }

    /// Says whether there may be more already.
    fn read_on(&self) -> Result<bool, StateError> {
        let mut after = self.known.read().last_seq;
        if after == 0 {
            after = (self.database.log_range()?.1 - MAX_RECORDS).max(0);
        }
        let (records, last_seq) = self.database.records_after(after, PAGE)?;
        let entries: Vec<_> = records.iter().filter_map(Entry::read).collect();
        let known = &mut *self.known.write();
        for entry in &entries {
            known.totals.add(entry);
            known.index.add(entry);
        }
        known.is_caught_up |= last_seq == after;
        known.last_seq = last_seq;
        Ok(records.len() == PAGE || !known.is_caught_up)
    }

    /// Each check is against the last one's head, so that records cut from the end show too.
    fn verify_for_ever(&self) {
        let mut saved: Option<(i64, String)> = None;
        loop {
            let start = Instant::now();
            let first = self.database.log_range().map_or(0, |(first, _)| first);
            let head = saved.as_ref().filter(|(seq, _)| *seq >= first).map(|(_, token)| token.as_str());
            let (records, fault) = match self.database.verify_log(head, drop) {
                Ok(Verified::Whole { records, head }) => {
                    saved = Some((head.seq, head.token()));
                    (records, None)
                }
                Ok(Verified::Broken { seq, cause }) => (0, Some(format!("record {seq}: {cause}"))),
                Err(error) => (0, Some(format!("it could not be read: {error}"))),
            };
            fault.iter().for_each(|fault| super::log("error", "audit log does not verify", json!({"cause": fault})));
            *self.chain.lock() = Some(Check { time: gate_runtime::now(), records, fault });
            // Expired sessions go with each round.
            let _ = self.database.tokens();
            thread::park_timeout(
                (start.elapsed() * VERIFY_PAUSE).clamp(Duration::from_secs(30), Duration::from_secs(3_600)),
            );
        }
    }
}
