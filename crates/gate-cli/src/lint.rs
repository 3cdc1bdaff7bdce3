//! `gate lint`.

use std::io::Write;
use std::path::PathBuf;

use gate_core::text::printable;
use gate_runtime::{compile, read_policy};
use serde_json::json;

use crate::Checked;
use crate::output::{BAD, GOOD, WARN, count, json_line};

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON policy file
    policy: PathBuf,
    /// Print one JSON object with `errors` and `advice`
    #[arg(long)]
    json: bool,
    /// Fail on advice too
    #[arg(long)]
    strict: bool,
}

pub fn run(args: &Args, out: &mut impl Write) -> Checked {
    let (errors, advice) = match read_policy(&args.policy).and_then(|source| Ok(compile(&source)?.lint(&source))) {
        Ok(advice) => (Vec::new(), advice),
        // An error with no line is about the file itself: nothing was checked.
        Err(error) if error.0.line.is_none() => return Err(error.into()),
        Err(error) => (vec![error.0], Vec::new()),
    };
    if args.json {
        json_line(out, &json!({"errors": errors, "advice": advice}))?;
    } else {
        errors.iter().try_for_each(|error| writeln!(out, "{BAD}error{BAD:#}: {error}"))?;
        advice.iter().try_for_each(|advice| writeln!(out, "{WARN}advice{WARN:#}: {advice}"))?;
        if errors.is_empty() {
            let name = printable(&args.policy.to_string_lossy());
            let notes =
                if advice.is_empty() { String::new() } else { format!(", with {}", count(advice.len(), "note")) };
            writeln!(out, "{GOOD}ok{GOOD:#}: {name} loads{notes}")?;
        }
    }
    Ok(errors.is_empty() && (advice.is_empty() || !args.strict))
}
