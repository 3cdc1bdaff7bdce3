//! The machine's own file system, resolver and clock.

use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use gate_core::Files;

pub struct LocalFiles;

impl Files for LocalFiles {
    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        path.read_link().ok()
    }

    fn current_dir(&self) -> Option<PathBuf> {
        std::env::current_dir().ok()
    }

    fn home_dir(&self) -> Option<PathBuf> {
        std::env::home_dir()
    }
}

pub fn resolve(host: &str) -> Result<Vec<IpAddr>, String> {
    let addresses = (host, 0).to_socket_addrs().map_err(|error| error.to_string())?;
    Ok(addresses.map(|address| address.ip()).collect())
}

/// Microseconds since 1970, as every stored time is.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

pub fn micros(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX / 2)
}

/// A stored time in RFC 3339.
pub fn timestamp(micros: i64) -> String {
    format!("{:.6}", jiff::Timestamp::from_microsecond(micros).unwrap_or_default())
}

/// A path from a policy: `~` is the home, and a relative one starts at `folder`.
pub fn local_path(written: &str, folder: &Path) -> PathBuf {
    let in_home = written.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| folder.join(written))
}

/// An absolute path as it is written, and as its links lead.
pub fn readings(path: &Path) -> Vec<PathBuf> {
    let real = gate_core::resolve_path(path, &LocalFiles).ok().filter(|real| real != path);
    real.into_iter().chain([path.to_owned()]).collect()
}

/// 128 random bits, in hexadecimal.
pub fn random_id() -> Result<String, gate_core::StateError> {
    Ok(format!("{:032x}", u128::from_le_bytes(crate::keys::random()?)))
}
