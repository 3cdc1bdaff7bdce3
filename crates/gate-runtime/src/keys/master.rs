//! What wraps the data keys.

use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gate_core::StateError;

use super::cipher::{Cipher, random};
use super::kms::Kms;
use super::vault::Vault;
use crate::store::Kind;
use crate::store::backend::Result;
use crate::system;

/// Begins a key file, and gives its format's version.
const FILE_PREFIX: &str = "gate-key-1:";
const SHARED_DEFAULT: &str = "~/.config/gate/key";

pub struct Master {
    name: String,
    wrapper: Box<dyn Wrapper>,
}

pub(super) trait Wrapper: Send + Sync {
    fn wrap(&self, plain: &[u8]) -> std::result::Result<Vec<u8>, String>;
    fn unwrap(&self, wrapped: &[u8]) -> std::result::Result<Vec<u8>, String>;
}

impl Master {
    /// `written` is a key file, `vault://MOUNT/NAME` or `awskms://KEY_ID`. A missing file is made only with `create`.
    pub fn open(written: Option<&str>, folder: &Path, store: &Kind, create: bool) -> Result<Self> {
        let from_environment = std::env::var("GATE_KEY").ok().filter(|key| !key.is_empty());
        let folder = if written.is_some() { folder } else { Path::new("") };
        let written = written.or(from_environment.as_deref());
        let path = match (written, store) {
            (Some(written), _) => system::local_path(written, folder),
            (None, Kind::Sqlite(store)) => store.join("key"),
            (None, _) => system::local_path(SHARED_DEFAULT, folder),
        };
        let service = written.and_then(|written| written.split_once("://"));
        let name = written.filter(|_| service.is_some()).map_or_else(|| path.display().to_string(), str::to_owned);
        let wrapper: std::result::Result<Box<dyn Wrapper>, String> = match service {
            Some(("vault", key)) => Vault::new(key).map(|vault| Box::new(vault) as _),
            Some(("awskms", key)) => Kms::new(key).map(|kms| Box::new(kms) as _),
            Some(_) => Err("a key is a file, vault://MOUNT/NAME or awskms://KEY_ID".into()),
            None => read_key_file(&path, create)
                .map(|key| Box::new(Cipher::new(&key)) as _)
                .map_err(|error| error.to_string()),
        };
        let wrapper = wrapper.map_err(|cause| StateError(format!("cannot use the key {name}: {cause}")))?;
        Ok(Self { name, wrapper })
    }

    pub(crate) fn random() -> Result<Self> {
        Ok(Self { name: "in memory".into(), wrapper: Box::new(Cipher::new(&random()?)) })
    }

    pub(super) fn wrap(&self, plain: &[u8]) -> Result<Vec<u8>> {
        self.wrapper.wrap(plain).map_err(|cause| StateError(format!("cannot use the key {}: {cause}", self.name)))
    }

    pub(super) fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>> {
        let failure = |cause| StateError(format!("the key {} does not open this store: {cause}", self.name));
        self.wrapper.unwrap(wrapped).map_err(failure)
    }
}

impl Wrapper for Cipher {
    fn wrap(&self, plain: &[u8]) -> std::result::Result<Vec<u8>, String> {
        self.seal(plain, b"data key").map_err(|error| error.0)
    }

    fn unwrap(&self, wrapped: &[u8]) -> std::result::Result<Vec<u8>, String> {
        self.open(wrapped, b"data key").ok_or_else(|| "it is the wrong key; every replica needs the same one".into())
    }
}

fn read_key_file(path: &Path, create: bool) -> io::Result<[u8; 32]> {
    if !path.exists() {
        if !create {
            return Err(io::Error::other(
                "it does not exist, and the store was made with a key; copy that one here, or name it",
            ));
        }
        create_key_file(path)?;
    }
    #[cfg(unix)]
    if std::os::unix::fs::PermissionsExt::mode(&path.metadata()?.permissions()) & 0o037 != 0 {
        return Err(io::Error::other("other users can read or change it; run chmod 600 on it"));
    }
    let text = std::fs::read_to_string(path)?;
    let key = text.trim().strip_prefix(FILE_PREFIX).and_then(|key| BASE64_STANDARD.decode(key).ok()?.try_into().ok());
    key.ok_or_else(|| io::Error::other(format!("it must hold `{FILE_PREFIX}` and 32 bytes in base64")))
}

/// The file appears whole or not at all, and of several processes only the first makes it.
fn create_key_file(path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{FILE_PREFIX}{}", BASE64_STANDARD.encode(random::<32>().map_err(io::Error::other)?))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ if cfg!(unix) => std::fs::File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}
