//! `aux-linux repair`.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{counted, open, print, write_json};
use crate::desk::repair::{Repaired, repair};
use crate::error::Context;
use crate::plan::Bytes;
use crate::{Error, ErrorKind, Result};

/// Make a file that perf 6.1 reads from a killed, cut, piped or newer recording.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  aux-linux repair killed.data -o perf.data
  zstd -dc trace.zst | aux-linux repair - -o perf.data")]
pub(in crate::cli) struct Args {
    /// A perf.data file or pipe stream; - for standard input. It is never altered
    file: PathBuf,
    /// The file to write. One that exists is kept as OUT.old
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let path = &args.output;
    let (reader, input) = open(&args.file)?;
    let old = set_aside(path, &input)?;
    // Trace shows all that a program did, so the file is private, as perf's is.
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    let file = file.context(format_args!("create {path:?}"))?;

    let folder = path.with_file_name(".");
    let repaired = repair(reader, &file, &folder).map_err(|error| {
        // A stream cannot be read again, so what has been saved of it stays.
        if error.kind() == ErrorKind::Io && !input.is_file() {
            let message = format!("{error}; {path:?} holds the start, and can be repaired");
            return Error::new(ErrorKind::Io, message);
        }
        let _ = old.map_or_else(|| fs::remove_file(path), |old| fs::rename(old, path));
        error
    })?;
    (file.set_len(repaired.file_bytes)).context(format_args!("finish {path:?}"))?;
    print(|out| match args.json {
        true => write_json(out, &repaired),
        false => write_text(out, path, &repaired),
    })?;
    Ok(0)
}

/// Renames a file at `path` to `path.old`, unless that would harm the `input`.
fn set_aside(path: &Path, input: &Metadata) -> Result<Option<PathBuf>> {
    let existing = fs::metadata(path).ok();
    if path == Path::new("-")
        || existing
            .as_ref()
            .is_some_and(|existing| !existing.is_file())
    {
        return Err(Error::usage(format!(
            "{path:?} is not a regular file, and perf needs one: give -o a file's name"
        )));
    }
    if existing.is_none() {
        return Ok(None);
    }
    let old = path.with_added_extension("old");
    for path in [path, &old] {
        let identity = |file: &Metadata| (file.dev(), file.ino());
        if fs::metadata(path).is_ok_and(|file| identity(&file) == identity(input)) {
            return Err(Error::usage(format!(
                "{path:?} is the input, which is never replaced: give -o another name"
            )));
        }
    }
    fs::rename(path, &old).context(format_args!("rename {path:?} to {old:?}"))?;
    Ok(Some(old))
}

fn write_text(out: &mut dyn Write, path: &Path, repaired: &Repaired) -> io::Result<()> {
    for flaw in &repaired.flaws {
        writeln!(out, "input:   {flaw}")?;
    }
    for change in &repaired.changes {
        writeln!(out, "changed: {}", change.detail)?;
    }
    if repaired.flaws.is_empty() && repaired.changes.is_empty() {
        writeln!(out, "Nothing needed repair.")?;
    }
    writeln!(
        out,
        "Wrote {path:?}: {} of {} trace in {}.",
        Bytes(repaired.trace_bytes),
        repaired.pmu,
        counted(repaired.chunks, "chunk")
    )
}
