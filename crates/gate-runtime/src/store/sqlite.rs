//! The embedded store.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use gate_core::StateError;
use gate_core::policy::Pace;
use parking_lot::ReentrantMutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior, params};

use super::backend::{Backend, Commit, PAGE_BYTES, Result, Row, end_of};
use super::fork::Busy;
use crate::audit::chain::{Entry, Head};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS gate_records (key TEXT PRIMARY KEY, version INTEGER NOT NULL, value BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS gate_log (
        seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, key_id INTEGER NOT NULL, body BLOB NOT NULL, link BLOB NOT NULL
    );";
/// The link is null, and so the insert fails, unless the entry follows the last one.
const APPEND: &str =
    "INSERT INTO gate_log VALUES (?1, ?2, ?3, ?4, iif(ifnull((SELECT max(seq) FROM gate_log), 0) = ?1 - 1, ?5, NULL))";
/// The next process reads all of it again.
const BRIEF_LOG_BYTES: u64 = 256 << 10;
const LOCK_POLL: Duration = Duration::from_micros(500);
const LOCK_POLLS: i32 = 60_000;

pub struct Sqlite {
    path: PathBuf,
    sync: bool,
    pace: Pace,
    /// A group holds it throughout, while its own commits take it again.
    open: ReentrantMutex<RefCell<Option<Open>>>,
}

struct Open {
    connection: Connection,
    /// The last entry that this connection saw.
    head: Option<Head>,
    /// Inside a group: whether all has gone well so far.
    group: Option<bool>,
}

impl Sqlite {
    /// The file must exist, if only empty: one that has gone must not come back as a new store.
    pub fn new(path: PathBuf, sync: bool, pace: Pace) -> Self {
        Self { path, sync, pace, open: ReentrantMutex::default() }
    }

    fn connect(&self) -> rusqlite::Result<Open> {
        let mut connection = Connection::open_with_flags(
            &self.path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        // SQLite's own handler backs off to 100 ms, and a busy neighbour would starve it.
        connection.busy_handler(Some(wait_for_lock))?;
        // Each commit writes whole pages, and most add one small entry.
        let sync = if self.sync { "FULL" } else { "NORMAL" };
        let cache_kib = if self.pace == Pace::Busy { 64 << 10 } else { 1 << 10 };
        let setup = format!(
            "PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = {sync}; PRAGMA fullfsync = {}; PRAGMA wal_autocheckpoint = 4000; PRAGMA cache_size = -{cache_kib}; {TABLES}",
            self.sync
        );
        // Switching to WAL does not wait for a lock by itself.
        let mut polls = 0;
        while let Err(error) = connection.execute_batch(&setup) {
            polls += 1;
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait_for_lock(polls * 60) {
                return Err(error);
            }
        }
        Ok(Open { connection, head: None, group: None })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Open) -> rusqlite::Result<T>) -> Result<T> {
        let _busy = Busy::begin();
        let locked = self.open.lock();
        let mut slot = locked.borrow_mut();
        let done = match &mut *slot {
            Some(open) => work(open),
            None => self.connect().and_then(|open| work(slot.insert(open))),
        };
        slot.iter_mut().flat_map(|open| &mut open.group).for_each(|is_sound| *is_sound &= done.is_ok());
        done.map_err(|error| StateError(format!("the SQLite store failed: {error}")))
    }
}

/// Closing folds the write-ahead log into the file, with several syncs. Brief processes let it build up first.
impl Drop for Sqlite {
    fn drop(&mut self) {
        let is_short = || self.path.with_extension("db-wal").metadata().is_ok_and(|log| log.len() < BRIEF_LOG_BYTES);
        if let Some(open) = self.open.get_mut().get_mut().as_ref().filter(|_| self.pace == Pace::Brief && is_short()) {
            let _ = open.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

impl Backend for Sqlite {
    fn get(&self, key: &str) -> Result<Option<Row>> {
        self.with(|open| {
            open.connection.prepare_cached("SELECT * FROM gate_records WHERE key = ?")?.query_row([key], row).optional()
        })
    }

    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<Row>> {
        self.with(|open| {
            let mut query =
                open.connection.prepare_cached("SELECT * FROM gate_records WHERE key >= ? AND key < ? ORDER BY key")?;
            query.query_map([prefix, &end_of(prefix)], row)?.take(limit).collect()
        })
    }

    fn commit(&self, commit: &Commit) -> Result<bool> {
        self.with(|open| match open.group {
            None => Ok(open.append_alone(commit)? || open.transact(commit)?),
            Some(true) => apply(&open.connection, commit, &mut open.head),
            Some(false) => Err(rusqlite::Error::InvalidQuery),
        })
    }

    fn group(&self, work: &mut dyn FnMut()) -> Result<()> {
        let _held = self.open.lock();
        let begun = self.with(|open| {
            (open.head, open.group) = (None, Some(true));
            open.connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])
        });
        work();
        let ended = self.with(|open| {
            let ended = match open.group.take() {
                Some(true) => open.connection.prepare_cached("COMMIT").and_then(|mut commit| commit.execute([])),
                _ => Err(rusqlite::Error::InvalidQuery),
            };
            ended.inspect_err(|_| (open.head, _) = (None, open.connection.execute_batch("ROLLBACK")))
        });
        begun.and(ended).map(drop)
    }

    fn entries(&self, after: i64, limit: usize) -> Result<Vec<Entry>> {
        self.with(|open| {
            let mut query = open.connection.prepare_cached("SELECT * FROM gate_log WHERE seq > ? ORDER BY seq")?;
            let (mut rows, mut page, mut bytes) = (query.query([after])?, Vec::new(), 0);
            while page.len() < limit
                && bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                // A column of the wrong type has been tampered with, and must fail the check, not the reading.
                let (number, blob) = (|n| row.get(n).unwrap_or(-1), |n| row.get::<_, Vec<u8>>(n).unwrap_or_default());
                let entry =
                    Entry { seq: row.get(0)?, time: number(1), key_id: number(2), body: blob(3), link: blob(4) };
                bytes += entry.body.len();
                page.push(entry);
            }
            Ok(page)
        })
    }

    fn last_seq(&self) -> Result<i64> {
        self.with(|open| Ok(head(&open.connection)?.seq))
    }

    fn disconnect(&self) {
        self.open.lock().take();
    }
}

impl Open {
    /// The usual commit is one entry and nothing else. If nobody else has written since, it takes one statement.
    fn append_alone(&mut self, commit: &Commit) -> rusqlite::Result<bool> {
        let (Some(head), Some((chain, events))) = (self.head.take(), &commit.events) else { return Ok(false) };
        let ([event], [], [], None) = (&**events, &*commit.expected, &*commit.writes, commit.prune) else {
            return Ok(false);
        };
        let next = chain.extend(&head, event);
        match self.connection.prepare_cached(APPEND)?.execute(params![
            next.seq,
            next.time,
            event.key_id,
            event.body,
            next.link
        ]) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => Ok(false),
            appended => appended.map(|_| self.head.replace(next).is_none()),
        }
    }

    fn transact(&mut self, commit: &Commit) -> rusqlite::Result<bool> {
        let (transaction, mut last) =
            (self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?, None);
        let holds = apply(&transaction, commit, &mut last)?;
        transaction.commit()?;
        self.head = last;
        Ok(holds)
    }
}

/// Nothing is written unless every version holds. `last` is the log's head, if this transaction knows it.
fn apply(transaction: &Connection, commit: &Commit, last: &mut Option<Head>) -> rusqlite::Result<bool> {
    for (key, expected) in &commit.expected {
        let mut query = transaction.prepare_cached("SELECT version FROM gate_records WHERE key = ?")?;
        if query.query_row([key], |row| row.get(0)).optional()?.unwrap_or(0) != *expected {
            return Ok(false);
        }
    }
    if let Some(prefix) = &commit.clear {
        const CLEAR: &str =
            "DELETE FROM gate_records WHERE key >= ? AND key < ? AND key NOT IN (SELECT value FROM json_each(?))";
        let written = serde_json::Value::from_iter(commit.writes.iter().map(|(key, _)| key.as_str()));
        transaction.execute(CLEAR, [prefix, &end_of(prefix), &written.to_string()])?;
    }
    for (key, value) in &commit.writes {
        const PUT: &str =
            "INSERT INTO gate_records VALUES (?1, 1, ?2) ON CONFLICT DO UPDATE SET version = version + 1, value = ?2";
        match value {
            Some(value) => transaction.prepare_cached(PUT)?.execute(params![key, value])?,
            None => transaction.prepare_cached("DELETE FROM gate_records WHERE key = ?")?.execute([key])?,
        };
    }
    if let Some((chain, events)) = &commit.events {
        let known = last.map_or_else(|| head(transaction), Ok)?;
        let last = last.insert(known);
        for event in events {
            *last = chain.extend(last, event);
            transaction.prepare_cached(APPEND)?.execute(params![
                last.seq,
                last.time,
                event.key_id,
                event.body,
                last.link
            ])?;
        }
    }
    if let Some(seq) = commit.prune {
        transaction.execute("DELETE FROM gate_log WHERE seq <= ?", [seq])?;
    }
    Ok(true)
}

fn head(connection: &Connection) -> rusqlite::Result<Head> {
    let mut query = connection.prepare_cached("SELECT seq, time, link FROM gate_log ORDER BY seq DESC LIMIT 1")?;
    let last = query.query_row([], |row| {
        Ok(Head::new(row.get(0)?, row.get(1).unwrap_or(0), &row.get::<_, Vec<u8>>(2).unwrap_or_default()))
    });
    Ok(last.optional()?.unwrap_or_default())
}

fn row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    Ok(Row { key: row.get(0)?, version: row.get(1)?, value: row.get(2)? })
}

fn wait_for_lock(polls: i32) -> bool {
    std::thread::sleep(LOCK_POLL);
    polls < LOCK_POLLS
}
