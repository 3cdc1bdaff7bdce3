//! The I/O that loading a policy takes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gate_core::policy::{Diagnostic, MAX_POLICY_BYTES, Source};
use gate_core::{Policy, PolicyError, Value};

/// Reads a YAML or JSON policy file.
pub fn read_policy(path: &Path) -> Result<Source, PolicyError> {
    let name = path.display().to_string();
    let text = File::open(path).and_then(|file| std::io::read_to_string(file.take(MAX_POLICY_BYTES as u64 + 1)));
    match text {
        Ok(text) => Source::parse(&name, &text).map(|source| in_folder(source, path.parent().unwrap_or(path))),
        Err(error) => {
            let help = (error.kind() == std::io::ErrorKind::InvalidData).then(|| "save the file as UTF-8".to_owned());
            Err(Diagnostic { file: Some(name), message: error.to_string(), help, ..Diagnostic::default() }.into())
        }
    }
}

/// A policy that a program built. Its relative paths start at the working folder.
pub fn policy_from_value(document: Value) -> Source {
    in_folder(Source::from_value(document), Path::new(""))
}

fn in_folder(mut source: Source, folder: &Path) -> Source {
    source.folder = std::env::current_dir().unwrap_or_default().join(folder);
    source
}

/// Compiles a policy, with `${NAME}` read from this process's environment.
pub fn compile(source: &Source) -> Result<Policy, PolicyError> {
    Policy::compile(source, &|name| std::env::var(name).ok())
}
