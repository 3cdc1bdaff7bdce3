use std::process::ExitCode;

fn main() -> ExitCode {
    gate_cli::main(std::env::args_os()).into()
}
