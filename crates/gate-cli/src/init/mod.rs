//! `gate init`.

mod guess;
mod tools;

use std::io::Write;
use std::path::PathBuf;

use gate_core::text::printable;
use serde_json::json;

use self::guess::Guess;
use crate::{Checked, Failure};

const HEADER: &str = "\
# A draft by `gate init`. Everything under `tools` is a guess from names: check each line.
# Then test it with `gate replay`, or start with `mode: observe`.
version: 1
on_block: tell_model
";
const FOOTER: &str = "
# flow:
#   known: {email: [\"*@example.com\"]}   # values that need no provenance, such as your own domain
#   trust_boundary: [example.com]       # where data with `label: confidential` may go
";

#[derive(clap::Args)]
pub struct Args {
    /// JSON files of MCP-style tool schemas, or JSON Lines files of traces
    #[arg(required = true)]
    files: Vec<PathBuf>,
    #[arg(long, default_value = "agent")]
    agent_id: String,
}

pub fn run(args: &Args, out: &mut impl Write) -> Checked {
    let tools = tools::read(&args.files)?;
    if tools.is_empty() {
        return Err(Failure::Input("these files name no tool".into()));
    }
    writeln!(out, "{HEADER}\nagent_profile:\n  agent_id: {}\n  allowed_tools:", yaml(&args.agent_id))?;
    tools.iter().try_for_each(|tool| writeln!(out, "    - {}", yaml(&tool.name)))?;
    writeln!(out, "\ntools:")?;
    for tool in &tools {
        writeln!(out, "  {}:", yaml(&tool.name))?;
        Guess::new(tool, &tools).lines().iter().try_for_each(|line| writeln!(out, "    {line}"))?;
    }
    write!(out, "{FOOTER}")?;
    Ok(true)
}

/// A name from a server must stay one name: no glob, variable or YAML of its own.
fn yaml(name: &str) -> String {
    let is_word = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&&*name.to_lowercase());
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if is_plain && !is_word { name.to_owned() } else { json!(printable(name).replace("${", "$${")).to_string() }
}
