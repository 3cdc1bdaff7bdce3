//! The machine's own file system and resolver.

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
