//! Prints or installs a host's configuration.

use std::io::{self, Write};
use std::path::PathBuf;

use gate_core::text::printable;
use indexmap::IndexMap;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::hosts::Host;
use super::{Args, load};
use crate::output::{GOOD, replace_file};
use crate::{Checked, Failure};

/// What we do not touch stays as it was written.
type Object = IndexMap<String, Box<RawValue>>;

pub fn run(args: &Args, out: &mut impl Write) -> Checked {
    load(&args.policy)?;
    let command = command(args)?;
    if args.print_config {
        writeln!(out, "{}", merged("{}", args.host, &command).map_err(io::Error::from)?)?;
        return Ok(true);
    }
    let path = args.host.settings_file(args.user).ok_or_else(|| Failure::Input("there is no home folder".into()))?;
    let name = printable(&path.to_string_lossy());
    let untouched = |cause: &dyn std::fmt::Display| {
        Failure::Input(format!("{name} was left as it is: {cause}. Add what --print-config prints by hand"))
    };
    let old = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| untouched(&error))?,
    };
    let old = Some(old.trim_start_matches('\u{feff}').trim()).filter(|old| !old.is_empty()).unwrap_or("{}");
    let new = merged(old, args.host, &command).map_err(|error| untouched(&error))?;
    path.parent()
        .map(std::fs::create_dir_all)
        .transpose()
        .and_then(|_| replace_file(&path, &(new + "\n")))
        .map_err(|error| untouched(&error))?;
    writeln!(out, "{GOOD}installed{GOOD:#} in {name}. Start a new session of the agent.")?;
    if args.host != Host::ClaudeCode {
        writeln!(out, "It runs the hook only once you trust it: see /hooks there.")?;
    }
    Ok(true)
}

/// The `gate` that is running: the native program, or the wheel's script.
pub fn program() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let script = std::env::args_os()
        .nth(1)
        .map(PathBuf::from)
        .filter(|script| script.file_stem().is_some_and(|name| name == "gate"));
    match script {
        _ if own.file_stem().is_some_and(|name| name == "gate") => Ok(own),
        Some(script) => std::path::absolute(script),
        None => Err(io::Error::other("run this as `gate`, and not as `python -m gate`")),
    }
}

/// The `exit` also covers a crash, and a program that has gone.
fn command(args: &Args) -> Result<String, Failure> {
    let (program, policy) = (program()?, std::path::absolute(&args.policy)?);
    let (program, policy) = (program.to_string_lossy(), policy.to_string_lossy());
    let tenant = args.tenant.iter().flat_map(|tenant| ["--tenant", tenant]);
    let words = [&program, "hook", args.host.name(), "--policy", &policy].into_iter().chain(tenant);
    Ok(shlex::try_join(words).map_err(|error| Failure::Input(error.to_string()))? + " || exit 2")
}

/// An earlier hook of ours is replaced, so that no call is charged twice.
fn merged(settings: &str, host: Host, command: &str) -> serde_json::Result<String> {
    serde_json::from_str::<gate_core::Map>(settings)?;
    let mut settings: Object = serde_json::from_str(settings)?;
    let mut hooks: IndexMap<String, Vec<Object>> =
        serde_json::from_str(settings.get("hooks").map_or("{}", |hooks| hooks.get()))?;
    let marker = format!(" hook {} --policy ", host.name());
    for event in host.events() {
        let mut groups = Vec::new();
        for mut group in hooks.get_mut(*event).map(std::mem::take).unwrap_or_default() {
            let mut entries: Vec<Box<RawValue>> =
                serde_json::from_str(group.get("hooks").map_or("[]", |entries| entries.get()))?;
            let had_ours = entries.extract_if(.., |entry| entry.get().contains(&marker)).count() > 0;
            if had_ours {
                group.insert("hooks".into(), to_raw_value(&entries)?);
            }
            groups.extend((!had_ours || !entries.is_empty()).then_some(group));
        }
        groups.push(Object::from([("hooks".into(), to_raw_value(&json!([host.entry(command)]))?)]));
        hooks.insert((*event).into(), groups);
    }
    settings
        .insert("hooks".into(), RawValue::from_string(serde_json::to_string_pretty(&hooks)?.replace('\n', "\n  "))?);
    serde_json::to_string_pretty(&settings)
}
