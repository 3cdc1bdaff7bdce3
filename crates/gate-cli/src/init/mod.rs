//! `gate init`.

mod guess;
mod tools;

use std::io::Write;
use std::path::PathBuf;

use gate_core::text::printable;
use serde_json::json;

use self::guess::Guess;
use crate::mcp::{Server, survey};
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
    #[arg(required_unless_present_any = ["coding", "command", "upstream"])]
    files: Vec<PathBuf>,
    /// Print the starter policy for coding agents
    #[arg(long, exclusive = true)]
    coding: bool,
    /// As for `gate mcp`: the server's tools are called NAME.TOOL
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    server: Server,
    #[arg(long, default_value = "agent")]
    agent_id: String,
}

pub fn run(args: &Args, out: &mut impl Write) -> Checked {
    if args.coding {
        return Ok(out.write_all(include_bytes!("coding.yaml")).map(|()| true)?);
    }
    let listed = args.server.is_given().then(|| survey(&args.server)).transpose()?;
    let tools = tools::read(&args.files, &listed.unwrap_or_default())?;
    let name = |tool: &str| yaml(&args.name.as_ref().map_or(tool.to_owned(), |server| format!("{server}.{tool}")));
    if tools.is_empty() {
        return Err(Failure::Input("no tool was found".into()));
    }
    writeln!(out, "{HEADER}\nagent_profile:\n  agent_id: {}\n  allowed_tools:", yaml(&args.agent_id))?;
    tools.iter().try_for_each(|tool| writeln!(out, "    - {}", name(&tool.name)))?;
    writeln!(out, "\ntools:")?;
    for tool in &tools {
        writeln!(out, "  {}:", name(&tool.name))?;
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
