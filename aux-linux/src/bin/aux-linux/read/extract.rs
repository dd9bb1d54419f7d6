//! `aux-linux extract`.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::open;
use crate::output::{print, quoted, write_json};
use aux_base::Bytes;
use aux_base::Context;
use aux_base::counted;
use aux_linux::{Error, Result};
use aux_perfdata::privacy::create_private_folder;
use aux_perfdata::read::extract::{Extracted, LIBIPT_ARGS, create_new, extract};

const MANIFEST: &str = "manifest.json";

/// Write each ring's raw trace, with what libipt or OpenCSD needs to decode it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  aux-linux extract perf.data -o trace
  ptdump $(cat trace/libipt.args) trace/cpu0.bin           # Intel PT
  trc_pkt_lister -ss_dir trace/cpu0.snapshot -logstdout    # CoreSight")]
pub(crate) struct Args {
    /// A perf.data file or pipe stream; - for standard input
    #[arg(default_value = "perf.data")]
    file: PathBuf,
    /// The folder to write to. No file in it is overwritten
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Print the manifest, one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let (folder, manifest) = (&args.output, args.output.join(MANIFEST));
    if manifest.exists() {
        return Err(Error::usage(format!(
            "{folder:?} already holds a {MANIFEST}: remove the folder or choose another"
        )));
    }
    let (reader, _) = open(&args.file)?;
    let is_new = !folder.exists();
    create_private_folder(folder).context(format_args!("create the folder {folder:?}"))?;
    let extracted = extract(reader, folder).inspect_err(|_| {
        // This fails, as it should, once any trace has been written.
        let _ = is_new.then(|| fs::remove_dir(folder));
    })?;

    let written = create_new(&manifest).and_then(|file| {
        let mut out = BufWriter::new(file);
        write_json(&mut out, &extracted)?;
        out.flush()
    });
    written.context(format_args!("write {manifest:?}"))?;
    print(|out| match args.json {
        true => write_json(out, &extracted),
        false => write_text(out, folder, &extracted),
    })?;
    Ok(0)
}

fn write_text(out: &mut dyn Write, folder: &Path, extracted: &Extracted) -> io::Result<()> {
    let path = |name: &str| quoted(&folder.join(name).to_string_lossy());
    for stream in &extracted.streams {
        writeln!(out, "{:>12}  {}", Bytes(stream.bytes), path(&stream.file))?;
    }
    if extracted.losses > 0 {
        let losses = counted(extracted.losses, "loss");
        writeln!(
            out,
            "The recording has {losses}; `aux-linux inspect` says where."
        )?;
    }
    for flaw in &extracted.flaws {
        writeln!(out, "The input is {flaw}.")?;
    }
    let Some(first) = extracted.streams.first() else {
        return writeln!(out, "The recording holds no trace.");
    };
    if let Some(snapshot) = &first.snapshot_dir {
        writeln!(
            out,
            "Try: trc_pkt_lister -ss_dir {} -logstdout",
            path(snapshot)
        )?;
    } else if extracted.libipt.is_some() {
        writeln!(
            out,
            "Try: ptdump $(cat {}) {}",
            path(LIBIPT_ARGS),
            path(&first.file)
        )?;
    }
    Ok(())
}
