//! The commands that read a recording.

mod extract;
mod inspect;
mod repair;

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use aux_base::Context;
use aux_linux::{Error, Result};
use aux_perfdata::read::{Input, Reader};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Inspect(inspect::Args),
    Extract(extract::Args),
    Repair(repair::Args),
}

pub(super) fn run(command: Command) -> Result<u8> {
    match command {
        Command::Inspect(args) => inspect::run(args),
        Command::Extract(args) => extract::run(args),
        Command::Repair(args) => repair::run(args),
    }
}

/// Opens a file, standard input for `-`, or the folder that `record --kcore` makes.
pub(super) fn open_file(path: &Path) -> Result<File> {
    let file = if path == Path::new("-") {
        if io::stdin().is_terminal() {
            return Err(Error::usage(
                "standard input is a terminal: pipe a recording to it",
            ));
        }
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else if let Some(recording) = aux_store::output::folder::recording_in(path) {
        File::open(recording)
    } else if path.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else {
        File::open(path)
    };
    file.context(format_args!("open {path:?}"))
}

fn open(path: &Path) -> Result<(Reader<'static>, Metadata)> {
    let file = open_file(path)?;
    let metadata = file.metadata().context(format_args!("examine {path:?}"))?;
    Ok((Reader::open(Input::from_file(file)?)?, metadata))
}
