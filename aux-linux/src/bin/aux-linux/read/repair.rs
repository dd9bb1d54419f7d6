//! `aux-linux repair`.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::open;
use crate::output::{print, say, write_json};
use aux_base::Bytes;
use aux_base::Context;
use aux_base::counted;
use aux_linux::{Error, Result};
use aux_perfdata::privacy::create_private_folder;
use aux_perfdata::read::Reader;
use aux_perfdata::read::extract::create_new;
use aux_perfdata::read::repair::{Repaired, repair};
use aux_store::output::{Kept, Output, folder, is_same_file, is_standard_output};

/// Make a file that perf 6.1 reads from a killed, cut, piped or newer recording.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  aux-linux repair killed.data -o perf.data
  zstd -dc trace.zst | aux-linux repair - -o perf.data")]
pub(crate) struct Args {
    /// A perf.data file or pipe stream; - for standard input. It is never altered
    #[arg(default_value = "perf.data")]
    file: PathBuf,
    /// The file to write, or a folder for one from `record --kcore`. One that exists is kept as OUT.old
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let path = &args.output;
    let (reader, input) = open(&args.file)?;
    let has_image = !folder::images(&args.file).is_empty();
    check_output(path, &input, has_image)?;
    let output = match has_image {
        true => Output::create_folder(path)?,
        false => Output::create(path)?,
    };
    if let Some(draft) = output.draft_folder() {
        copy_images(&args.file, draft)
            .context(format_args!("copy the kernel's image to {path:?}"))?;
    }
    let (repaired, kept) = write(reader, output, path, !input.is_file())?;
    kept.note.iter().for_each(|note| say(note));
    let written = match (&kept.path, &kept.note) {
        (Some(other), Some(_)) => Some(other.as_path()),
        (None, None) => None,
        _ => Some(path.as_path()),
    };
    if written.is_none() {
        say(&format!(
            "the input holds no trace, so {path:?} is left as it was"
        ));
    }
    print(|out| match args.json {
        true => write_json(out, &repaired),
        false => write_text(out, written, &repaired),
    })?;
    Ok(0)
}

fn repair_to(
    reader: Reader,
    file: &File,
    folder: &Path,
    on_trace: impl FnOnce(),
) -> Result<Repaired> {
    let repaired = repair(reader, file, folder, on_trace)?;
    (file.set_len(repaired.file_bytes)).context("finish the repaired file")?;
    Ok(repaired)
}

/// A stream cannot be read again, so it gets its name with its first trace, and keeps it whatever follows.
fn write(
    reader: Reader,
    mut output: Output,
    path: &Path,
    is_stream: bool,
) -> Result<(Repaired, Kept)> {
    let file = output.file().context(format_args!("create {path:?}"))?;
    let (folder, mut published) = (output.folder().to_owned(), false);
    let repaired = repair_to(reader, &file, &folder, || {
        published = is_stream;
        drop(is_stream.then(|| output.publish()));
    });
    match repaired {
        Ok(repaired) if repaired.trace_bytes == 0 => Ok((repaired, output.finish_empty())),
        Ok(repaired) => Ok((repaired, output.finish()?)),
        Err(error) if published => {
            let path = output.finish()?.path.unwrap_or(path.into());
            let message = format!("{error}; {path:?} holds the start, and can be repaired");
            Err(Error::new(error.kind(), message))
        }
        Err(error) => Err(error),
    }
}

fn copy_images(original: &Path, copy: &Path) -> io::Result<()> {
    for image in folder::images(original) {
        create_private_folder(&copy.join(&image))?;
        for entry in fs::read_dir(original.join(&image))? {
            let entry = entry?;
            let mut file = create_new(&copy.join(&image).join(entry.file_name()))?;
            io::copy(&mut File::open(entry.path())?, &mut file)?;
        }
    }
    Ok(())
}

/// Only a recording may be moved aside, and never the `input`.
fn check_output(path: &Path, input: &Metadata, is_folder: bool) -> Result<()> {
    let is_recording = path.is_file() || is_folder && folder::recording_in(path).is_some();
    if is_standard_output(path) || path.exists() && !is_recording {
        return Err(Error::usage(format!(
            "{path:?} is not a regular file, and perf needs one: give -o a file's name"
        )));
    }
    let Ok(real) = fs::canonicalize(path) else {
        return Ok(());
    };
    for (shown, path) in [
        (path, &real),
        (
            &path.with_added_extension("old"),
            &real.with_added_extension("old"),
        ),
    ] {
        let file = fs::metadata(folder::recording_in(path).unwrap_or(path.clone()));
        if file.is_ok_and(|file| is_same_file(&file, input)) {
            return Err(Error::usage(format!(
                "{shown:?} is the input, which is never replaced: give -o another name"
            )));
        }
    }
    Ok(())
}

fn write_text(out: &mut dyn Write, path: Option<&Path>, repaired: &Repaired) -> io::Result<()> {
    for flaw in &repaired.flaws {
        writeln!(out, "input:   {flaw}")?;
    }
    for change in &repaired.changes {
        writeln!(out, "changed: {}", change.detail)?;
    }
    if repaired.flaws.is_empty() && repaired.changes.is_empty() {
        writeln!(out, "Nothing needed repair.")?;
    }
    let Some(path) = path else {
        return Ok(());
    };
    writeln!(
        out,
        "Wrote {path:?}: {} of {} trace in {}.",
        Bytes(repaired.trace_bytes),
        repaired.pmu,
        counted(repaired.chunks, "chunk")
    )
}
