//! `gate pins`.

use std::io::{self, Write};

use gate_core::text::{printable, quote};
use gate_runtime::pins::Pin;
use serde_json::json;

use crate::output::{BAD, GOOD, TITLE, count, json_line};
use crate::store::{StoreArgs, user_name};
use crate::{Checked, Failure};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the tools whose definitions have changed, and how
    List {
        #[command(flatten)]
        store: StoreArgs,
        /// Print one JSON object for each pinned tool, changed or not
        #[arg(long)]
        json: bool,
    },
    /// Accept changes, by the ids that `list` gives
    Accept {
        #[arg(required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        store: StoreArgs,
    },
}

pub fn run(command: &Command, out: &mut impl Write) -> Checked {
    match command {
        Command::List { store, json: true } => store.open()?.pins()?.iter().try_for_each(|pin| {
            let Pin { tool, server, accepted, changed } = pin;
            json_line(out, &json!({"id": pin.change_id(), "tool": tool, "server": server, "accepted": accepted, "changed": changed}))
        })?,
        Command::List { store, .. } => {
            let pins = store.open()?.pins()?;
            pins.iter().try_for_each(|pin| print_change(pin, out))?;
            let changed = pins.iter().filter(|pin| pin.changed.is_some()).count();
            writeln!(out, "{}, {changed} changed", count(pins.len(), "pinned tool"))?;
        }
        Command::Accept { ids, store } => {
            let database = store.open()?;
            for id in ids {
                let unknown = || Failure::Input(format!("no tool has the change {}; see `gate pins list`", quote(id)));
                let pin = database.accept_pin(id, &user_name())?.ok_or_else(unknown)?;
                writeln!(out, "{GOOD}accepted{GOOD:#} {}", printable(&pin.tool))?;
            }
        }
    }
    Ok(true)
}

fn print_change(pin: &Pin, out: &mut impl Write) -> io::Result<()> {
    let Some((id, changed)) = pin.change_id().zip(pin.changed.as_ref()) else { return Ok(()) };
    writeln!(out, "{TITLE}{id}  {}{TITLE:#}  from {}", printable(&pin.tool), printable(&pin.server))?;
    for field in crate::mcp::PINNED_FIELDS.into_iter().filter(|field| pin.accepted.get(field) != changed.get(field)) {
        for (style, sign, definition) in [(BAD, '-', &pin.accepted), (GOOD, '+', changed)] {
            writeln!(
                out,
                "  {style}{sign} {field}: {}{style:#}",
                printable(&json!(definition.get(field)).to_string())
            )?;
        }
    }
    writeln!(out)
}
