//! One pair of rings: whose trace it is, and what its records say.

use aux_core::monitor::{Action, Finding, Monitor};
use aux_core::record::{Aux, Body, Header, Record, Records};
use aux_core::{AuxFlags, Consumer, Driver, GapKind, Position, Width};
use zerocopy::{FromBytes, IntoBytes};

use super::clue::{Clue, Wanted, What};
use crate::perfdata::sideband::Stamp;
use crate::sys::cpu::timestamp_counter;
use aux_core::{Attr, SampleType};

const HEADER: usize = size_of::<Header>();

/// What the lanes of one recording share.
#[derive(Default)]
pub(crate) struct Common {
    /// The time of the latest record. Ours get it, as perf warns of any that come late.
    pub latest_time: u64,
    /// The id and the CPU of the first AUX_OUTPUT_HW_ID record.
    first_tracer: Option<(u64, u32)>,
    /// The bytes that AUX records have told of. The rest of a ring's are the driver's padding.
    pub announced_bytes: u64,
}

pub(crate) struct Lane {
    /// The decoder's queue.
    pub index: u32,
    pub cpu: Option<u32>,
    /// The traced thread, or -1.
    pub tid: i32,
    /// That of the trace event, whose records we read and patch.
    pub attr: Attr,
    driver: Driver,
    /// The latest AUX record's owner and time.
    pub stamp: Stamp,
    /// What the file adds to ring positions, once a ring has been replaced.
    pub base: u64,
    /// The end of the trace taken so far, as a position in the ring.
    pub position: Position,
    /// No segment is longer.
    pub ring_bytes: u64,
    /// The ids of reopened events, each with the id that the file knows it by.
    pub renamed: Vec<(u64, u64)>,
    /// The clock of the trace's own timestamps, from which perf takes their top bits.
    pub clock: fn() -> u64,
    /// Dropped records that a LOST record has told of, and those that have been reported.
    pub known_lost: u64,
    reported_lost: u64,
    /// Whether the kernel has announced a segment that cannot be, and so ruined the head.
    pub head_is_ruined: bool,
    /// Whether such a head has already told that the CPU went offline.
    pub offline_is_reported: bool,
    /// The CoreSight sink that the CPU writes to; 0 where the kernel does not say.
    pub sink: u32,
    pub wanted: Wanted,
    pub clues: Vec<Clue>,
    pub(super) monitor: Monitor,
    /// Yet to be reported, with the file's positions.
    pub findings: Vec<Finding>,
    /// Where the ledger lists this lane's latest gap.
    pub(super) listed: Option<usize>,
}

impl Lane {
    /// `attr` and `id` are those of the event that writes the trace.
    pub fn new(
        index: u32,
        cpu: Option<u32>,
        tid: i32,
        driver: Driver,
        attr: Attr,
        id: u64,
    ) -> Self {
        let stamp = Stamp {
            pid: tid as u32,
            tid: tid as u32,
            time: 0,
            cpu: cpu.unwrap_or(u32::MAX),
            id,
        };
        Self {
            index,
            cpu,
            tid,
            attr,
            driver,
            stamp,
            base: 0,
            position: Position(0),
            ring_bytes: u64::MAX,
            renamed: Vec::new(),
            clock: timestamp_counter,
            known_lost: 0,
            reported_lost: 0,
            head_is_ruined: false,
            offline_is_reported: false,
            sink: 0,
            wanted: Wanted::default(),
            clues: Vec::new(),
            monitor: Monitor::new(driver, Position(0)),
            findings: Vec::with_capacity(16),
            listed: None,
        }
    }

    /// Follows a new ring from `head`, which the file will know as `in_file`.
    pub fn begin_ring(&mut self, head: Position, in_file: Position) {
        (self.position, self.base) = (head, in_file.since(head));
        self.monitor = Monitor::new(self.driver, head);
        self.head_is_ruined = false;
    }

    /// The end of the trace taken so far, as the file knows it.
    pub fn file_position(&self) -> Position {
        self.position.advance(self.base)
    }

    /// Lends the monitor, and keeps what it finds for the next report.
    pub fn watch<T>(&mut self, tell: impl FnOnce(&mut Monitor, &mut dyn FnMut(Finding)) -> T) -> T {
        let (findings, base) = (&mut self.findings, self.base);
        tell(&mut self.monitor, &mut |finding| {
            findings.push(match finding {
                Finding::Gap(kind, at, amount) => Finding::Gap(kind, at.advance(base), amount),
                Finding::Reaches(at) => Finding::Reaches(at.advance(base)),
            })
        })
    }

    /// Notes a gap at the end of the trace taken so far.
    pub fn gap(&mut self, kind: GapKind, amount: u64) {
        let at = self.position;
        self.watch(|monitor, report| monitor.gap(kind, at, amount, report));
    }

    pub fn is_refused(&self) -> bool {
        self.monitor.is_refused()
    }

    pub fn is_crowded(&self) -> bool {
        self.monitor.is_crowded()
    }

    /// The data ring has dropped `total` records in all.
    pub fn count_lost(&mut self, total: u64) {
        let untold = total.saturating_sub(self.reported_lost);
        self.reported_lost += untold;
        self.watch(|monitor, report| monitor.records_counted(untold, report));
    }

    pub fn action(&self) -> Action {
        self.monitor.action()
    }

    /// Moves whole records from the data ring to `out`, until that holds `limit` bytes.
    /// True if none is left.
    pub fn take_records(
        &mut self,
        data: &mut Consumer,
        out: &mut Vec<u8>,
        limit: usize,
        common: &mut Common,
    ) -> bool {
        let Ok(mut grant) = data.grant() else {
            data.skip_to_head();
            self.watch(|monitor, report| monitor.records_lost(0, report));
            return true;
        };
        let (mut taken, announced) = (0, self.monitor.announced());
        for record in Records::new(grant.slices()) {
            let Ok(record) = record else {
                self.watch(|monitor, report| monitor.records_lost(0, report));
                taken = grant.len();
                break;
            };
            let (start, len) = (out.len(), usize::from(record.header().size));
            if start + len > limit {
                break;
            }
            taken += len;
            if matches!(record.body(), Body::Aux(aux) if aux.size > self.ring_bytes) {
                self.head_is_ruined = true;
                continue;
            }
            record
                .slices()
                .iter()
                .for_each(|part| out.extend_from_slice(part));
            self.note(&record, &mut out[start..], common);
        }
        if taken > 0 {
            self.monitor.release_records(&mut grant, taken, announced);
        }
        grant.is_empty()
    }

    /// Accounts for one record, and adapts its copy to the file.
    fn note(&mut self, record: &Record, copy: &mut [u8], common: &mut Common) {
        if let Some(id) = self.trailer_word(copy, SampleType::IDENTIFIER)
            && let Some((_, known)) = self.renamed.iter().find(|(new, _)| new.as_bytes() == id)
        {
            id.copy_from_slice(known.as_bytes());
        }
        let mut read = |field| u64::read_from_bytes(self.trailer_word(copy, field)?).ok();
        let (task, time) = (read(SampleType::TID), read(SampleType::TIME).unwrap_or(0));
        let task: Option<[u32; 2]> = task.map(|task| zerocopy::transmute!(task));
        common.latest_time = common.latest_time.max(time);
        match record.body() {
            Body::Aux(aux) => {
                self.note_trace(aux, copy);
                common.announced_bytes += aux.size;
                [self.stamp.pid, self.stamp.tid] = task.unwrap_or([self.stamp.pid, self.stamp.tid]);
                self.stamp.time = time;
            }
            Body::Lost(lost) => {
                self.known_lost = self.known_lost.saturating_add(lost.lost);
                if self.known_lost > self.reported_lost {
                    self.count_lost(self.known_lost);
                }
            }
            Body::AuxOutputHwId(id) => self.note_tracer(id.hw_id, copy, common),
            _ => {}
        }
        if let Some((what, [_, tid])) = What::of(record, self.wanted).zip(task) {
            self.clues.push(Clue {
                time,
                tid,
                position: self.monitor.announced(),
                what,
            });
        }
    }

    fn note_trace(&mut self, aux: Aux, copy: &mut [u8]) {
        let offset = self.position.unwrap_near(aux.offset, Width::NATIVE);
        let start = match aux.flags.contains(AuxFlags::OVERWRITE) {
            true => Position(offset.0.wrapping_sub(aux.size)),
            false => offset,
        };
        self.watch(|monitor, report| monitor.segment(start, aux.size, aux.flags, report));
        let _ = (offset.advance(self.base).0).write_to_prefix(&mut copy[HEADER..]);
        // perf 6.1 pairs a per-thread CoreSight record with its chunk only if it names no CPU.
        if let (None, Some(cpu)) = (self.cpu, self.trailer_word(copy, SampleType::CPU)) {
            cpu[..4].fill(0xff);
        }
    }

    fn note_tracer(&mut self, id: u64, copy: &mut [u8], common: &mut Common) {
        self.sink = (id >> 8) as u32;
        // perf 7 makes a decoder for each id, and refuses more than one for a thread's unframed
        // trace. Such trace carries no id, so any CPU's serves.
        if (self.cpu, self.driver) == (None, Driver::Trbe)
            && let Some(word) = self.trailer_word(copy, SampleType::CPU)
            && let Ok((cpu, _)) = u32::read_from_prefix(word)
        {
            let (id, cpu) = *common.first_tracer.get_or_insert((id, cpu));
            let _ = cpu.write_to_prefix(word);
            let _ = id.write_to_prefix(&mut copy[HEADER..]);
        }
    }

    fn trailer_word<'r>(&self, record: &'r mut [u8], field: SampleType) -> Option<&'r mut [u8]> {
        let start = record.len().checked_sub(self.attr.trailer_back(field)?)?;
        record.get_mut(start..start + 8).filter(|_| start >= HEADER)
    }
}
