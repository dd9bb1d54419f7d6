//! Follows the records of one pair: whose trace it is, and where that has gaps.

use aux_core::monitor::{Action, Finding, Monitor};
use aux_core::record::{Aux, Body, Header, Record, Records, kind};
use aux_core::{Attr, AuxFlags, Driver, GapKind, Position, SampleType, Width};
use aux_perfdata::sideband::Trailer;
use aux_perfdata::sink::{Queue, RecordSink};
use zerocopy::IntoBytes;

use crate::cross_check::{Clue, WantedClues, What};
use crate::source::Unread;

const HEADER: usize = size_of::<Header>();

/// What the readers of one recording share.
#[derive(Default)]
pub(crate) struct Shared {
    /// The time of the latest record. Ours get it, as perf warns of any that come late.
    pub latest_time: u64,
    /// The id and the CPU of the first AUX_OUTPUT_HW_ID record.
    first_tracer: Option<(u64, u32)>,
    /// The bytes that AUX records have told of. The rest of a ring's are the driver's padding.
    pub announced_bytes: u64,
    pub throttled_trace: bool,
}

pub struct PairReader {
    pub queue: Queue,
    /// That of the trace event, whose records we read and patch.
    pub attr: Attr,
    driver: Driver,
    /// The latest AUX record's owner and time.
    pub trailer: Trailer,
    /// What the file adds to ring positions, once a ring has been replaced.
    pub base: u64,
    /// The end of the trace taken so far, as a position in the ring.
    pub position: Position,
    /// No segment is longer.
    pub ring_bytes: u64,
    /// The ids of reopened events, each with the id that the file knows it by.
    pub renamed: Vec<(u64, u64)>,
    /// Dropped records that a LOST record has told of, and those that have been reported.
    pub known_lost: u64,
    reported_lost: u64,
    /// The kernel's own count of dropped records, when it was last asked for before a LOST record.
    pub(crate) foreseen_lost: u64,
    /// Whether the kernel has announced a segment that cannot be, and so ruined the head.
    pub head_is_ruined: bool,
    /// Whether such a head has already told that the CPU went offline.
    pub offline_is_reported: bool,
    /// The CoreSight sink that the CPU writes to; 0 where the kernel does not say.
    pub shared_sink: u32,
    pub wanted: WantedClues,
    pub clues: Vec<Clue>,
    pub(crate) monitor: Monitor,
    /// Yet to be reported, with the file's positions.
    pub findings: Vec<Finding>,
    /// Where the ledger lists this pair's latest gap.
    pub(crate) listed: Option<usize>,
}

impl PairReader {
    /// `attr` and `id` are those of the event that writes the trace.
    pub fn new(queue: Queue, driver: Driver, attr: Attr, id: u64) -> Self {
        let trailer = Trailer {
            pid: queue.tid as u32,
            tid: queue.tid as u32,
            time: 0,
            cpu: queue.cpu.unwrap_or(u32::MAX),
            id,
        };
        Self {
            queue,
            attr,
            driver,
            trailer,
            base: 0,
            position: Position(0),
            ring_bytes: u64::MAX,
            renamed: Vec::new(),
            known_lost: 0,
            reported_lost: 0,
            foreseen_lost: 0,
            head_is_ruined: false,
            offline_is_reported: false,
            shared_sink: 0,
            wanted: WantedClues::default(),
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

    /// Gives up the trace of a ring whose head is impossible.
    pub(crate) fn skip_overrun(&mut self, aux: &mut dyn Unread) {
        let (unread, head) = (aux.position(), aux.skip_to_head());
        // The SPE driver announces terabytes for a CPU whose registers went offline under it.
        let (kind, end) = match self.head_is_ruined {
            true => (GapKind::CpuOffline, self.monitor.announced()),
            false => (GapKind::Overrun, head),
        };
        // A head that went back skips nothing.
        let skipped = (end.since(unread) as isize).max(0) as u64;
        self.position = head;
        self.watch(|monitor, report| monitor.broken(kind, unread, skipped, report));
        if self.head_is_ruined {
            let in_file = unread.advance(skipped).advance(self.base);
            self.findings.push(Finding::Reaches(in_file));
            self.begin_ring(head, in_file);
            self.offline_is_reported = true;
        }
    }

    /// Moves whole records from the data ring to `out`, while that has room. True if none is left.
    pub(crate) fn take_records(
        &mut self,
        data: &mut dyn Unread,
        out: &mut dyn RecordSink,
        shared: &mut Shared,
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
            if matches!(record.body(), Body::Aux(aux) if aux.size > self.ring_bytes) {
                self.head_is_ruined = true;
            } else if let Some(copy) = out.record(record.slices()) {
                self.note(&record, copy, shared);
            } else {
                break;
            }
            taken += usize::from(record.header().size);
        }
        if taken > 0 {
            self.monitor.release_records(&mut grant, taken, announced);
        }
        grant.is_empty()
    }

    /// Accounts for one record, and adapts its copy to the file.
    fn note(&mut self, record: &Record, copy: &mut [u8], shared: &mut Shared) {
        let is_its = |(new, _): &&(u64, u64)| {
            record.trailer(&self.attr, SampleType::IDENTIFIER) == Some(*new)
        };
        if let Some((_, known)) = self.renamed.iter().find(is_its) {
            self.rewrite(record, copy, SampleType::IDENTIFIER, known.as_bytes());
        }
        let task: Option<[u32; 2]> = record.trailer(&self.attr, SampleType::TID);
        let time = record.trailer(&self.attr, SampleType::TIME).unwrap_or(0);
        shared.latest_time = shared.latest_time.max(time);
        match record.body() {
            Body::Aux(aux) => {
                self.note_trace(aux, copy);
                // perf 6.1 pairs a per-thread CoreSight record with its chunk only if it names no CPU.
                if self.queue.cpu.is_none() {
                    self.rewrite(record, copy, SampleType::CPU, u32::MAX.as_bytes());
                }
                shared.announced_bytes += aux.size;
                [self.trailer.pid, self.trailer.tid] =
                    task.unwrap_or([self.trailer.pid, self.trailer.tid]);
                self.trailer.time = time;
            }
            Body::Lost(lost) => {
                self.known_lost = self.known_lost.saturating_add(lost.lost);
                if self.known_lost > self.reported_lost {
                    self.count_lost(self.known_lost.max(self.foreseen_lost));
                }
            }
            Body::AuxOutputHwId(id) => self.note_tracer(id.hw_id, record, copy, shared),
            // Since Linux 6.16 a member that samples too often stops its whole group, until the next tick.
            _ if record.header().kind == kind::THROTTLE => {
                let at = self.monitor.announced();
                self.watch(|monitor, report| monitor.gap(GapKind::Untraced, at, 0, report));
                shared.throttled_trace = true;
            }
            _ => {}
        }
        if let Some((what, [_, tid])) = What::of(record, self.wanted).zip(task) {
            let position = self.monitor.announced();
            self.clues.push(Clue {
                time,
                tid,
                position,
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
    }

    fn note_tracer(&mut self, id: u64, record: &Record, copy: &mut [u8], shared: &mut Shared) {
        self.shared_sink = (id >> 8) as u32;
        // perf 7 makes a decoder for each id, and refuses more than one for a thread's unframed
        // trace. Such trace carries no id, so any CPU's serves.
        if self.queue.cpu.is_none()
            && self.driver.is_unframed()
            && let Some(cpu) = record.trailer(&self.attr, SampleType::CPU)
        {
            let (id, cpu) = *shared.first_tracer.get_or_insert((id, cpu));
            self.rewrite(record, copy, SampleType::CPU, cpu.as_bytes());
            let _ = id.write_to_prefix(&mut copy[HEADER..]);
        }
    }

    /// Changes the start of a word in the trailer of `record`'s `copy`, if it has that word.
    fn rewrite(&self, record: &Record, copy: &mut [u8], field: SampleType, value: &[u8]) {
        if let Some(at) = record.trailer_offset(&self.attr, field) {
            copy[at..][..value.len()].copy_from_slice(value);
        }
    }
}
