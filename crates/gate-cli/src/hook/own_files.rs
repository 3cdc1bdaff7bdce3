//! The files by which an agent could switch its own guard off.

use std::path::{Path, PathBuf};

use gate_core::Protected;
use gate_runtime::store::Kind;
use gate_runtime::{Monitor, local_path};

use super::payload::Payload;
use super::{hosts, install};
use crate::Failure;

/// Each path as it is written and as its links lead.
pub fn protected(policy_file: &Path, monitor: &Monitor, payload: &Payload) -> Result<Protected, Failure> {
    let (policy_file, here) =
        (std::path::absolute(policy_file)?, std::env::current_dir().unwrap_or_else(|_| "/".into()));
    let mut private = Vec::from_iter(std::env::var_os("GATE_KEY").map(PathBuf::from));
    private
        .extend(monitor.policy().store.iter().filter_map(|store| Some(local_path(store.key.as_ref()?, &store.folder))));
    if let Some(Kind::Sqlite(folder)) = monitor.queue().map(|queue| &queue.database.kind) {
        private.push(folder.clone());
    } else {
        private.push(local_path("~/.config/gate/key", &here));
    }
    let mut projects = vec![here.clone(), payload.cwd.clone()];
    projects.extend(policy_file.parent().map(Path::to_owned).into_iter().chain(std::env::home_dir()));
    projects.extend(
        ["CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"].into_iter().filter_map(std::env::var_os).map(PathBuf::from),
    );
    projects.sort();
    projects.dedup();
    let fixed = hosts::settings_files(&projects).chain([policy_file]).chain(install::program().ok()).collect();
    let both = |paths: Vec<PathBuf>| paths.iter().flat_map(|path| gate_runtime::readings(&here.join(path))).collect();
    Ok(Protected { fixed: both(fixed), private: both(private) })
}
