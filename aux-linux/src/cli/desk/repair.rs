//! `aux-linux repair`.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::open;
use crate::cli::output::{counted, print, write_json};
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
    let old = name_for_existing(path, &input)?;
    let folder = path.with_file_name(".");
    // Trace shows all that a program did, so the file is private, as perf's is.
    let draft = NamedTempFile::with_prefix_in("repairing-", &folder);
    let draft = draft.context(format_args!("create {path:?}"))?;

    let repaired = match repair(reader, draft.as_file(), &folder) {
        Ok(repaired) => repaired,
        // A stream cannot be read again, so what has been saved of it stays.
        Err(error) if error.kind() == ErrorKind::Io && !input.is_file() => {
            put_in_place(draft, path, old)?;
            let message = format!("{error}; {path:?} holds the start, and can be repaired");
            return Err(Error::new(ErrorKind::Io, message));
        }
        Err(error) => return Err(error),
    };
    (draft.as_file().set_len(repaired.file_bytes)).context(format_args!("finish {path:?}"))?;
    put_in_place(draft, path, old)?;
    print(|out| match args.json {
        true => write_json(out, &repaired),
        false => write_text(out, path, &repaired),
    })?;
    Ok(0)
}

fn put_in_place(draft: NamedTempFile, path: &Path, old: Option<PathBuf>) -> Result<()> {
    let (_, draft) = draft
        .keep()
        .map_err(io::Error::from)
        .context("keep the repaired file")?;
    let renamed = old
        .map_or(Ok(()), |old| fs::rename(path, old))
        .and_then(|()| fs::rename(&draft, path));
    renamed.context(format_args!("put {draft:?} in place of {path:?}"))
}

/// Where a file at `path` will go: `path.old`, unless that would harm the `input`.
fn name_for_existing(path: &Path, input: &Metadata) -> Result<Option<PathBuf>> {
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
