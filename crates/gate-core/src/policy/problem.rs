//! What is wrong with a policy, and where.

use std::fmt;

use crate::text::printable;
use crate::value::Value;

/// A problem at a place in the policy, before its file and line are known.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub place: Place,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Place::default().problem(message)
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// The keys and list positions that lead to a value.
#[derive(Clone, Debug, Default)]
pub struct Place(pub Vec<String>);

impl Place {
    pub fn of(path: &str) -> Self {
        Self(path.split('.').map(str::to_owned).collect())
    }

    pub fn join(&self, step: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([step.to_string()]).collect())
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: self.clone(), message: message.into(), help: None }
    }

    pub fn find<'a>(&self, document: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(document, |value, key| value.get(key))
    }
}

/// An error that stops a policy from loading, or a piece of `gate lint`'s advice.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Diagnostic {
    pub file: Option<String>,
    pub line: Option<u64>,
    /// The key's path, such as `tools.issue_refund.require`.
    pub path: String,
    pub message: String,
    pub help: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct PolicyError(pub Box<Diagnostic>);

impl std::error::Error for Diagnostic {}

impl From<Diagnostic> for PolicyError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(Box::new(diagnostic))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", printable(file))?,
            (Some(file), None) => write!(f, "{}: ", printable(file))?,
            (None, _) => {}
        }
        if !self.path.is_empty() {
            write!(f, "{}: ", printable(&self.path))?;
        }
        f.write_str(&printable(&self.message))?;
        self.help.as_ref().map_or(Ok(()), |help| write!(f, "\n  help: {}", printable(help)))
    }
}
