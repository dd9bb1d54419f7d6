//! The command line: arguments in, words out. One module for each command.

mod doctor;
mod flags;
mod gaps;
#[cfg(feature = "manuals")]
mod manuals;
mod output;
mod plan;
#[cfg(feature = "desk")]
mod read;
mod record;
#[cfg(feature = "show")]
mod show;
mod snapshots;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::output::say;
use aux_linux::ErrorKind;

/// Trace was lost, and `--strict` was given.
const EXIT_LOSS: u8 = 123;
/// We failed, as against the command that we ran.
const EXIT_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  aux-linux doctor              can this machine trace?
  aux-linux record -- ls        its summary says how to read the trace
  aux-linux plan -m 4M,8M       will these rings map?";

/// Record hardware trace (Intel PT, Arm CoreSight and SPE) into files that perf decodes.
#[derive(Parser)]
#[command(name = "aux-linux", version, args_override_self = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(Box<record::Args>),
    #[cfg(feature = "show")]
    Show(show::Args),
    Plan(plan::Args),
    Doctor(doctor::Args),
    #[cfg(feature = "desk")]
    #[command(flatten)]
    Read(read::Command),
    #[cfg(feature = "manuals")]
    #[command(flatten)]
    Manuals(manuals::Command),
}

fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    record::attach_optional_values(&mut arguments, a_flag_may_follow);
    let outcome = match parse(&arguments) {
        Command::Record(args) => record::run(&args),
        #[cfg(feature = "show")]
        Command::Show(args) => show::run(&args),
        Command::Plan(args) => plan::run(args),
        Command::Doctor(args) => doctor::run(&args),
        #[cfg(feature = "desk")]
        Command::Read(command) => read::run(command),
        #[cfg(feature = "manuals")]
        Command::Manuals(command) => manuals::run(command),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        say(&flags::worded(error.message()));
        match error.kind() {
            ErrorKind::Usage => 2,
            ErrorKind::CommandNotRunnable => 126,
            ErrorKind::CommandNotFound => 127,
            _ => EXIT_FAILURE,
        }
    }))
}

fn try_parse(arguments: &[OsString]) -> Result<Command, clap::Error> {
    let matches = Cli::command().try_get_matches_from(arguments)?;
    let mut command = Cli::from_arg_matches(&matches)?.command;
    if let (Command::Record(args), Some((_, matches))) = (&mut command, matches.subcommand()) {
        args.place_filters(matches);
    }
    Ok(command)
}

/// Exits if the arguments are wrong, or ask for help.
fn parse(arguments: &[OsString]) -> Command {
    let mut error = match try_parse(arguments) {
        Ok(command) => return command,
        Err(error) => error,
    };
    if error.kind() == clap::error::ErrorKind::UnknownArgument
        && arguments.get(1).is_some_and(|command| command == "record")
    {
        // clap's own tip would make the flag a command to run.
        let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        let tip = record::advice_for(&flag.unwrap_or_default());
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error.exit()
}

/// Whether the word after `before` is read as a flag of `record`, and not as part of the command.
fn a_flag_may_follow(before: &[OsString]) -> bool {
    matches!(try_parse(before), Ok(Command::Record(args)) if !args.has_command())
        && before.last().is_some_and(|last| last != "--")
}
