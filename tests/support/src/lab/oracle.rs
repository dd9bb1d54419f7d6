//! The judge of every lab recording: it sets what the hardware did beside what the file and the
//! recorder say.
//!
//! 1. Each block is in the file once and in order, or lies in a reported gap.
//! 2. Each stretch that a workload ran untraced has a gap at that place, and tracing came back.
//! 3. Each gap is a real one, or is marked as possible.
//! 4. `record`'s report, `inspect` and `extract` agree.

use std::collections::BTreeMap;

use serde_json::Value;

use super::blocks::Format;
use super::{AuxRecord, Block, Chunk, Counters, Recording};
use crate::host;

/// The kinds that claim to be sure.
const CERTAIN: [&str; 7] = [
    "truncated",
    "lost_records",
    "partial",
    "overrun",
    "write_failed",
    "detached",
    "lost_samples",
];
const RECORD_LOST: u32 = 2;
const PARTIAL: u64 = 4;

macro_rules! require {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

/// One gap, as a report lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// Its name.
    pub kind: String,
    /// The CPU of its ring, or -1.
    pub cpu: i32,
    /// Its position in that ring, between the earliest and the latest.
    pub position: u64,
    earliest: u64,
    latest: u64,
    possible: bool,
}

impl Gap {
    /// Whether it can excuse missing trace.
    fn is_in_trace(&self) -> bool {
        self.kind != "collision" && self.kind != "lost_samples"
    }
}

fn gaps_in(report: &Value) -> Vec<Gap> {
    let gap = |gap: &Value| Gap {
        kind: gap["kind"].as_str().unwrap().into(),
        cpu: gap["cpu"].as_i64().unwrap_or(-1) as i32,
        position: gap["position"].as_u64().unwrap(),
        earliest: gap["earliest"]
            .as_u64()
            .or(gap["position"].as_u64())
            .unwrap(),
        latest: gap["latest"].as_u64().or(gap["position"].as_u64()).unwrap(),
        possible: gap["possible"] == true,
    };
    report["gaps"].as_array().unwrap().iter().map(gap).collect()
}

/// All that is known of one recording.
pub struct Evidence<'a> {
    /// The file.
    pub file: &'a Recording,
    /// What `--report` wrote.
    pub report: &'a Value,
    /// The hardware's counters from before it.
    pub before: &'a Counters,
    /// From a time after which the workload waited, on each CPU, to be traced.
    pub calm: Option<&'a Counters>,
    /// From just before it was told to end, if the workloads ran on. Their tracing stops one by one.
    pub told_to_end: Option<&'a Counters>,
    /// From after it.
    pub after: &'a Counters,
    /// Whether a workload ran before tracing began, and after it ended.
    pub ran_outside: [bool; 2],
}

/// A stretch of one ring's positions. With a shared sink it is a stretch of time, on any ring.
#[derive(Clone, Copy, Debug)]
struct Span {
    ring: i32,
    from: u64,
    to: u64,
}

impl Evidence<'_> {
    /// Gives the first rule that is broken.
    pub fn judge(&self) -> Result<(), String> {
        let gaps = self.agreed_gaps()?;
        self.judge_gaps(&gaps)
    }

    /// The same for a list of gaps other than the recording's own.
    pub fn judge_gaps(&self, gaps: &[Gap]) -> Result<(), String> {
        require!(
            self.after.errors == self.before.errors,
            "a driver misused the hardware"
        );
        // A replayed capture has no blocks.
        if self.after.blocks() > 0 {
            self.blocks_are_accounted_for(gaps)?;
        }
        self.gaps_are_real(gaps)?;
        for (cpu, calm) in self
            .calm
            .iter()
            .flat_map(|calm| calm.cpus.iter().enumerate())
        {
            let after = self.after.cpus[cpu];
            let came_back = after.traced > calm.traced || after.untraced < calm.untraced + 20;
            require!(came_back, "tracing did not come back on CPU {cpu}");
        }
        Ok(())
    }

    fn is_snapshot(&self) -> bool {
        !self.report["snapshots"].is_null()
    }

    fn is_shared(&self) -> bool {
        let per_cpu = self.file.chunks.iter().all(|chunk| chunk.cpu >= 0);
        self.file.format() == Format::FramedEtm && per_cpu && self.after.cpus.len() > 1
    }

    /// The gaps, once the three commands are found to tell the same of them.
    pub fn agreed_gaps(&self) -> Result<Vec<Gap>, String> {
        let folder = tempfile::tempdir().unwrap();
        let ask = |arguments: &[&str]| -> Value {
            let mut command = host::aux_linux();
            command.current_dir(folder.path()).args(arguments);
            serde_json::from_str(&host::stdout(command.arg("--json").arg(self.file.path())))
                .unwrap()
        };
        let (report, inspected, extracted) =
            (self.report, ask(&["inspect"]), ask(&["extract", "-o", "."]));
        let stored: usize = self.file.chunks.iter().map(|chunk| chunk.bytes.len()).sum();
        for (key, others) in [
            ("losses", [&inspected["losses"], &extracted["losses"]]),
            ("trace_bytes", [&inspected["trace_bytes"], &stored.into()]),
        ] {
            require!(
                others == [&report[key]; 2],
                "{key}: the report has {}, and others {others:?}",
                report[key]
            );
        }
        let whole = report["losses"] == 0 && report["size_limit_reached"] == false;
        require!(
            inspected["whole"] == whole || report["size_limit_reached"] == true,
            "inspect's verdict: {inspected}"
        );

        let gaps = gaps_in(&inspected);
        for gap in gaps_in(report).iter().filter(|gap| gap.kind != "collision") {
            require!(gaps.contains(gap), "inspect lacks {gap:?}");
        }
        for (kind, count) in report["counts"].as_object().unwrap() {
            let listed = gaps.iter().filter(|gap| gap.kind == *kind).count();
            require!(
                *count == listed || listed == 10_000,
                "{count} of {kind} in the report, and {listed} in inspect"
            );
        }
        let runs = self.file.runs();
        for stream in extracted["streams"].as_array().unwrap() {
            let bytes =
                std::fs::read(folder.path().join(stream["file"].as_str().unwrap())).unwrap();
            check_stream(stream, &bytes, &runs, &gaps)?;
        }
        Ok(gaps)
    }

    fn gaps_are_real(&self, gaps: &[Gap]) -> Result<(), String> {
        let records = &self.file.aux_records;
        for gap in gaps {
            let flagged = |flag| {
                let ends_here =
                    |r: &&AuxRecord| r.cpu == gap.cpu && r.position + r.size == gap.position;
                self.is_snapshot()
                    || records
                        .iter()
                        .filter(ends_here)
                        .any(|r| r.flags & flag != 0)
            };
            let real = match &gap.kind[..] {
                "truncated" => flagged(1),
                "partial" => flagged(PARTIAL),
                "lost_records" | "lost_samples" => {
                    self.file.record_counts.contains_key(&RECORD_LOST)
                }
                "detached" => self.report["notes"].to_string().contains("setuid"),
                _ => false,
            };
            require!(
                gap.possible != CERTAIN.contains(&&gap.kind[..]),
                "wrongly marked: {gap:?}"
            );
            require!(real || gap.possible, "nothing bears out {gap:?}");
        }
        for record in records
            .iter()
            .filter(|r| r.truncated() && !self.is_snapshot())
        {
            let end = record.position + record.size;
            let holds =
                |gap: &Gap| gap.cpu == record.cpu && (gap.earliest..=gap.latest).contains(&end);
            require!(gaps.iter().any(holds), "no gap holds {record:?}");
        }
        Ok(())
    }

    /// Where `ring`'s positions from `from` to `to` lie, for comparing with other rings'.
    fn span(&self, ring: i32, from: u64, to: u64) -> Span {
        if !self.is_shared() {
            return Span { ring, from, to };
        }
        // A position stands for the time between the copy that ends there and the ring's next.
        let copies = self
            .file
            .aux_records
            .iter()
            .filter(|r| r.cpu == ring && r.size > 0);
        let end = |r: &AuxRecord| r.position + if self.is_snapshot() { 0 } else { r.size };
        let before = copies
            .clone()
            .filter(|r| end(r) <= from)
            .map(|r| r.time + 1);
        let after = copies.filter(|r| end(r) > to).map(|r| r.time);
        Span {
            ring: -1,
            from: before.max().unwrap_or(0),
            to: after.min().unwrap_or(u64::MAX),
        }
    }

    fn blocks_are_accounted_for(&self, gaps: &[Gap]) -> Result<(), String> {
        let (serials, runs) = (self.file.serials(), self.file.runs());
        let ring_of = |queue| runs.iter().find(|run| run.queue == queue).unwrap().cpu;
        let gaps: Vec<&Gap> = gaps.iter().filter(|gap| gap.is_in_trace()).collect();
        let mut excused: Vec<Span> = (gaps.iter())
            .map(|gap| self.span(gap.cpu, gap.earliest, gap.latest))
            .collect();
        let mut ends = BTreeMap::new();
        for run in runs.iter().filter(|_| self.is_snapshot()) {
            // What was overwritten before a snapshot, or made after the last, is not meant to be kept.
            let last_end = ends.insert(run.cpu, run.position + run.bytes.len() as u64);
            excused.push(self.span(run.cpu, last_end.unwrap_or(0), run.position + 128));
        }
        for &position in serials.damage.iter().filter(|_| !self.is_snapshot()) {
            let near = |gap: &&Gap| gap.earliest <= position && position <= gap.latest + 256;
            require!(
                gaps.iter().any(near),
                "stray bytes before {position}, and no gap"
            );
        }

        let size = self.file.format().block_size() as u64;
        let place =
            |block: &Block| match self.span(ring_of(block.queue), block.position, block.position) {
                span if self.is_shared() => Span {
                    from: span.to,
                    ..span
                },
                span => Span {
                    to: span.from + size,
                    ..span
                },
            };
        for (cpu, after) in self.after.cpus.iter().enumerate() {
            let blocks = serials
                .blocks
                .iter()
                .filter(|block| usize::from(block.cpu) == cpu);
            let mut blocks: Vec<(Span, &Block)> =
                blocks.map(|block| (place(block), block)).collect();
            blocks.sort_by_key(|(span, block)| (span.from, block.position));
            let own_ring = if self.is_shared() || runs.iter().any(|run| run.cpu < 0) {
                -1
            } else {
                cpu as i32
            };
            let is_excused = |from, to| {
                excused
                    .iter()
                    .any(|gap| gap.ring == own_ring && gap.from <= to && from <= gap.to)
            };

            let start = self.before.cpus[cpu];
            let (mut serial, mut untraced) = (start.blocks, start.untraced);
            let mut from = None;
            let last_wanted = self.told_to_end.unwrap_or(self.after).cpus[cpu].untraced;
            for (span, block) in blocks {
                if block.serial < serial {
                    let holds = |gap: &&Gap| {
                        gap.cpu == ring_of(block.queue)
                            && (gap.earliest..gap.latest).contains(&block.position)
                    };
                    require!(
                        gaps.iter().any(holds),
                        "repeated or out of order, and in no gap: {block:?}"
                    );
                    continue;
                }
                let opening = from.is_none();
                let missing = block.serial - serial;
                let ticks = if opening && self.ran_outside[0] {
                    0
                } else {
                    block.untraced.min(last_wanted).saturating_sub(untraced)
                };
                require!(
                    missing + ticks == 0
                        || opening && self.is_snapshot()
                        || is_excused(from.unwrap_or(0), span.from),
                    "{missing} blocks missing and {ticks} ticks untraced, with no gap, between {from:?} and {block:?} at {span:?}"
                );
                (serial, untraced, from) = (block.serial + 1, block.untraced, Some(span.to));
            }
            let missing = after.blocks - serial;
            let unwatched = self.ran_outside[1] || from.is_none() && self.ran_outside[0];
            let ticks = if unwatched {
                0
            } else {
                after.untraced - untraced
            };
            require!(
                missing + ticks == 0
                    || self.is_snapshot()
                    || self.report["size_limit_reached"] == true
                    || is_excused(from.unwrap_or(0), u64::MAX),
                "{missing} blocks missing and {ticks} ticks untraced, with no gap, after {from:?} on CPU {cpu}"
            );
        }
        Ok(())
    }
}

/// An extracted stream must be its ring's runs, with a break at each of their starts and each gap.
fn check_stream(stream: &Value, bytes: &[u8], runs: &[Chunk], gaps: &[Gap]) -> Result<(), String> {
    let Some(cpu) = stream["cpu"]
        .as_i64()
        .map(|cpu| cpu as i32)
        .or((runs[0].queue == runs[runs.len() - 1].queue).then_some(-1))
    else {
        return Ok(());
    };
    let breaks = stream["breaks"].as_array().unwrap();
    let mut offset = 0;
    for run in runs.iter().filter(|run| run.cpu == cpu) {
        // Only the next run's start tells for sure where this one's padding ends.
        let padded = |start: &usize| {
            bytes[*start..].starts_with(&run.bytes[..run.bytes.len().saturating_sub(7)])
        };
        let starts = breaks.iter().map(|at| at.as_u64().unwrap() as usize);
        let mut starts = [0]
            .into_iter()
            .chain(starts)
            .filter(|start| start.abs_diff(offset) < 8);
        let Some(start) = starts.find(padded) else {
            return Err(format!(
                "extract has no break at, or other bytes for, the run at {}",
                run.position
            ));
        };
        offset = start + run.bytes.len();
        for gap in gaps
            .iter()
            .filter(|gap| gap.cpu == cpu && gap.is_in_trace())
        {
            let into = gap.position.wrapping_sub(run.position);
            let inside = (1..run.bytes.len().saturating_sub(7) as u64).contains(&into);
            require!(
                !inside || breaks.contains(&(start as u64 + into).into()),
                "extract has no break at {gap:?}"
            );
        }
    }
    require!(
        offset.abs_diff(bytes.len()) < 8,
        "extract wrote {} bytes for {offset}",
        bytes.len()
    );
    Ok(())
}
