//! The `gate` program. It is a library too, so that the Python wheel can provide the same command.

mod approvals;
mod audit;
mod calibrate;
mod hook;
mod init;
mod keys;
mod lint;
mod mcp;
mod net;
mod output;
mod pins;
mod replay;
mod serve;
mod store;
mod tokens;
mod trace;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};
use gate_core::{Policy, PolicyError, StateError};

use crate::output::BAD;

/// Decides every tool call of an LLM agent before it runs.
#[derive(Parser)]
#[command(name = "gate", bin_name = "gate", version)]
#[command(after_help = "Exits with 0 on success, 1 on a failed check, and 2 on bad usage or input.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Draft a policy from tool schemas, recorded traces or an MCP server
    Init(init::Args),
    /// Check a policy for errors, and give advice
    Lint(lint::Args),
    /// Decide recorded runs without running any tool; also tests a policy
    Replay(replay::Args),
    /// Fit the semantic stage to recorded runs
    Calibrate(calibrate::Args),
    /// Guard an MCP server
    Mcp(mcp::Args),
    /// Guard a coding agent, as its hook
    Hook(hook::Args),
    /// Serve the approval console and the HTTP API
    Serve(serve::Args),
    /// Manage who may use the server
    #[command(subcommand)]
    Tokens(tokens::Command),
    /// See and decide the calls that wait for a person
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Read and check the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// List and rotate a store's keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// See and accept changes to MCP tools' definitions
    #[command(subcommand)]
    Pins(pins::Command),
    /// Print the JSON Schema of a policy file, for editors
    Schema,
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// Whether a command's check passed.
type Checked = Result<bool, Failure>;

/// Bad usage or input.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Output(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StateError),
    #[error(transparent)]
    Run(#[from] gate_runtime::RunError),
    #[error("{0}")]
    Input(String),
}

/// Runs the program and returns its exit code. The first argument is its name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Cli::try_parse_from(args) {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    let mut out = output::stdout();
    let checked = match command {
        Command::Init(args) => init::run(&args, &mut out),
        Command::Lint(args) => lint::run(&args, &mut out),
        Command::Replay(args) => replay::run(&args, &mut out),
        Command::Calibrate(args) => calibrate::run(&args, &mut out),
        Command::Approvals(command) => approvals::run(&command, &mut out),
        Command::Audit(command) => audit::run(&command, &mut out),
        Command::Keys(command) => keys::run(&command, &mut out),
        Command::Mcp(args) => mcp::run(args),
        Command::Hook(args) => hook::run(&args, &mut out),
        Command::Pins(command) => pins::run(&command, &mut out),
        Command::Serve(args) => serve::run(args),
        Command::Tokens(command) => tokens::run(command, &mut out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gate", &mut script);
            out.write_all(&script).map(|()| true).map_err(Failure::from)
        }
        Command::Schema => out.write_all(Policy::json_schema().as_bytes()).map(|()| true).map_err(Failure::from),
    };
    let flushed = out.flush();
    match checked.and_then(|passed| Ok(flushed.map(|()| passed)?)) {
        Ok(passed) => u8::from(!passed),
        // The reader has seen enough, as with `| head`; the check did not finish, so this is no success.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => 2,
        Err(failure) => {
            let _ = writeln!(anstream::stderr(), "{BAD}error{BAD:#}: {failure}");
            2
        }
    }
}
