//! A backend with its keys: everything that goes in is sealed here.

use std::fs::{DirBuilder, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gate_core::StateError;
use gate_core::policy::StoreSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::{Backend, Commit, Result, Row};
use super::fork;
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use super::volatile::Volatile;
use crate::audit::chain::Sealed;
use crate::keys::{Keyring, Master};
use crate::system;

/// Covers the tables, the keys of rows, and every encoding inside them.
const FORMAT: &str = "1";
const FILE_NAME: &str = "gate.db";

pub struct Database {
    pub(crate) backend: Arc<dyn Backend>,
    pub keys: Keyring,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Memory,
    Sqlite(PathBuf),
    Postgres,
}

impl Database {
    pub fn in_memory() -> Result<Self> {
        let backend: Arc<dyn Backend> = Arc::new(Volatile::default());
        Ok(Self { keys: Keyring::open(backend.clone(), |_| Master::random())?, backend, kind: Kind::Memory })
    }

    /// Without `create`, a store that does not exist is an error.
    pub fn open(settings: &StoreSettings, create: bool) -> Result<Self> {
        let location = settings.location.0.as_str();
        let (backend, kind): (Arc<dyn Backend>, _) = match location.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                let postgres = Postgres::new(location, settings.sync)?;
                if !create && !postgres.has_tables()? {
                    return Err(StateError("there is no GATE store in this database".into()));
                }
                (Arc::new(postgres), Kind::Postgres)
            }
            Some(_) => return Err(StateError("a store is a folder or a postgres:// URL".into())),
            None if ["host=", "dbname=", "password="].iter().any(|key| location.contains(key)) => {
                return Err(StateError("write a PostgreSQL store as a postgres:// URL".into()));
            }
            None => {
                let folder = system::local_path(location, &settings.folder);
                let file = folder.join(FILE_NAME);
                if !file.exists() {
                    let missing = || Err(std::io::Error::other("there is none"));
                    if create { create_private(&folder, &file) } else { missing() }
                        .map_err(|error| StateError(format!("cannot open a store in {}: {error}", folder.display())))?;
                }
                (Arc::new(Sqlite::new(file, settings.sync, settings.pace)), Kind::Sqlite(folder))
            }
        };
        fork::register(&backend);
        check_format(&*backend)?;
        let master = |is_new| Master::open(settings.key.as_deref(), &settings.folder, &kind, is_new);
        Ok(Self { keys: Keyring::open(backend.clone(), master)?, backend, kind })
    }

    pub fn is_durable(&self) -> bool {
        self.kind != Kind::Memory
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.keys.hide(&[]) == other.keys.hide(&[])
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { database: self, commit: Commit::default() }
    }

    /// Lets the commits of `work` share one transaction. Act on none of them before this returns, and after an error drop
    /// every run that took part. `work` must not be a tenant's first use, whose new key would be lost with it.
    pub fn in_one_commit(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.backend.group(work)
    }

    /// A sealed row's contents and version.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(T, i64)>> {
        self.backend.get(key)?.map(|row| Ok((self.unseal(&row)?, row.version))).transpose()
    }

    pub(crate) fn version(&self, key: &str) -> Result<i64> {
        Ok(self.backend.get(key)?.map_or(0, |row| row.version))
    }

    pub(crate) fn unseal<T: DeserializeOwned>(&self, row: &Row) -> Result<T> {
        let damaged = || StateError("a record in the store is damaged, or was changed".into());
        let (key_id, sealed) = row.value.split_first_chunk().ok_or_else(damaged)?;
        let plain = self.keys.by_id(i64::from_be_bytes(*key_id))?.cipher.open(sealed, row.key.as_bytes());
        rmp_serde::from_slice(&plain.ok_or_else(damaged)?).map_err(|_| damaged())
    }
}

/// Writes that take effect together, or not at all. A tenant of `None` is the store itself.
pub struct Batch<'a> {
    database: &'a Database,
    commit: Commit<'a>,
}

impl Batch<'_> {
    pub(crate) fn expect(&mut self, key: &str, version: i64) {
        self.commit.expected.push((key.to_owned(), version));
    }

    /// The row's key is authenticated with it, so that rows cannot be swapped.
    pub(crate) fn put(&mut self, tenant: Option<&str>, key: String, value: &impl Serialize) -> Result<()> {
        let data_key = self.database.keys.current(tenant)?;
        let plain = rmp_serde::to_vec_named(value).map_err(|error| StateError(error.to_string()))?;
        let sealed = [&data_key.id.to_be_bytes()[..], &data_key.cipher.seal(&plain, key.as_bytes())?].concat();
        self.write(key, Some(sealed));
        Ok(())
    }

    /// For rows that hold nothing private. `None` deletes.
    pub(crate) fn write(&mut self, key: String, value: Option<Vec<u8>>) {
        self.commit.writes.retain(|(earlier, _)| *earlier != key);
        self.commit.writes.push((key, value));
    }

    /// Adds a record to the audit log, if there is one.
    pub(crate) fn record(&mut self, tenant: Option<&str>, event: &impl Serialize) -> Result<()> {
        if !self.database.is_durable() {
            return Ok(());
        }
        let (keys, mut json) = (&self.database.keys, Vec::with_capacity(512));
        serde_json::to_writer(&mut json, event).map_err(|error| StateError(error.to_string()))?;
        let key = keys.current(tenant)?;
        let sealed = Sealed { time: system::now(), key_id: key.id, body: key.cipher.seal(&json, b"")? };
        self.commit.events.get_or_insert((&keys.chain, Vec::new())).1.push(sealed);
        Ok(())
    }

    pub(super) fn clear(&mut self, prefix: &str) {
        self.commit.clear = Some(prefix.to_owned());
    }

    pub(crate) fn prune(&mut self, through: i64) {
        self.commit.prune = Some(through);
    }

    /// False if an expected version no longer holds.
    pub fn commit(self) -> Result<bool> {
        let is_empty = self.commit.writes.is_empty() && self.commit.events.is_none();
        Ok(is_empty || self.database.backend.commit(&self.commit)?)
    }
}

fn check_format(backend: &dyn Backend) -> Result<()> {
    loop {
        match backend.get("format")?.map(|row| String::from_utf8_lossy(&row.value).into_owned()) {
            Some(format) if format == FORMAT => return Ok(()),
            Some(format) => {
                let format = gate_core::text::quote(&format);
                return Err(StateError(format!(
                    "the store has format {format} and this GATE reads {FORMAT}; upgrade GATE"
                )));
            }
            None => {
                let (expected, writes) = (vec![("format".into(), 0)], vec![("format".into(), Some(FORMAT.into()))]);
                backend.commit(&Commit { expected, writes, ..Commit::default() })?;
            }
        }
    }
}

/// SQLite gives its other files the same rights as this one.
fn create_private(folder: &Path, file: &Path) -> std::io::Result<()> {
    let (mut folders, mut files) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut files, 0o600);
    }
    let is_new = !folder.exists();
    folders.recursive(true).create(folder)?;
    // Otherwise `git add .` would publish the store together with its key.
    if is_new {
        std::fs::write(folder.join(".gitignore"), "*\n")?;
    }
    // Closing a second descriptor of the file would drop this process's locks on it, so it is never opened if it exists.
    match files.write(true).create_new(true).open(file) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
