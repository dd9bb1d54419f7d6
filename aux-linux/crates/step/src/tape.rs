//! What the processor writes: its packets, with the records and the gaps that lie between them.

use aux_core::record::{ItraceStart, kind};
use aux_core::{Attr, GapKind, TimeConv};
use aux_perfdata::sideband::{Sideband, Trailer};
use zerocopy::IntoBytes;

use crate::event::{self, EVENT_ID};
use crate::instruction::Instruction;
use crate::packets::Encoder;

/// A piece ends once it has this much trace. So it always fits the smallest ring.
pub(super) const PIECE_BYTES: usize = 1024;

/// A process and one of its threads.
pub(super) type Task = (u32, u32);

/// Whole packets, then perhaps a gap, then what a decoder must learn before it reads on.
pub(super) struct Piece {
    pub trace: Vec<u8>,
    /// With its amount.
    pub gap: Option<(GapKind, u64)>,
    pub records: Vec<u8>,
    /// Whose trace it is, and when it ended.
    pub trailer: Trailer,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    /// Instructions in the trace.
    pub traced: u64,
    /// Instructions that ran, but that no file holds for a decoder.
    pub left_out: u64,
    /// Times that a thread left the path that we knew, and ran unseen.
    pub strayed: u64,
}

pub(super) struct Tape {
    pub pieces: Vec<Piece>,
    pub counts: Counts,
    pub time: TimeConv,
    attr: Attr,
    encoder: Encoder,
    /// The thread that a decoder takes to be running, if it knows of one.
    owner: Option<Task>,
    /// How many instructions had been traced at the last hole.
    last_hole: Option<u64>,
}

impl Tape {
    pub fn new() -> Self {
        Self {
            pieces: Vec::new(),
            counts: Counts::default(),
            time: event::time_from_now(),
            attr: event::attr(),
            encoder: Encoder::new(),
            owner: None,
            last_hole: None,
        }
    }

    pub fn ticks(&self) -> u64 {
        self.encoder.now
    }

    pub fn trailer(&self) -> Trailer {
        let (pid, tid) = self.owner.unwrap_or_default();
        Trailer {
            pid,
            tid,
            time: self.time.nanoseconds(self.ticks()),
            cpu: 0,
            id: EVENT_ID,
        }
    }

    /// Notes that `instruction` completed and led to `next`, which a filter may not want.
    pub fn executed(&mut self, task: Task, instruction: &Instruction, next: u64, is_wanted: bool) {
        if self.owner != Some(task) {
            let (start, is_first) = (
                ItraceStart {
                    pid: task.0,
                    tid: task.1,
                },
                self.owner.is_none(),
            );
            self.records(task, |records| {
                if is_first {
                    records.record(kind::ITRACE_START, 0, start.as_bytes(), &[]);
                }
                records.record(kind::SWITCH, 0, &[], &[]);
            });
            self.owner = Some(task);
        }
        self.encoder.executed(instruction, next, is_wanted);
        self.counts.traced += 1;
        if self.encoder.pending() >= PIECE_BYTES {
            self.cut();
        }
    }

    /// Turns trace off, and lets time pass.
    pub fn pass(&mut self, ticks: u64) {
        self.encoder.pause();
        self.encoder.now += ticks;
    }

    pub fn left_out(&mut self) {
        self.pass(1);
        self.counts.left_out += 1;
        if self.last_hole.replace(self.counts.traced) != Some(self.counts.traced) {
            self.gap(GapKind::Partial, 0);
        }
    }

    pub fn strayed(&mut self) {
        self.encoder.overflow();
        self.counts.strayed += 1;
        self.gap(GapKind::Partial, 0);
    }

    pub fn gap(&mut self, kind: GapKind, amount: u64) {
        self.pass(1);
        self.push(Some((kind, amount)), Vec::new());
        // So that no trace has the gap's own time.
        self.pass(1);
    }

    /// Adds records of `task`'s.
    pub fn records(&mut self, task: Task, write: impl FnOnce(&mut Sideband)) {
        let records = self.dated(task, write);
        self.push(None, records);
    }

    /// Records that perf will put after all trace so far, and before all later trace.
    pub fn dated(&mut self, (pid, tid): Task, write: impl FnOnce(&mut Sideband)) -> Vec<u8> {
        self.pass(1);
        let (mut out, trailer) = (Vec::new(), self.trailer());
        write(&mut Sideband {
            out: &mut out,
            attr: &self.attr,
            trailer: Trailer {
                pid,
                tid,
                ..trailer
            },
        });
        out
    }

    /// Puts all whole packets in a piece.
    pub fn cut(&mut self) {
        if self.encoder.pending() > 0 {
            self.push(None, Vec::new());
        }
    }

    /// The same, and the trace that follows will need none of the trace before.
    pub fn begin_anew(&mut self) {
        self.encoder.begin_anew();
        self.cut();
        self.pass(1);
        self.owner = None;
    }

    fn push(&mut self, gap: Option<(GapKind, u64)>, records: Vec<u8>) {
        let (trace, trailer) = (self.encoder.take(), self.trailer());
        self.pieces.push(Piece {
            trace,
            gap,
            records,
            trailer,
        });
    }
}
