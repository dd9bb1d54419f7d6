//! The command line: arguments in, words out. One file per command.

#[cfg(feature = "desk")]
mod desk;
mod plan;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::ErrorKind;

/// Trace was lost, and `--strict` was given.
const EXIT_LOSS: u8 = 123;

/// Record hardware trace (Intel PT, Arm CoreSight and SPE) into files that perf decodes.
#[derive(Parser)]
#[command(name = "aux-linux", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Plan(plan::Args),
    #[cfg(feature = "desk")]
    #[command(flatten)]
    Desk(desk::Command),
}

/// Runs the `aux-linux` program. Not part of the library's API.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Plan(args) => plan::run(args),
        #[cfg(feature = "desk")]
        Command::Desk(command) => desk::run(command),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("aux-linux: {error}");
        match error.kind() {
            ErrorKind::Usage => 2,
            ErrorKind::CommandNotRunnable => 126,
            ErrorKind::CommandNotFound => 127,
            _ => 125,
        }
    }))
}
