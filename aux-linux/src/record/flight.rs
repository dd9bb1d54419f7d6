//! The flight recorder: trace circles in the rings, and sideband in memory, until a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use aux_core::Driver;
use aux_core::record::{Body, Record, Records, kind};

use super::slot::{Mapping, Slot};
use crate::attr::{Attr, sample};
use crate::error::Context;
use crate::perfdata::sideband::{Sideband, Stamp};
use crate::pipeline::Drain;
use crate::{Result, procfs};

const SWITCH: u32 = 14;
const SWITCH_CPU_WIDE: u32 = 15;
/// The records that say what stays true of a CPU, however long ago they came: its trace id,
/// and which task is running on it.
const LASTING: [u32; 4] = [
    kind::AUX_OUTPUT_HW_ID,
    kind::ITRACE_START,
    SWITCH,
    SWITCH_CPU_WIDE,
];

/// Some sideband, with a description of the processes as they were when it began.
#[derive(Default)]
struct Generation {
    preface: Vec<u8>,
    records: Vec<u8>,
}

pub(super) struct Flight {
    attr: Attr,
    driver: Driver,
    limit: usize,
    older: Generation,
    newer: Generation,
    /// Whether records have been dropped since the last snapshot, so that `older` needs its preface.
    forgot: bool,
    /// Of the dropped records, the last of each [`LASTING`] kind on each CPU.
    lasting: BTreeMap<(u32, u32), Vec<u8>>,
    /// The traced processes; `None` for all.
    processes: Option<BTreeSet<i32>>,
    pub taken: u64,
    pub wrap_was_uncertain: bool,
}

fn records(bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    Records::new([bytes, &[]]).map_while(Result::ok)
}

/// A word of the record's trailer; 0 if `attr` does not ask for it.
fn trailer(attr: &Attr, record: &Record, field: u64) -> u64 {
    let back = attr.trailer_back(field);
    let at = back.and_then(|back| usize::from(record.header().size).checked_sub(back));
    at.and_then(|at| record.read(at)).unwrap_or(0)
}

impl Flight {
    /// Keeps the newest `history_bytes` of sideband at most, and half that at least.
    pub fn new(
        attr: Attr,
        driver: Driver,
        limit: usize,
        history_bytes: usize,
        processes: Option<BTreeSet<i32>>,
    ) -> Self {
        let generation = || Generation {
            preface: Vec::new(),
            records: Vec::with_capacity(history_bytes / 2),
        };
        Self {
            attr,
            driver,
            limit,
            older: generation(),
            newer: generation(),
            forgot: false,
            lasting: BTreeMap::new(),
            processes,
            taken: 0,
            wrap_was_uncertain: false,
        }
    }

    /// Empties a slot's data ring into the history.
    pub fn absorb(&mut self, slot: &mut Slot, drain: &mut Drain) {
        if let Some((lane, data, _)) = slot.rings() {
            while !lane.take_records(data, &mut self.newer.records, &mut drain.gaps) {
                self.rotate();
            }
        }
    }

    /// Adds records of our own to the history.
    pub fn remember(&mut self, ours: &[u8]) {
        for record in records(ours).map(|record| record.slices()[0]) {
            if self.newer.records.spare_capacity_mut().len() < record.len() {
                self.rotate();
            }
            self.newer.records.extend_from_slice(record);
        }
    }

    fn rotate(&mut self) {
        let time = self.learn();
        self.forgot |= !self.older.records.is_empty();
        for record in records(&self.older.records) {
            let kind = record.header().kind;
            if LASTING.contains(&kind) {
                let cpu = trailer(&self.attr, &record, sample::CPU);
                let [cpu, _]: [u32; 2] = zerocopy::transmute!(cpu);
                let kept = self.lasting.entry((kind, cpu)).or_default();
                record.slices()[0].clone_into(kept);
            }
        }
        std::mem::swap(&mut self.older, &mut self.newer);
        self.newer.records.clear();
        self.newer.preface.clear();
        let stamp = Stamp {
            time,
            ..Stamp::default()
        };
        let mut preface = Sideband {
            out: &mut self.newer.preface,
            attr: &self.attr,
            stamp,
        };
        let processes = self
            .processes
            .as_ref()
            .map_or_else(procfs::processes, |known| known.iter().copied().collect());
        processes
            .into_iter()
            .for_each(|pid| procfs::describe_process(&mut preface, pid));
    }

    /// Updates the list of processes from the newer records, and returns their latest time.
    fn learn(&mut self) -> u64 {
        let mut latest = 0;
        for record in records(&self.newer.records) {
            if let (Body::Fork(task), Some(processes)) = (record.body(), &mut self.processes) {
                processes.insert(task.pid.cast_signed());
            }
            latest = latest.max(trailer(&self.attr, &record, sample::TIME));
        }
        if let Some(processes) = &mut self.processes {
            processes.retain(|&pid| procfs::lineage(pid).is_some());
        }
        latest
    }

    /// Writes each ring's new trace, and the history. Tracing must be off on every slot, since
    /// a shared sink gives up its trace only when its last user stops.
    pub fn snapshot(&mut self, slots: &mut [Slot], drain: &mut Drain) -> Result<()> {
        slots.iter_mut().for_each(|slot| self.absorb(slot, drain));
        self.learn();
        for slot in slots {
            let Some(Mapping::Trace(rings)) = &slot.mapping else {
                continue;
            };
            let writers = slot.events.iter_mut().filter(|opened| opened.traces);
            let (head, ring) = rings
                .freeze(writers.map(|opened| &mut opened.event))
                .context("stop tracing")?;
            let snapshot = slot.snapshots.take(head, ring, self.limit);
            self.wrap_was_uncertain |= snapshot.wrap_is_uncertain();
            if self.driver.pairs_records() {
                for history in [&mut self.older.records, &mut self.newer.records] {
                    slot.lane.clip_records(history, snapshot.position());
                }
            }
            drain.write_trace(&slot.lane, snapshot.position(), snapshot.slices());
            slot.lane.position = snapshot.position().advance(snapshot.len() as u64);
        }
        if std::mem::take(&mut self.forgot) {
            for record in std::mem::take(&mut self.lasting).values() {
                drain.write_records(record);
            }
            drain.write_records(&self.older.preface);
        }
        for generation in [&mut self.older, &mut self.newer] {
            drain.write_records(&generation.records);
            generation.records.clear();
        }
        self.taken += 1;
        Ok(())
    }
}
