//! `--report`: the summary and the ledger as JSON.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use aux_core::GapKind;
use rustix::stdio::{stderr, stdout};
use serde::{Serialize, Serializer};

use crate::flags::worded;
use crate::output::write_json;
use crate::snapshots::{self, SnapshotReport};
use aux_linux::Summary;
use aux_linux::{Error, Result};
use aux_store::output::is_standard_output;

#[derive(Serialize)]
struct Report<'a> {
    event: &'a str,
    software: bool,
    output: Option<String>,
    files: Vec<String>,
    files_written: u64,
    exit_status: u8,
    failure: Option<String>,
    size_limit_reached: bool,
    duration_ns: u64,
    file_bytes: u64,
    trace_bytes: u64,
    chunks: u64,
    samples: u64,
    rings: Option<usize>,
    data_bytes: Option<usize>,
    aux_bytes: Option<usize>,
    watermark_bytes: Option<u32>,
    real_time: bool,
    own_group: bool,
    staging_filled: bool,
    held_ns: Option<u64>,
    held_by_kernel: Option<bool>,
    snapshots: Option<u64>,
    snapshot_list: Vec<SnapshotReport<'a>>,
    skipped_triggers: u64,
    untimed_calls: u64,
    losses: u64,
    #[serde(serialize_with = "counts")]
    counts: &'a Summary,
    gaps: Vec<Gap>,
    unlisted_gaps: u64,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Gap {
    kind: &'static str,
    cpu: Option<u32>,
    position: u64,
    earliest: u64,
    latest: u64,
    possible: bool,
    elapsed_ns: u64,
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
    /// Whether it is one of our standard streams, whose earlier contents stay.
    shared: bool,
    /// Its path, if we made it and it is still empty.
    unused: Option<&'a Path>,
}

/// Which file a path leads to, with `-` for standard output. A terminal or `/dev/null` is none.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let file = match is_standard_output(path) {
        true => fs::metadata("/proc/self/fd/1"),
        false => fs::metadata(path),
    };
    let file = file
        .ok()
        .filter(|file| !file.file_type().is_char_device())?;
    Some((file.dev(), file.ino()))
}

impl<'a> Destination<'a> {
    pub fn open(path: &'a Path, recording: &Path) -> Result<Self> {
        let is = |other: &Path| identity(path).is_some() && identity(path) == identity(other);
        let stream = match is_standard_output(path) || is("-".as_ref()) {
            true => Some(stdout()),
            false => is("/dev/stderr".as_ref()).then(stderr),
        };
        let unused = Some(path).filter(|path| stream.is_none() && path.symlink_metadata().is_err());
        let file = match stream {
            Some(stream) => stream.try_clone_to_owned().map(File::from),
            None => File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(path),
        };
        let file = file.map_err(|cause| {
            Error::usage(format!("cannot write the report to {path:?}: {cause}"))
        })?;
        let destination = Self {
            file,
            shared: stream.is_some(),
            unused,
        };
        if is(recording) {
            return Err(Error::usage(format!(
                "--report {path:?} is where the recording goes; give each its own file"
            )));
        }
        Ok(destination)
    }

    pub fn write(mut self, summary: &Summary, exit_status: u8) -> io::Result<()> {
        self.unused = None;
        if !self.shared {
            // A FIFO or a device has no length to set.
            let _ = self.file.set_len(0);
        }
        let mut out = BufWriter::new(&self.file);
        write_json(&mut out, &report(summary, exit_status))?;
        out.flush()
    }
}

impl Drop for Destination<'_> {
    fn drop(&mut self) {
        let _ = self.unused.map(fs::remove_file);
    }
}

fn report(summary: &Summary, exit_status: u8) -> Report<'_> {
    let hardware = summary.hardware();
    let held = hardware.and_then(|hardware| hardware.held);
    let gap = |gap: &aux_core::Gap| Gap {
        kind: gap.kind.name(),
        cpu: gap.cpu,
        position: gap.position.0,
        earliest: gap.earliest.0,
        latest: gap.latest.0,
        possible: !gap.kind.is_certain(),
        elapsed_ns: gap.time,
        amount: gap.amount,
    };
    let all_gaps: u64 = GapKind::ALL.iter().map(|&kind| summary.count(kind)).sum();
    Report {
        event: summary.event(),
        output: summary.path().map(|path| path.to_string_lossy().into()),
        files: (summary
            .files()
            .iter()
            .map(|path| path.to_string_lossy().into()))
        .collect(),
        files_written: summary.files_written(),
        software: hardware.is_none(),
        exit_status,
        failure: summary.failure().map(|failure| worded(failure.message())),
        size_limit_reached: summary.size_limit_reached(),
        duration_ns: summary.duration().as_nanos() as u64,
        file_bytes: summary.file_bytes(),
        trace_bytes: summary.trace_bytes(),
        chunks: summary.chunks(),
        samples: summary.samples(),
        rings: hardware.map(|hardware| hardware.rings),
        data_bytes: hardware.map(|hardware| hardware.data_bytes),
        aux_bytes: hardware.map(|hardware| hardware.aux_bytes),
        watermark_bytes: hardware.map(|hardware| hardware.watermark_bytes),
        real_time: hardware.is_some_and(|hardware| hardware.real_time),
        own_group: hardware.is_some_and(|hardware| hardware.own_group),
        staging_filled: hardware.is_some_and(|hardware| hardware.staging_filled),
        held_ns: held.map(|(time, _)| time.as_nanos() as u64),
        held_by_kernel: held.map(|(_, by_kernel)| by_kernel),
        snapshots: summary.snapshots_taken(),
        snapshot_list: summary.snapshots().iter().map(snapshots::report).collect(),
        skipped_triggers: summary.skipped_triggers(),
        untimed_calls: summary.untimed_calls(),
        losses: summary.losses(),
        counts: summary,
        gaps: summary.gaps().iter().map(gap).collect(),
        unlisted_gaps: all_gaps - summary.gaps().len() as u64,
        notes: summary.notices().iter().map(worded).collect(),
    }
}
