//! The commands that read a recording.

mod extract;
mod inspect;
mod repair;

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;

use serde::Serialize;

use crate::desk::{Input, Reader};
use crate::error::Context;
use crate::{Error, Result};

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

/// Opens a file, standard input for `-`, or the folder that `perf record --kcore` makes.
fn open(path: &Path) -> Result<(Reader<'static>, Metadata)> {
    let file = if path == Path::new("-") {
        if io::stdin().is_terminal() {
            return Err(Error::usage(
                "standard input is a terminal: pipe a recording to it",
            ));
        }
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else if path.join("data").is_file() {
        File::open(path.join("data"))
    } else if path.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else {
        File::open(path)
    };
    let file = file.context(format_args!("open {path:?}"))?;
    let metadata = file.metadata().context(format_args!("examine {path:?}"))?;
    Ok((Reader::open(Input::from_file(file)?)?, metadata))
}

/// Writes to standard output. A reader that has seen enough and left is no failure.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("write to standard output"),
    }
}

/// Writes `report` as a JSON object with a `version`.
fn write_json(out: &mut dyn Write, report: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        report: T,
    }
    serde_json::to_writer_pretty(&mut *out, &Versioned { version: 1, report })?;
    writeln!(out)
}

/// "1 chunk", "2 chunks".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
