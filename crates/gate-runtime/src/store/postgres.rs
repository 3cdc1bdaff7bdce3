//! The shared store. One advisory lock orders all writers, as one chain of records needs.

use std::error::Error;
use std::time::Duration;

use gate_core::StateError;
use parking_lot::Mutex;
use postgres::{Client, Config, SimpleQueryMessage, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::backend::{Backend, Commit, PAGE_BYTES, Result, Row, end_of};
use super::fork::Busy;
use super::postgres_tls;
use crate::audit::chain::{Entry, Head};

/// The number spells "GATE".
const LOCK: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; DO 'BEGIN PERFORM pg_advisory_xact_lock(1195463749); END';";
const TABLES: &str = r#"
    CREATE TABLE IF NOT EXISTS gate_records (key text COLLATE "C" PRIMARY KEY, version bigint NOT NULL, value bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS gate_log (
        seq bigint PRIMARY KEY, time bigint NOT NULL, key_id bigint NOT NULL, body bytea NOT NULL, link bytea NOT NULL
    );"#;
const HEAD: &str = "SELECT seq, time, encode(link, 'hex') FROM gate_log ORDER BY seq DESC LIMIT 1";
const WRITE: &str = "
    WITH holds AS (
        SELECT NOT EXISTS (
            SELECT FROM unnest($1::text[], $2::bigint[]) AS expected (key, version)
            WHERE expected.version <> coalesce((SELECT version FROM gate_records WHERE key = expected.key), 0)
        ) AS ok
    ), put AS (
        INSERT INTO gate_records SELECT key, 1, value FROM unnest($3::text[], $4::bytea[]) AS new (key, value), holds WHERE ok
        ON CONFLICT (key) DO UPDATE SET version = gate_records.version + 1, value = excluded.value
    ), deleted AS (
        DELETE FROM gate_records USING holds WHERE ok AND key = ANY ($5::text[])
    ), appended AS (
        INSERT INTO gate_log
        SELECT new.* FROM unnest($6::bigint[], $7::bigint[], $8::bigint[], $9::bytea[], $10::bytea[]) AS new, holds WHERE ok
    )
    SELECT ok FROM holds";
const ENTRIES: &str = "
    SELECT seq, time, key_id, body, link FROM (
        SELECT *, sum(length(body)) OVER (ORDER BY seq) - length(body) AS before
        FROM (SELECT * FROM gate_log WHERE seq > $1 ORDER BY seq LIMIT $2) AS page
    ) AS sized WHERE before < $3::bigint ORDER BY seq";

pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    sync: bool,
    open: Mutex<Option<Open>>,
}

struct Open {
    client: Client,
    get: Statement,
    write: Statement,
    /// A COMMIT has been sent, and may have taken effect.
    committing: bool,
}

impl Postgres {
    pub fn new(url: &str, sync: bool) -> Result<Self> {
        let (mut config, tls) = postgres_tls::configure(url)?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(5));
        }
        config.tcp_user_timeout(Duration::from_secs(15)).keepalives_idle(Duration::from_secs(15));
        Ok(Self { config, tls, sync, open: Mutex::default() })
    }

    /// Without it, nothing has been stored here yet.
    pub fn has_tables(&self) -> Result<bool> {
        let _busy = Busy::begin();
        blocking(|| {
            self.config.connect(self.tls.clone()).and_then(|mut client| has_tables(&mut client)).map_err(failure)
        })
    }

    fn connect(&self) -> std::result::Result<Open, postgres::Error> {
        let mut client = self.config.connect(self.tls.clone())?;
        // A frozen process must not keep the lock from the others.
        client.batch_execute("SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s'")?;
        if self.sync {
            client.batch_execute("SET synchronous_commit = on")?;
        }
        // Checked first, since a role that may only use the tables cannot run CREATE at all.
        if !has_tables(&mut client)? {
            client.batch_execute(&format!("{LOCK} {TABLES} COMMIT"))?;
        }
        let (get, write) = (client.prepare("SELECT * FROM gate_records WHERE key = $1")?, client.prepare(WRITE)?);
        Ok(Open { client, get, write, committing: false })
    }

    /// A connection that has gone stale is replaced, unless that could commit the same work twice.
    fn with<T>(&self, work: impl Fn(&mut Open) -> std::result::Result<T, postgres::Error>) -> Result<T> {
        let _busy = Busy::begin();
        blocking(|| {
            let mut slot = self.open.lock();
            loop {
                let was_open = slot.is_some();
                let mut open = slot.take().map_or_else(|| self.connect(), Ok).map_err(failure)?;
                match work(&mut open) {
                    Ok(done) => {
                        *slot = Some(open);
                        return Ok(done);
                    }
                    Err(error)
                        if was_open
                            && !open.committing
                            && error.as_db_error().is_none_or(|e| e.severity() == "FATAL") => {}
                    Err(error) => return Err(failure(error)),
                }
            }
        })
    }
}

impl Backend for Postgres {
    fn get(&self, key: &str) -> Result<Option<Row>> {
        self.with(|open| open.client.query_opt(&open.get, &[&key])?.map(row).transpose())
    }

    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<Row>> {
        const SCAN: &str = "SELECT * FROM gate_records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.with(|open| open.client.query(SCAN, &[&prefix, &end_of(prefix), &limit])?.into_iter().map(row).collect())
    }

    fn commit(&self, commit: &Commit) -> Result<bool> {
        let (keys, versions): (Vec<&String>, Vec<i64>) =
            commit.expected.iter().map(|(key, version)| (key, version)).unzip();
        let (put, values): (Vec<_>, Vec<_>) =
            commit.writes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).unzip();
        let deleted: Vec<_> = commit.writes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key).collect();
        self.with(|open| {
            let mut head = head(&open.client.simple_query(&format!("{LOCK} {HEAD}"))?);
            let events =
                commit.events.iter().flat_map(|(chain, events)| events.iter().map(move |event| (chain, event)));
            let (seqs, times, key_ids, bodies, links): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) = events
                .map(|(chain, event)| {
                    head = chain.extend(&head, event);
                    (head.seq, head.time, event.key_id, &event.body, head.link.to_vec())
                })
                .collect();
            let written = open.client.query_one(
                &open.write,
                &[&keys, &versions, &put, &values, &deleted, &seqs, &times, &key_ids, &bodies, &links],
            )?;
            let holds = written.try_get(0)?;
            if let Some(seq) = commit.prune.filter(|_| holds) {
                open.client.execute("DELETE FROM gate_log WHERE seq <= $1", &[&seq])?;
            }
            if let Some(prefix) = commit.clear.as_ref().filter(|_| holds) {
                const CLEAR: &str = "DELETE FROM gate_records WHERE key >= $1 AND key < $2 AND key <> ALL ($3)";
                open.client.execute(CLEAR, &[prefix, &end_of(prefix), &put])?;
            }
            open.committing = true;
            open.client.batch_execute("COMMIT")?;
            open.committing = false;
            Ok(holds)
        })
    }

    fn entries(&self, after: i64, limit: usize) -> Result<Vec<Entry>> {
        let entry = |row: postgres::Row| {
            Ok(Entry {
                seq: row.try_get(0)?,
                time: row.try_get(1)?,
                key_id: row.try_get(2)?,
                body: row.try_get(3)?,
                link: row.try_get(4)?,
            })
        };
        self.with(|open| {
            open.client
                .query(ENTRIES, &[&after, &(limit as i64), &(PAGE_BYTES as i64)])?
                .into_iter()
                .map(entry)
                .collect()
        })
    }

    fn last_seq(&self) -> Result<i64> {
        self.with(|open| Ok(head(&open.client.simple_query(HEAD)?).seq))
    }

    fn disconnect(&self) {
        blocking(|| *self.open.lock() = None);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.disconnect();
    }
}

/// The client has a runtime of its own, which cannot be entered from a task of another.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    use tokio::runtime::{Handle, RuntimeFlavor};
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

fn has_tables(client: &mut Client) -> std::result::Result<bool, postgres::Error> {
    client.query_one("SELECT to_regclass('gate_records') IS NOT NULL", &[])?.try_get(0)
}

fn head(messages: &[SimpleQueryMessage]) -> Head {
    let read = |message: &SimpleQueryMessage| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        let link = blake3::Hash::from_hex(row.get(2)?).map_or([0; 32], Into::into);
        Some(Head { seq: row.get(0)?.parse().ok()?, time: row.get(1)?.parse().ok()?, link })
    };
    messages.iter().find_map(read).unwrap_or_default()
}

fn row(row: postgres::Row) -> std::result::Result<Row, postgres::Error> {
    Ok(Row { key: row.try_get(0)?, version: row.try_get(1)?, value: row.try_get(2)? })
}

fn failure(error: postgres::Error) -> StateError {
    let cause = error.source().map_or(String::new(), |cause| format!(": {cause}"));
    let help = if cause.contains("UnknownIssuer") {
        "; name the server's CA with sslrootcert=FILE in the URL"
    } else if cause.contains("does not support TLS") {
        "; on a network that you trust, add sslmode=disable to the URL"
    } else {
        ""
    };
    StateError(format!("the PostgreSQL store failed: {error}{cause}{help}"))
}
