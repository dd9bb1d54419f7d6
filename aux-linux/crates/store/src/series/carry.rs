//! What a new file needs of those before it, so that a decoder can go on where they stopped.
//!
//! PT decodes only from a sync packet, so each ring's trace since its last one is stored again,
//! with the records of who ran meanwhile. Other trace decodes from the start of any segment.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use aux_core::monitor::Finding;
use aux_core::record::{Body, Record, Records, kind};
use aux_core::{Attr, Driver, GapKind, Position, SampleType};
use aux_perfdata::mark::Mark;
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::{Queue, Sink};

use super::tasks::{Tasks, has_gone};

/// Sixteen times the longest period between sync packets that any CPU offers.
const LONGEST_TAIL: usize = 1 << 20;
/// The most of a ring's records that is kept. A context switch's are about eight times its trace,
/// of which a stream may have a watermark's worth yet to come, and a snapshot repeats a sync period's.
const MOST_RECORDS: [usize; 2] = [8 << 20, 128 << 10];
const MOST_FINDINGS: usize = 256;

/// How a recording's trace comes.
#[derive(Clone, Copy)]
pub struct Shape {
    pub driver: Driver,
    pub per_cpu: bool,
    /// Each snapshot reaches back to a sync packet by itself.
    pub snapshots: bool,
}

pub(super) struct Carry {
    pub shape: Shape,
    attr: Attr,
    tasks: Tasks,
    /// By CPU, or by thread.
    rings: BTreeMap<u32, Ring>,
    /// The gaps that may harm later trace: the first of each kind, and each untraced process's with its pid.
    lasting_gaps: Vec<(GapKind, Position, u64, Trailer)>,
}

type KindAndCpu = (u32, Option<u32>);

#[derive(Default)]
struct Ring {
    /// The trace since the last sync packet, which ends at `end`.
    tail: Vec<u8>,
    end: Position,
    /// The gaps since the tail's start.
    findings: VecDeque<(Finding, Trailer)>,
    /// How much of the tail the present file still lacks, and which of the gaps.
    owed: usize,
    owed_findings: Vec<(Finding, Trailer)>,
    /// Its own records, since the start of the segment in which the tail starts.
    recent: VecDeque<Box<[u8]>>,
    recent_bytes: usize,
    /// How many records have left `recent`, and of those the last of each kind from each CPU.
    aged: u64,
    lasting: BTreeMap<KindAndCpu, (u64, Box<[u8]>)>,
    /// Where each segment ends: after how many records, and at what position.
    segments: VecDeque<(u64, Position)>,
}

pub(super) fn records(bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    Records::new([bytes, &[]]).map_while(Result::ok)
}

impl Carry {
    pub fn new(attr: Attr, shape: Shape) -> Self {
        Self {
            shape,
            attr,
            tasks: Tasks::new(attr),
            rings: BTreeMap::new(),
            lasting_gaps: Vec::new(),
        }
    }

    fn ring(&mut self, cpu: Option<u32>, tid: u32) -> &mut Ring {
        let key = cpu.filter(|_| self.shape.per_cpu).unwrap_or(tid);
        self.rings.entry(key).or_default()
    }

    pub fn add_records(&mut self, bytes: &[u8]) {
        let (attr, snapshots) = (self.attr, self.shape.snapshots);
        for record in records(bytes) {
            let segment = match (record.header().kind, record.body()) {
                (_, Body::Aux(aux)) if aux.size == 0 => continue,
                (_, Body::Aux(aux)) => Some(Position(aux.offset).advance(aux.size)),
                (
                    kind::ITRACE_START
                    | kind::SWITCH
                    | kind::SWITCH_CPU_WIDE
                    | kind::AUX_OUTPUT_HW_ID,
                    _,
                ) => None,
                _ => {
                    self.tasks.add(&record);
                    continue;
                }
            };
            let [_, tid] = record.trailer(&attr, SampleType::TID).unwrap_or([0; 2]);
            let ring = self.ring(record.trailer(&attr, SampleType::CPU), tid);
            ring.recent.push_back(record.slices()[0].into());
            ring.recent_bytes += record.slices()[0].len();
            // In overwrite mode the kernel's positions are not the file's.
            segment
                .iter()
                .filter(|_| !snapshots)
                .for_each(|&end| ring.end_segment(end));
            ring.age(&attr, MOST_RECORDS[usize::from(snapshots)]);
        }
        if self.tasks.has_grown() {
            self.tasks.compact(&self.moments());
        }
    }

    pub fn end_snapshot(&mut self) {
        (self.rings.values_mut()).for_each(|ring| ring.end_segment(ring.end));
    }

    pub fn add_trace(&mut self, queue: Queue, position: Position, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let sync = self.shape.driver.sync_packet();
        let sync = sync.and_then(|packet| memchr::memmem::rfind(bytes, &packet));
        let ring = self.ring(queue.cpu, queue.tid as u32);
        if sync.is_some() || position != ring.end || ring.tail.len() > LONGEST_TAIL {
            ring.tail.clear();
        }
        if sync.is_some() || !ring.tail.is_empty() {
            ring.tail.extend_from_slice(&bytes[sync.unwrap_or(0)..]);
        }
        ring.end = position.advance(bytes.len() as u64);
    }

    pub fn add_finding(&mut self, finding: Finding, trailer: Trailer) {
        if let Finding::Gap(kind @ (GapKind::LostRecords | GapKind::Unattached), at, _) = finding {
            if self.lasting_gaps.iter().all(|(known, ..)| *known != kind) {
                self.lasting_gaps.push((kind, at, 0, trailer));
            }
        } else if let Finding::Gap(kind @ GapKind::Detached, at, pid) = finding {
            self.forget_the_departed();
            self.lasting_gaps.push((kind, at, pid, trailer));
        } else if !self.shape.snapshots {
            let findings = &mut self.ring(Some(trailer.cpu), trailer.tid).findings;
            findings.drain(..findings.len().saturating_sub(MOST_FINDINGS));
            findings.push_back((finding, trailer));
        }
    }

    fn forget_the_departed(&mut self) {
        (self.lasting_gaps).retain(|&(_, _, pid, _)| pid == 0 || !has_gone(pid as u32));
    }

    /// Each process with each time at which a ring's records show it running.
    fn moments(&self) -> BTreeSet<(u32, u64)> {
        let kept = self.rings.values().flat_map(Ring::records);
        let moment = |record: Record| {
            let time = record.trailer(&self.attr, SampleType::TIME);
            Some((
                record.trailer(&self.attr, SampleType::TID)?,
                time.unwrap_or(0),
            ))
        };
        kept.filter_map(moment).collect()
    }

    /// The records that begin a new file, which from now on is owed each ring's tail.
    pub fn preface(&mut self) -> Vec<u8> {
        self.forget_the_departed();
        let (attr, snapshots) = (&self.attr, self.shape.snapshots);
        for ring in self.rings.values_mut() {
            ring.age(attr, MOST_RECORDS[usize::from(snapshots)]);
            ring.owe(snapshots);
        }
        self.tasks.compact(&self.moments());
        let local = self.rings.values().flat_map(Ring::records);
        // An AUX record would announce trace that the file lacks.
        let local = local.filter(|record| record.header().kind != kind::AUX);
        let mut all = Vec::from_iter(self.tasks.records().chain(local));
        all.sort_by_key(|record| record.trailer::<u64>(attr, SampleType::TIME));
        let out = &mut Vec::new();
        all.iter().for_each(|record| out.extend(record.slices()[0]));
        for &(kind, at, pid, trailer) in &self.lasting_gaps {
            Mark::Found(Finding::Gap(kind, at, pid)).write(&mut Sideband { out, attr, trailer });
        }
        std::mem::take(out)
    }

    /// Gives `sink` what must come before the queue's next trace. False if that must wait for room.
    pub fn lead_in(&mut self, queue: Queue, sink: &mut impl Sink) -> bool {
        let attr = self.attr;
        let ring = self.ring(queue.cpu, queue.tid as u32);
        for (finding, trailer) in ring.owed_findings.drain(..) {
            sink.mark(Mark::Found(finding), &attr, trailer);
        }
        while ring.owed > 0 {
            let position = ring.end.advance((ring.owed as u64).wrapping_neg());
            match sink.trace(
                queue,
                position,
                [&ring.tail[ring.tail.len() - ring.owed..], &[]],
            ) {
                0 => return false,
                taken => ring.owed -= taken,
            }
        }
        true
    }
}

impl Ring {
    fn start(&self) -> Position {
        self.end.advance((self.tail.len() as u64).wrapping_neg())
    }

    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut lasting = Vec::from_iter(self.lasting.values());
        lasting.sort_by_key(|(number, _)| *number);
        let lasting = lasting.into_iter().map(|(_, bytes)| bytes);
        lasting.chain(&self.recent).flat_map(|bytes| records(bytes))
    }

    fn end_segment(&mut self, end: Position) {
        let count = self.aged + self.recent.len() as u64;
        if self.segments.back().is_none_or(|(last, _)| *last != count) {
            self.segments.push_back((count, end));
        }
    }

    /// Lets go of the records that only trace before the tail needs, and of those past `most` bytes.
    fn age(&mut self, attr: &Attr, most: usize) {
        let (start, mut until) = (self.start(), self.aged);
        while let Some(&(count, end)) = self.segments.front()
            && (count <= self.aged || !start.is_before(end))
        {
            until = until.max(count);
            self.segments.pop_front();
        }
        while (self.aged < until || self.recent_bytes > most)
            && let Some(bytes) = self.recent.pop_front()
        {
            self.aged += 1;
            self.recent_bytes -= bytes.len();
            let key =
                |record: Record| (record.header().kind, record.trailer(attr, SampleType::CPU));
            let key = records(&bytes).map(key).next();
            self.lasting
                .extend(key.map(|key| (key, (self.aged, bytes))));
        }
    }

    fn owe(&mut self, snapshots: bool) {
        let start = self.start();
        let reaches = |(finding, _): &(Finding, _)| {
            let (Finding::Gap(_, at, _) | Finding::Reaches(at)) = finding;
            !at.is_before(start)
        };
        // From the gap that the first such finding belongs to.
        let first = self
            .findings
            .iter()
            .position(reaches)
            .map_or(self.findings.len(), |first| {
                let is_gap = |(finding, _): &(Finding, _)| matches!(finding, Finding::Gap(..));
                self.findings.range(..=first).rposition(is_gap).unwrap_or(0)
            });
        self.findings.drain(..first);
        self.owed_findings = self.findings.iter().copied().collect();
        self.owed = if snapshots { 0 } else { self.tail.len() };
    }
}
