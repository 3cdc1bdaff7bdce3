//! Output, for people and for programs.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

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

/// A reader sees the old text or the new, never a part. A link is followed, and permissions are kept.
pub fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |path| File::create_new(path))?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(io::Error::from)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
