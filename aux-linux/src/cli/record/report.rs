//! `--report`: the summary and the ledger as JSON.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use aux_core::GapKind;
use serde::{Serialize, Serializer};

use crate::pipeline::is_standard_output;
use crate::record::Summary;
use crate::{Error, Result};

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    event: &'a str,
    software: bool,
    exit_status: u8,
    failure: Option<String>,
    size_limit_reached: bool,
    duration_ns: u64,
    file_bytes: u64,
    trace_bytes: u64,
    chunks: u64,
    rings: Option<usize>,
    data_bytes: Option<usize>,
    aux_bytes: Option<usize>,
    watermark_bytes: Option<u32>,
    real_time: bool,
    staging_filled: bool,
    held_ns: Option<u64>,
    held_by_kernel: Option<bool>,
    snapshots: Option<u64>,
    losses: u64,
    #[serde(serialize_with = "counts")]
    counts: &'a Summary,
    gaps: Vec<Gap>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct Gap {
    kind: &'static str,
    cpu: Option<u32>,
    position: u64,
    time_ns: u64,
    amount: u64,
}

fn counts<S: Serializer>(summary: &Summary, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        GapKind::ALL
            .iter()
            .map(|&kind| (kind.name(), summary.count(kind))),
    )
}

/// The report's file: found wanting before the run, but changed only after it.
pub(super) struct Destination<'a> {
    file: File,
    /// Its path, if we made it and it is still empty.
    unused: Option<&'a Path>,
}

impl<'a> Destination<'a> {
    pub fn open(path: &'a Path, recording: &Path) -> Result<Self> {
        let unused = Some(path).filter(|path| path.symlink_metadata().is_err());
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|cause| {
            Error::usage(format!("cannot write the report to {path:?}: {cause}"))
        })?;
        let destination = Self { file, unused };
        let recording = match is_standard_output(recording) {
            true => Path::new("/dev/stdout"),
            false => recording,
        };
        let identity = |path: &Path| {
            let file = path.metadata().ok();
            file.filter(|file| !file.file_type().is_char_device())
                .map(|file| (file.dev(), file.ino()))
        };
        if identity(path).is_some() && identity(path) == identity(recording) {
            return Err(Error::usage(format!(
                "--report {path:?} is where the recording goes; give each its own file"
            )));
        }
        Ok(destination)
    }

    pub fn write(mut self, summary: &Summary, exit_status: u8) -> io::Result<()> {
        let text = json(summary, exit_status)? + "\n";
        self.unused = None;
        // A pipe or a terminal has no length to set.
        let _ = self.file.set_len(0);
        self.file.write_all(text.as_bytes())
    }
}

impl Drop for Destination<'_> {
    fn drop(&mut self) {
        let _ = self.unused.map(std::fs::remove_file);
    }
}

fn json(summary: &Summary, exit_status: u8) -> serde_json::Result<String> {
    let (stored, hardware) = (&summary.stored, summary.hardware.as_ref());
    let held = hardware.and_then(|hardware| hardware.held);
    let gap = |gap: &aux_core::Gap| Gap {
        kind: gap.kind.name(),
        cpu: gap.cpu,
        position: gap.position.0,
        time_ns: gap.time,
        amount: gap.amount,
    };
    let report = Report {
        version: 1,
        event: &summary.event,
        software: hardware.is_none(),
        exit_status,
        failure: summary.failure().map(ToString::to_string),
        size_limit_reached: stored.size_limit_reached,
        duration_ns: stored.duration.as_nanos() as u64,
        file_bytes: stored.file_bytes,
        trace_bytes: stored.trace_bytes,
        chunks: stored.chunks,
        rings: hardware.map(|hardware| hardware.rings),
        data_bytes: hardware.map(|hardware| hardware.data_bytes),
        aux_bytes: hardware.map(|hardware| hardware.aux_bytes),
        watermark_bytes: hardware.map(|hardware| hardware.watermark_bytes),
        real_time: hardware.is_some_and(|hardware| hardware.real_time),
        staging_filled: hardware.is_some_and(|hardware| hardware.staging_filled),
        held_ns: held.map(|(time, _)| time.as_nanos() as u64),
        held_by_kernel: held.map(|(_, by_kernel)| by_kernel),
        snapshots: hardware.and_then(|hardware| hardware.snapshots),
        losses: summary.losses(),
        counts: summary,
        gaps: summary.gaps().iter().map(gap).collect(),
        notes: &stored.notes,
    };
    serde_json::to_string_pretty(&report)
}
