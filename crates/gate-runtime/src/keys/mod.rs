//! Data keys: one for each tenant, and one for the store itself. They are stored wrapped by a master key, and unwrapped
//! once in each process.

mod cipher;
mod kms;
mod master;
mod vault;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gate_core::StateError;
use parking_lot::RwLock;
use smol_str::SmolStr;

pub(crate) use self::cipher::{Cipher, random};
pub use self::master::Master;
use crate::audit::chain::Chain;
use crate::store::backend::{Backend, Commit, Result, Row};
use crate::system;

/// How long a process goes on using a tenant's key after another process has rotated it.
const ROTATION_DELAY: Duration = Duration::from_secs(5);
const STORE_KEY: i64 = 0;

pub struct Keyring {
    backend: Arc<dyn Backend>,
    master: Master,
    own: Arc<DataKey>,
    pub(crate) chain: Chain,
    naming: [u8; 32],
    unwrapped: RwLock<HashMap<i64, Arc<DataKey>>>,
    current: RwLock<HashMap<SmolStr, (Arc<DataKey>, Instant)>>,
}

pub struct DataKey {
    pub id: i64,
    /// Empty for the store's own key.
    pub tenant: SmolStr,
    pub created: i64,
    pub(crate) cipher: Cipher,
}

/// What the master key wraps. The id and the tenant are inside, so that keys cannot be swapped.
#[derive(serde::Serialize, serde::Deserialize)]
struct Wrapped {
    id: i64,
    tenant: SmolStr,
    created: i64,
    #[serde(with = "serde_bytes")]
    secret: [u8; 32],
}

impl Keyring {
    /// `master` is told whether the store is new: only then may a key file be made.
    pub(crate) fn open(backend: Arc<dyn Backend>, master: impl FnOnce(bool) -> Result<Master>) -> Result<Self> {
        let mut stored = backend.get(&row_of(STORE_KEY))?;
        let master = master(stored.is_none() && backend.last_seq()? == 0)?;
        let own = loop {
            if let Some(row) = stored {
                break unwrap(&master, &row)?;
            }
            if backend.last_seq()? > 0 && backend.get(&row_of(STORE_KEY))?.is_none() {
                return Err(StateError("the store has records, but its own key has been removed".into()));
            }
            let writes = vec![wrap(&master, &Wrapped::generate(STORE_KEY, "")?)?];
            backend.commit(&Commit { expected: vec![(row_of(STORE_KEY), 0)], writes, ..Commit::default() })?;
            stored = backend.get(&row_of(STORE_KEY))?;
        };
        let derive = |purpose| blake3::derive_key(purpose, &own.secret);
        let (chain, naming) = (Chain::new(derive("GATE 1 audit chain")), derive("GATE 1 row names"));
        let own = own.into_key();
        Ok(Self { backend, master, own, chain, naming, unwrapped: RwLock::default(), current: RwLock::default() })
    }

    /// A name that gives nothing away, for a row's key.
    pub(crate) fn hide(&self, parts: &[&str]) -> String {
        let mut hasher = blake3::Hasher::new_keyed(&self.naming);
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
        }
        hasher.finalize().to_hex().chars().take(32).collect()
    }

    /// The key to seal with, made on first use.
    pub(crate) fn current(&self, tenant: Option<&str>) -> Result<Arc<DataKey>> {
        let Some(tenant) = tenant else { return Ok(self.own.clone()) };
        if let Some((key, _)) = self.current.read().get(tenant).filter(|(_, since)| since.elapsed() < ROTATION_DELAY) {
            return Ok(key.clone());
        }
        let key = loop {
            match self.backend.get(&self.pointer(tenant))? {
                Some(row) => break self.by_id(row.value.first_chunk().map_or(-1, |id| i64::from_be_bytes(*id)))?,
                None => self.add(tenant, Some(0))?,
            }
        };
        if key.tenant != tenant {
            return Err(StateError("a tenant's key in the store was swapped".into()));
        }
        self.current.write().insert(tenant.into(), (key.clone(), Instant::now()));
        Ok(key)
    }

    pub(crate) fn by_id(&self, id: i64) -> Result<Arc<DataKey>> {
        if let Some(key) = self.unwrapped.read().get(&id).or((id == STORE_KEY).then_some(&self.own)) {
            return Ok(key.clone());
        }
        let row = self.backend.get(&row_of(id))?.ok_or_else(|| StateError(format!("the store has no key {id:x}")))?;
        let key = unwrap(&self.master, &row)?.into_key();
        self.unwrapped.write().insert(id, key.clone());
        Ok(key)
    }

    pub(crate) fn exists(&self, id: i64) -> Result<bool> {
        Ok(self.backend.get(&row_of(id))?.is_some())
    }

    /// The tenants' keys, oldest first.
    pub fn list(&self) -> Result<Vec<Arc<DataKey>>> {
        let rows = self.backend.scan("key/", usize::MAX)?;
        let mut keys = rows.iter().map(|row| Ok(unwrap(&self.master, row)?.into_key())).collect::<Result<Vec<_>>>()?;
        keys.retain(|key| key.id != STORE_KEY);
        keys.sort_by_key(|key| key.created);
        Ok(keys)
    }

    /// New records use a new key; old ones keep theirs.
    pub fn rotate(&self, tenant: &str) -> Result<()> {
        self.add(tenant, None)?;
        self.current.write().remove(tenant);
        Ok(())
    }

    /// Wraps every data key with another master key, in one commit. Returns how many there are.
    pub fn rewrap(&self, new: &Master) -> Result<usize> {
        loop {
            let expected = vec![self.guard()?];
            let rows = self.backend.scan("key/", usize::MAX)?;
            let writes = rows.iter().map(|row| wrap(new, &unwrap(&self.master, row)?)).collect::<Result<Vec<_>>>()?;
            // Proves that the new key can also unwrap, before the old wrapping is gone.
            if let Some((key, Some(value))) = writes.first().cloned() {
                unwrap(new, &Row { key, version: 0, value })?;
            }
            let writes = writes.into_iter().chain([("keys".to_owned(), Some(Vec::new()))]).collect();
            if self.backend.commit(&Commit { expected, writes, ..Commit::default() })? {
                return Ok(rows.len());
            }
        }
    }

    /// With `pointer_version`, it gives way to a key that someone else has made meanwhile.
    fn add(&self, tenant: &str, pointer_version: Option<i64>) -> Result<()> {
        let id = (i64::from_le_bytes(random()?) & i64::MAX).max(1);
        let (key, pointer) = (wrap(&self.master, &Wrapped::generate(id, tenant)?)?, self.pointer(tenant));
        loop {
            let expected =
                std::iter::once(self.guard()?).chain(pointer_version.map(|version| (pointer.clone(), version)));
            let writes =
                vec![key.clone(), (pointer.clone(), Some(id.to_be_bytes().into())), ("keys".into(), Some(Vec::new()))];
            if self.backend.commit(&Commit { expected: expected.collect(), writes, ..Commit::default() })?
                || pointer_version.is_some()
            {
                return Ok(());
            }
        }
    }

    /// The version of the set of keys, once it is sure that our master key is still the store's.
    fn guard(&self) -> Result<(String, i64)> {
        let version = self.backend.get("keys")?.map_or(0, |row| row.version);
        self.backend.get(&row_of(STORE_KEY))?.map(|row| unwrap(&self.master, &row)).transpose()?;
        Ok(("keys".into(), version))
    }

    fn pointer(&self, tenant: &str) -> String {
        format!("tenant/{}", self.hide(&[tenant]))
    }
}

impl Wrapped {
    fn generate(id: i64, tenant: &str) -> Result<Self> {
        Ok(Self { id, tenant: tenant.into(), created: system::now(), secret: random()? })
    }

    fn into_key(self) -> Arc<DataKey> {
        let cipher = Cipher::new(&blake3::derive_key("GATE 1 records", &self.secret));
        Arc::new(DataKey { id: self.id, tenant: self.tenant, created: self.created, cipher })
    }
}

fn row_of(id: i64) -> String {
    format!("key/{id:016x}")
}

fn wrap(master: &Master, key: &Wrapped) -> Result<(String, Option<Vec<u8>>)> {
    let plain = rmp_serde::to_vec_named(key).map_err(|error| StateError(error.to_string()))?;
    Ok((row_of(key.id), Some(master.wrap(&plain)?)))
}

fn unwrap(master: &Master, row: &Row) -> Result<Wrapped> {
    let key = rmp_serde::from_slice(&master.unwrap(&row.value)?).ok().filter(|key: &Wrapped| row_of(key.id) == row.key);
    key.ok_or_else(|| StateError("a key in the store is damaged, or was swapped".into()))
}
