//! Standard output, for people and for programs.

use std::io::{self, BufWriter, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const TITLE: Style = Style::new().bold();

/// Drops the colours unless it is a terminal.
pub fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, anstream::stdout())
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    json_text(out, &serde_json::to_string(value)?)
}

pub fn json_text(out: &mut impl Write, json: &str) -> io::Result<()> {
    // JSON lets DEL stand bare, but the colour filter would drop it.
    writeln!(out, "{}", json.replace('\u{7f}', "\\u007f"))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
