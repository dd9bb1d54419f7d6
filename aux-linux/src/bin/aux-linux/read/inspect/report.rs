//! A survey, as JSON.

use std::num::NonZeroU64;

use aux_core::{Gap, GapKind, Ledger};
use serde::Serialize;

use crate::snapshots::{self, SnapshotReport};
use aux_perfdata::read::survey::{Ring, Survey};
use aux_perfdata::read::{Flaw, RingId};

#[derive(Serialize)]
pub(super) struct Report<'a> {
    pmu: &'a str,
    event: &'a str,
    software: bool,
    /// In hexadecimal, since many JSON readers round 64-bit numbers.
    config: Option<[String; 3]>,
    filter: &'a Option<String>,
    arch: &'a Option<String>,
    cpuid: &'a Option<String>,
    format: &'a str,
    snapshot: bool,
    snapshot_list: Vec<SnapshotReport<'a>>,
    unlisted_snapshots: u64,
    whole: bool,
    #[serde(flatten)]
    counts: Counts,
    suggested_aux_bytes: Option<u64>,
    rings: Vec<RingReport>,
    gaps: Vec<GapReport>,
    unlisted_gaps: u64,
    flaws: &'a [Flaw],
}

#[derive(Serialize)]
struct Counts {
    chunks: u64,
    aux_samples: u64,
    trace_bytes: u64,
    aux_records: u64,
    announced_bytes: u64,
    missing_bytes: u64,
    losses: u64,
    truncated: u64,
    partial: u64,
    collisions: u64,
    lost_records: u64,
}

#[derive(Serialize)]
struct RingReport {
    #[serde(flatten)]
    ring: RingId,
    #[serde(flatten)]
    counts: Counts,
    bytes_per_second: Option<NonZeroU64>,
}

#[derive(Serialize)]
struct GapReport {
    kind: &'static str,
    #[serde(flatten)]
    ring: RingId,
    position: u64,
    earliest: u64,
    latest: u64,
    possible: bool,
    time_ns: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    amount: Option<NonZeroU64>,
}

impl Counts {
    fn new(total: impl Fn(fn(&Ring) -> u64) -> u64, gaps: &Ledger<0>) -> Self {
        Self {
            chunks: total(|ring| ring.chunks),
            aux_samples: total(|ring| ring.samples),
            trace_bytes: total(|ring| ring.trace_bytes),
            aux_records: total(|ring| ring.aux_records),
            announced_bytes: total(|ring| ring.announced_bytes),
            missing_bytes: total(|ring| ring.missing_bytes),
            losses: gaps.losses(),
            truncated: gaps.count(GapKind::Truncated),
            partial: gaps.count(GapKind::Partial),
            collisions: gaps.count(GapKind::Collision),
            lost_records: gaps.amount(GapKind::LostRecords),
        }
    }
}

impl<'a> Report<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        let ring_report = |(&id, ring): (_, &Ring)| RingReport {
            ring: id,
            counts: Counts::new(|field| field(ring), &ring.totals),
            bytes_per_second: ring.rate(),
        };
        let gap_report = |&(ring, gap): &(RingId, Gap)| GapReport {
            kind: gap.kind.name(),
            ring,
            position: gap.position.0,
            earliest: gap.earliest.0,
            latest: gap.latest.0,
            possible: !gap.kind.is_certain(),
            time_ns: NonZeroU64::new(gap.time),
            amount: NonZeroU64::new(gap.amount),
        };
        let all_gaps: u64 = GapKind::ALL
            .iter()
            .map(|&kind| survey.totals.count(kind))
            .sum();
        Self {
            pmu: survey.pmu,
            event: &survey.event,
            software: survey.software,
            config: (survey.attr).map(|attr| {
                [attr.config, attr.config1, attr.config2].map(|word| format!("{word:#x}"))
            }),
            filter: &survey.filter,
            arch: &survey.arch,
            cpuid: &survey.cpuid,
            format: if survey.is_pipe { "pipe" } else { "file" },
            snapshot: survey.snapshot,
            snapshot_list: survey.snapshots.iter().map(snapshots::report).collect(),
            unlisted_snapshots: survey.unlisted_snapshots,
            whole: survey.is_whole(),
            counts: Counts::new(|field| survey.total(field), &survey.totals),
            suggested_aux_bytes: survey.advice().map(|advice| advice.aux_bytes),
            rings: survey.rings.iter().map(ring_report).collect(),
            gaps: survey.gaps.iter().map(gap_report).collect(),
            unlisted_gaps: all_gaps - survey.gaps.len() as u64,
            flaws: &survey.flaws,
        }
    }
}
