//! Python source. This catches what a model writes plainly; it is no sandbox.

mod dangers;
mod walk;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Contract, OnFail, Report, World, with_stack};
use crate::policy::{Names, Place, Problem};
use crate::text::printable;
use crate::value::Map;

/// Each of these bytes can add a level to the syntax tree.
const STACK_BYTES_PER_SYMBOL: usize = 512;
/// Python itself stops at 200.
const MAX_NESTING: usize = 1_000;

/// Refuses Python that starts processes, runs other code, deletes files, opens sockets or reads credentials.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "CodeContract")]
pub struct Settings {
    /// The arguments to check; `code` by default.
    arg: Names,
    /// The only modules that may be imported, each with its submodules.
    imports: Option<Vec<String>>,
    /// In characters.
    max_length: u64,
    on_fail: OnFail,
}

impl Default for Settings {
    fn default() -> Self {
        Self { arg: "code".into(), imports: None, max_length: 100_000, on_fail: OnFail::Block }
    }
}

impl super::Settings for Settings {
    const KEY: &str = "code";
    const CLASS: &str = "CodeExecutionContract";

    fn on_fail(&self) -> OnFail {
        self.on_fail
    }

    fn compile(self, _: &Place, _: &Path) -> Result<Box<dyn Contract>, Problem> {
        Ok(Box::new(self))
    }
}

impl Contract for Settings {
    fn inspect(&self, args: &Map, _: &World, report: &mut Report) {
        for source in report.texts(args, &self.arg) {
            if source.chars().count() as u64 > self.max_length {
                report.unreadable("max_length", format!("the code is over {} characters", self.max_length));
            } else if declares_other_encoding(source) {
                report.unreadable("syntax", "the code declares an encoding other than UTF-8; remove that line");
            } else {
                let symbols = source.bytes().filter(|byte| !byte.is_ascii_alphanumeric()).count();
                with_stack(symbols * STACK_BYTES_PER_SYMBOL, || self.check(source, report));
            }
        }
    }
}

impl Settings {
    fn check(&self, source: &str, report: &mut Report) {
        match ruff_python_parser::parse_module(source) {
            Ok(parsed) => walk::check(parsed.suite(), source, self.imports.as_deref(), report),
            Err(error) => {
                let (line, column) = position(source, error.location.start().to_usize());
                let cause: String = printable(&error.error.to_string()).chars().take(200).collect();
                report.unreadable(
                    "syntax",
                    format!("the code is not valid Python at line {line}, column {column}: {cause}"),
                );
            }
        }
    }
}

/// Read from a file, code in UTF-7 can hide statements inside what looks like a comment.
fn declares_other_encoding(source: &str) -> bool {
    source
        .split(['\n', '\r'])
        .take(4)
        .filter(|line| line.trim_start_matches([' ', '\t', '\u{c}', '\u{feff}']).starts_with('#'))
        .any(|line| {
            let mut declared = line.split("coding").skip(1).filter_map(|rest| rest.strip_prefix([':', '=']));
            declared.next().map(|name| name.trim_start().to_ascii_lowercase().replace(['-', '_'], "")).is_some_and(
                |name| !["utf8", "ascii", "latin1", "iso88591"].iter().any(|harmless| name.starts_with(harmless)),
            )
        })
}

fn position(source: &str, offset: usize) -> (usize, usize) {
    let before = source.get(..offset).unwrap_or(source);
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|c| *c != '\n').count() + 1)
}
