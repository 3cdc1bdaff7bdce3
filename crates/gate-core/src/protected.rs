//! GATE's own files, where the agent runs on the same machine. No policy and no approval opens them.

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

/// Absolute paths. A folder covers its contents.
#[derive(Clone, Debug, Default)]
pub struct Protected {
    /// They may be read, but not changed.
    pub fixed: Vec<PathBuf>,
    /// They may not be read either.
    pub private: Vec<PathBuf>,
}

impl Protected {
    pub fn is_empty(&self) -> bool {
        self.fixed.is_empty() && self.private.is_empty()
    }

    pub(crate) fn bars(&self, path: &Path, writes: bool) -> bool {
        let fixed = self.fixed.iter().filter(|_| writes);
        self.private
            .iter()
            .chain(fixed)
            .any(|own| depth(path) >= depth(own) && overlap(path, own, str::eq_ignore_ascii_case))
    }

    /// Whether the path, which may be a glob, could be one of them or a folder above one.
    pub(crate) fn could_reach(&self, path: &Path) -> bool {
        self.private.iter().chain(&self.fixed).any(|own| overlap(path, own, could_match))
    }

    pub(crate) fn could_read(&self, glob: &Path) -> bool {
        self.private.iter().any(|own| depth(glob) >= depth(own) && overlap(glob, own, could_match))
    }
}

fn could_match(written: &str, name: &str) -> bool {
    let glob = written.split_once(['[', '{']).map_or(written.to_owned(), |(start, _)| format!("{start}*"));
    let skips_hidden = name.starts_with('.') && written.starts_with(['*', '?', '[']);
    !skips_hidden && WildMatch::new_case_insensitive(&glob).matches(name)
}

fn depth(path: &Path) -> usize {
    path.components().count()
}

/// Whether one path begins with the other.
fn overlap(path: &Path, own: &Path, is_same: impl Fn(&str, &str) -> bool) -> bool {
    path.iter().zip(own).all(|(written, name)| is_same(&written.to_string_lossy(), &name.to_string_lossy()))
}
