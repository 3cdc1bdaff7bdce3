//! Bash command lines.

mod builtins;
mod commands;
mod effect;
mod embedded;
mod git;
mod launchers;
mod listing;
mod parse;
mod usage;
mod variables;
mod walk;
mod word;
mod writes;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use self::listing::Entry;
use self::walk::Walk;
use super::path::Area;
use super::{Contract, OnFail, Report, World};
use crate::policy::{Names, Place, Problem};
use crate::stages::flow::Effect;
use crate::value::Map;

const MAX_COMMAND_BYTES: usize = 2 << 20;

/// Allows a command line only if every program that it can start is listed.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ShellContract")]
pub struct Settings {
    /// The arguments to check; `command` by default. A list is taken for a program and its arguments.
    arg: Names,
    /// Programs, each with an optional subcommand: `ls`, `git status`. A name may be a glob: `build/*`.
    programs: Vec<String>,
    /// Uses of listed programs to refuse: a name, and words that stand anywhere among its arguments, as in `git push -f`.
    except: Vec<String>,
    /// Take each call's effect from its programs, and ask no provenance unless one of them sends.
    local_work: bool,
    /// The folders that may be written to.
    roots: Vec<String>,
    /// Where the command starts; the process's working folder by default.
    cwd: Option<String>,
    /// Globs that may not be named or written, beside credential files.
    deny: Vec<String>,
    /// Globs that may be used although they look like credential files.
    allow: Vec<String>,
    on_fail: OnFail,
}

impl Default for Settings {
    fn default() -> Self {
        let [programs, except, roots, deny, allow] = Default::default();
        Self {
            arg: "command".into(),
            programs,
            except,
            local_work: false,
            roots,
            cwd: None,
            deny,
            allow,
            on_fail: OnFail::Block,
        }
    }
}

impl super::Settings for Settings {
    const KEY: &str = "shell";
    const CLASS: &str = "ShellContract";

    fn on_fail(&self) -> OnFail {
        self.on_fail
    }

    fn tells_effect(&self) -> bool {
        self.local_work
    }

    fn compile(self, place: &Place, folder: &Path) -> Result<Box<dyn Contract>, Problem> {
        let area = Area::new(&self.roots, self.cwd.as_deref(), &self.deny, &self.allow, place, folder)?;
        let parse = |entries: &[String]| entries.iter().filter_map(|entry| Entry::parse(entry)).collect();
        let (programs, except) = (parse(&self.programs), parse(&self.except));
        Ok(Box::new(Shell { arg: self.arg, programs, except, local_work: self.local_work, area }))
    }
}

#[derive(Debug)]
struct Shell {
    arg: Names,
    programs: Vec<Entry>,
    except: Vec<Entry>,
    local_work: bool,
    area: Area,
}

impl Contract for Shell {
    fn inspect(&self, args: &Map, world: &World, report: &mut Report) {
        report.effect = self.local_work.then_some(Effect::Read);
        for name in &self.arg.0 {
            let texts = report.texts(args, &name.as_str().into());
            let size: usize = texts.iter().map(|text| text.len()).sum();
            if size > MAX_COMMAND_BYTES {
                return report.unreadable("syntax", format!("the command is over {} MiB", MAX_COMMAND_BYTES >> 20));
            }
            let mut walk = Walk::new(self, world, size, report);
            match texts.as_slice() {
                [line] => walk.script(line),
                words => walk.argument_vector(words),
            }
            walk.finish();
        }
    }
}
