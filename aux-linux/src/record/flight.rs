//! The flight recorder: trace circles in the rings, and sideband in memory, until a snapshot.

use std::collections::BTreeSet;

use aux_core::monitor::Finding;
use aux_core::record::{Aux, Body, Header};
use aux_core::snapshot::Rule;
use aux_core::{AuxFlags, Driver, GapKind, Position};
use zerocopy::IntoBytes;

use super::history::{ProcessHistory, RingHistory, is_local, records};
use super::slot::{Mapping, Slot};
use crate::Result;
use crate::pipeline::{Drain, Lane};
use crate::sys::mapping::Rings;
use aux_base::Context;
use aux_core::Attr;

/// More than the longest record.
const BATCH_BYTES: usize = 64 << 10;
/// A context switch's records are about this many times longer than the least trace of one.
const SIDEBAND_PER_TRACE: usize = 8;
/// What a shared sink's driver puts where the sink had wrapped. In overwrite mode it sets no flag.
const BARRIER: [u8; 16] = 0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff_u128.to_le_bytes();

pub(super) struct Flight {
    driver: Driver,
    limit: usize,
    batch: Vec<u8>,
    processes: ProcessHistory,
    ring_bytes: u64,
    /// These four are by slot.
    histories: Vec<RingHistory>,
    rules: Vec<Rule>,
    /// Where the last snapshot paused the ring's trace.
    pauses: Vec<Option<Pause>>,
    /// As the kernel last published them.
    heads: Vec<Position>,
    pub taken: u64,
    pub wrap_was_uncertain: bool,
}

/// Tasks stop and start one by one, so it has a stretch of trace to either side.
#[derive(Clone, Copy)]
struct Pause {
    at: Position,
    before: u64,
    after: u64,
}

impl Pause {
    fn findings(self) -> impl Iterator<Item = Finding> {
        let sides = [self.before.min(self.at.0).wrapping_neg(), self.after];
        let sides = sides.into_iter().filter(|&bytes| bytes != 0);
        let reaches = sides.map(move |bytes| Finding::Reaches(self.at.advance(bytes)));
        std::iter::once(Finding::Gap(GapKind::Pause, self.at, 0)).chain(reaches)
    }
}

fn trace_ring(mapping: &Option<Mapping>) -> Option<&Rings> {
    match mapping {
        Some(Mapping::Trace(rings)) => Some(rings),
        _ => None,
    }
}

impl Flight {
    /// For `rings` rings of `ring_bytes`, and snapshots of at most `limit`. The history takes
    /// `history_bytes`, and more where a ring reaches further back than that.
    pub fn new(
        (attr, driver): (Attr, Driver),
        (rings, ring_bytes): (usize, usize),
        limit: usize,
        history_bytes: usize,
        processes: Option<BTreeSet<i32>>,
    ) -> Self {
        let least = (history_bytes / 4 / rings).max(BATCH_BYTES / 4);
        let most = (history_bytes / 2).max(ring_bytes.saturating_mul(SIDEBAND_PER_TRACE));
        Self {
            driver,
            limit,
            batch: Vec::new(),
            processes: ProcessHistory::new(attr, history_bytes / 4, processes),
            histories: (0..rings).map(|_| RingHistory::new(least, most)).collect(),
            rules: vec![Rule::new(driver); rings],
            ring_bytes: ring_bytes as u64,
            pauses: vec![None; rings],
            heads: vec![Position(0); rings],
            taken: 0,
            wrap_was_uncertain: false,
        }
    }

    /// The slot has a new, empty ring.
    pub fn begin_ring(&mut self, index: usize) {
        self.rules[index] = Rule::new(self.driver);
        // The AUX records tell of trace that went with the old one.
        let [_, older, newer] = self.histories[index].take(None);
        self.histories[index].newer.gaps = [older.gaps, newer.gaps].concat();
    }

    /// Empties a slot's data ring into the history.
    pub fn absorb(&mut self, index: usize, slots: &mut [Slot], drain: &mut Drain) {
        let (slot, mut batch) = (&mut slots[index], std::mem::take(&mut self.batch));
        while let Some((lane, data, _)) = slot.rings() {
            batch.clear();
            let all_taken = lane.take_records(data, &mut batch, BATCH_BYTES, &mut drain.common);
            if let Some(binaries) = drain.binaries {
                binaries.notice_all(&batch);
            }
            for record in records(&batch) {
                match is_local(&record) {
                    true => {
                        self.histories[index].add(record.slices()[0], trace_ring(&slot.mapping))
                    }
                    false => self.processes.add(&record, &self.histories),
                }
            }
            if all_taken {
                break;
            }
        }
        self.batch = batch;
        self.report(index, &mut slot.lane, drain);
    }

    /// Keeps the lane's gaps for the snapshot that they fall in. Those that harm all later
    /// trace are reported at once.
    pub fn report(&mut self, index: usize, lane: &mut Lane, drain: &mut Drain) {
        let (gaps, here) = (&mut self.histories[index].newer.gaps, lane.file_position());
        lane.findings.retain_mut(|finding| match finding {
            Finding::Gap(GapKind::LostRecords | GapKind::Detached | GapKind::Unattached, at, _) => {
                *at = here;
                true
            }
            &mut Finding::Gap(kind, _, amount) => {
                if kind != GapKind::Collision && gaps.last() != Some(&(kind, amount)) {
                    gaps.push((kind, amount));
                }
                false
            }
            Finding::Reaches(_) => false,
        });
        drain.report(lane);
    }

    /// Adds records of our own to the history.
    pub fn remember(&mut self, ours: &[u8]) {
        records(ours).for_each(|record| self.processes.add(&record, &self.histories));
    }

    /// Call it before tracing is paused for a snapshot.
    pub fn note_heads(&mut self, slots: &[Slot]) {
        (slots.iter().enumerate()).for_each(|(index, slot)| _ = self.advance(index, slot));
    }

    /// Call it once tracing is on again.
    pub fn resumed(&mut self, slots: &[Slot]) {
        for (index, slot) in slots.iter().enumerate() {
            let after = self.advance(index, slot);
            self.pauses[index]
                .iter_mut()
                .for_each(|pause| pause.after = after);
        }
    }

    /// How far the head has moved since the last look, less any whole laps.
    fn advance(&mut self, index: usize, slot: &Slot) -> u64 {
        let head = trace_ring(&slot.mapping).map_or(Position(0), Rings::head);
        head.since(std::mem::replace(&mut self.heads[index], head)) % self.ring_bytes
    }

    /// Writes each ring's new trace, and the history. Tracing must be off on every slot, since
    /// a shared sink gives up its trace only when its last user stops.
    pub fn snapshot(&mut self, slots: &mut [Slot], drain: &mut Drain) -> Result<()> {
        (0..slots.len()).for_each(|index| self.absorb(index, slots, drain));
        let mut forgotten = self.processes.fell_short;
        for records in self.processes.take(drain.common.latest_time) {
            drain.write_records(&records);
        }
        for (index, slot) in slots.iter_mut().enumerate() {
            let (pause, before) = (self.pauses[index].take(), self.advance(index, slot));
            (slot.lane.findings).extend(pause.into_iter().flat_map(Pause::findings));
            let start = self.write_trace(index, slot, drain)?;
            let (lane, ring) = (&mut slot.lane, trace_ring(&slot.mapping));
            let end = lane.file_position();
            let mut stretches = self.histories[index].take(ring);
            if start != end {
                self.pauses[index] = Some(Pause {
                    at: end,
                    before,
                    after: 0,
                });
                let gap = std::mem::take(&mut forgotten).then_some((GapKind::Forgotten, 0));
                stretches[0].gaps.extend(gap);
            }
            for mut stretch in stretches {
                if self.driver.pairs_records() {
                    stretch.records = clipped(&stretch.records, start);
                }
                drain.write_records(&stretch.records);
                lane.findings.extend(collisions(&stretch.records));
                for (kind, amount) in stretch.gaps {
                    lane.findings
                        .extend([Finding::Gap(kind, start, amount), Finding::Reaches(end)]);
                }
            }
            drain.report(lane);
        }
        self.taken += 1;
        Ok(())
    }

    /// Returns where in the file's positions it starts.
    fn write_trace(
        &mut self,
        index: usize,
        slot: &mut Slot,
        drain: &mut Drain,
    ) -> Result<Position> {
        let Some(rings) = trace_ring(&slot.mapping) else {
            return Ok(slot.lane.file_position());
        };
        let writers = slot.events.iter_mut().filter(|opened| opened.traces);
        let (head, ring) = rings
            .freeze(writers.map(|opened| &mut opened.event))
            .context("stop tracing")?;
        let mut snapshot = self.rules[index].take(head, ring, self.limit);
        if let Some(packet) = self.driver.sync_packet() {
            snapshot = snapshot.reaching_back_to(&packet, self.limit);
        }
        self.wrap_was_uncertain |= snapshot.wrap_is_uncertain();
        if self.driver.needs_flush() {
            let frames = snapshot
                .slices()
                .into_iter()
                .flat_map(|slice| slice.chunks(BARRIER.len()));
            for (frame, offset) in frames.zip((0..).step_by(BARRIER.len())) {
                let at = snapshot.position().advance(offset);
                if frame == BARRIER && (offset > 0 || at == slot.lane.position && at != Position(0))
                {
                    let at = at.advance(slot.lane.base);
                    slot.lane
                        .findings
                        .push(Finding::Gap(GapKind::Truncated, at, 0));
                }
            }
        }
        drain.write_trace(&slot.lane, snapshot.position(), snapshot.slices());
        slot.lane.position = snapshot.position().advance(snapshot.len() as u64);
        Ok(snapshot.position().advance(slot.lane.base))
    }
}

/// `history` without what its AUX records say of trace before `start`: perf complains of a
/// record that no chunk wholly contains, and drops it.
fn clipped(history: &[u8], start: Position) -> Vec<u8> {
    let mut kept = Vec::with_capacity(history.len());
    for record in records(history) {
        let at = kept.len();
        kept.extend_from_slice(record.slices()[0]);
        // In overwrite mode the offset is the segment's end.
        match record.body() {
            Body::Aux(aux) if start.is_before(Position(aux.offset)) => {
                let size = aux.size.min(Position(aux.offset).since(start));
                let _ = Aux { size, ..aux }.write_to_prefix(&mut kept[at + size_of::<Header>()..]);
            }
            Body::Aux(aux) if aux.size > 0 => kept.truncate(at),
            _ => {}
        }
    }
    kept
}

fn collisions(history: &[u8]) -> impl Iterator<Item = Finding> {
    records(history).filter_map(|record| match record.body() {
        Body::Aux(aux) if aux.flags.contains(AuxFlags::COLLISION) => {
            Some(Finding::Gap(GapKind::Collision, Position(aux.offset), 0))
        }
        _ => None,
    })
}
