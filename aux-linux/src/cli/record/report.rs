//! `--report`: the summary and the ledger as JSON.

use std::fs::File;
use std::io::{self, Write};

use aux_core::GapKind;
use serde::{Serialize, Serializer};

use crate::record::Summary;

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

pub(super) fn write(mut file: File, summary: &Summary, exit_status: u8) -> io::Result<()> {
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
    let text = serde_json::to_string_pretty(&report)? + "\n";
    // A pipe or a terminal has no length to set.
    let _ = file.set_len(0);
    file.write_all(text.as_bytes())
}
