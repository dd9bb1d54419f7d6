//! One pair of rings: whose trace it is, and what its records say about loss.

use std::time::Instant;

use aux_core::record::{Aux, Body, Header, Records, kind};
use aux_core::{AuxFlags, Consumer, Gap, GapKind, Ledger, Position, Width};
use zerocopy::{FromBytes, IntoBytes};

use crate::attr::{Attr, sample};
use crate::perfdata::sideband::{Sideband, Stamp};
use crate::sys::cpu::timestamp_counter;

/// The most gaps that a report lists. All are counted.
pub(crate) const LISTED_GAPS: usize = 512;
/// Room for one AUX record of our own.
const MARKER_BYTES: usize = 80;

/// The recording's ledger, with its clock.
pub(crate) struct Gaps {
    pub ledger: Ledger<LISTED_GAPS>,
    pub started: Instant,
}

pub(crate) struct Lane {
    /// The decoder's queue.
    pub index: u32,
    pub cpu: Option<u32>,
    /// The traced thread, or -1.
    pub tid: i32,
    /// That of the trace event, whose records we read and patch.
    attr: Attr,
    /// The latest AUX record's owner and time.
    pub stamp: Stamp,
    /// The time of the latest record of any kind.
    pub latest_time: u64,
    /// What the file adds to ring positions, once a ring has been replaced.
    pub base: u64,
    /// The end of the trace taken so far, as a position in the ring.
    pub position: Position,
    /// The ids of reopened events, each with the id that the file knows it by.
    pub renamed: Vec<(u64, u64)>,
    /// Tracing has stopped, or may have, and must be restarted once the ring has room.
    pub stalled: bool,
    /// Where in the ring the latest logged stop is.
    pub stopped_at: Option<Position>,
    /// Whether the latest AUX record was a truncation that brought no trace.
    pub last_truncation_was_empty: bool,
    /// The clock of the trace's own timestamps, from which perf takes their top bits.
    pub clock: fn() -> u64,
    /// Dropped records that a LOST record has told of.
    pub known_lost: u64,
}

impl Lane {
    /// `attr` and `id` are those of the event that writes the trace.
    pub fn new(index: u32, cpu: Option<u32>, tid: i32, attr: Attr, id: u64) -> Self {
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
            stamp,
            latest_time: 0,
            base: 0,
            position: Position(0),
            renamed: Vec::new(),
            stalled: false,
            stopped_at: None,
            last_truncation_was_empty: false,
            clock: timestamp_counter,
            known_lost: 0,
        }
    }

    /// Logs a gap at the end of the trace taken so far.
    pub fn log(&self, gaps: &mut Gaps, kind: GapKind, amount: u64) {
        self.log_at(gaps, kind, self.position, amount);
    }

    fn log_at(&self, gaps: &mut Gaps, kind: GapKind, position: Position, amount: u64) {
        let time = gaps.started.elapsed().as_nanos() as u64;
        gaps.ledger
            .log(Gap::new(kind, self.cpu, position.advance(self.base), time).of(amount));
    }

    /// Logs a gap that no record of the kernel's shows, and appends an empty AUX record so
    /// that the file shows it too.
    pub fn mark(
        &self,
        gaps: &mut Gaps,
        out: &mut Vec<u8>,
        kind: GapKind,
        at: Position,
        amount: u64,
    ) {
        self.log_at(gaps, kind, at, amount);
        let flags = match kind {
            GapKind::FlushPause | GapKind::CpuOffline | GapKind::Restart => AuxFlags::PARTIAL,
            _ => AuxFlags::TRUNCATED,
        };
        if out.capacity() - out.len() >= MARKER_BYTES {
            let aux = Aux {
                offset: at.advance(self.base).0,
                size: 0,
                flags,
            };
            Sideband {
                out,
                attr: &self.attr,
                stamp: self.stamp,
            }
            .record(kind::AUX, 0, aux.as_bytes(), &[]);
        }
    }

    /// Moves whole records from the data ring to `out`, as far as its capacity goes.
    /// True if none is left.
    pub fn take_records(
        &mut self,
        data: &mut Consumer,
        out: &mut Vec<u8>,
        gaps: &mut Gaps,
    ) -> bool {
        let size = data.size();
        let Ok(mut grant) = data.grant() else {
            data.skip_to_head();
            self.mark(gaps, out, GapKind::LostRecords, self.position, 0);
            self.stalled = true;
            return true;
        };
        // A full data ring drops a truncation's record, and says so only with its next record.
        self.stalled |= size - grant.len() < 2 * MARKER_BYTES;
        let mut taken = 0;
        for record in Records::new(grant.slices()) {
            let Ok(record) = record else {
                self.mark(gaps, out, GapKind::LostRecords, self.position, 0);
                taken = grant.len();
                break;
            };
            let (start, len) = (out.len(), usize::from(record.header().size));
            if out.capacity() - start < len + MARKER_BYTES.min(start) {
                break;
            }
            record
                .slices()
                .iter()
                .for_each(|part| out.extend_from_slice(part));
            self.note(record.body(), &mut out[start..], gaps);
            taken += len;
        }
        grant.release_first(taken);
        grant.is_empty()
    }

    /// Accounts for one record, and adapts its copy to the file.
    fn note(&mut self, body: Body, copy: &mut [u8], gaps: &mut Gaps) {
        if let Some(id) = self.trailer_word(copy, sample::IDENTIFIER)
            && let Some((_, known)) = self.renamed.iter().find(|(new, _)| new.as_bytes() == id)
        {
            id.copy_from_slice(known.as_bytes());
        }
        if let Some(time) = self.trailer_word(copy, sample::TIME) {
            self.latest_time = u64::read_from_bytes(time).unwrap_or(0);
        }
        match body {
            Body::Aux(aux) => self.note_trace(aux, copy, gaps),
            Body::Lost(lost) => {
                self.log(gaps, GapKind::LostRecords, lost.lost);
                self.known_lost = self.known_lost.saturating_add(lost.lost);
                self.stalled = true;
            }
            _ => {}
        }
    }

    fn note_trace(&mut self, aux: Aux, copy: &mut [u8], gaps: &mut Gaps) {
        let start = self.position.unwrap_near(aux.offset, Width::NATIVE);
        for kind in GapKind::reported_by(aux.flags) {
            self.log_at(gaps, kind, start.advance(aux.size), 0);
        }
        let truncated = aux.flags.contains(AuxFlags::TRUNCATED);
        if truncated {
            (self.stalled, self.stopped_at) = (true, Some(start.advance(aux.size)));
        }
        self.last_truncation_was_empty = truncated && aux.size == 0;
        let _ = start
            .advance(self.base)
            .0
            .write_to_prefix(&mut copy[size_of::<Header>()..]);

        let mut read = |field| u64::read_from_bytes(self.trailer_word(copy, field)?).ok();
        let (task, time) = (read(sample::TID), read(sample::TIME));
        if let Some(task) = task {
            [self.stamp.pid, self.stamp.tid] = zerocopy::transmute!(task);
        }
        self.stamp.time = time.unwrap_or(0);
        // perf 6.1 pairs a per-thread CoreSight record with its chunk only if it names no CPU.
        if let (None, Some(cpu)) = (self.cpu, self.trailer_word(copy, sample::CPU)) {
            cpu[..4].fill(0xff);
        }
    }

    /// Shortens those of this lane's overwrite-mode AUX records that begin before `start`:
    /// perf drops a record that no chunk wholly contains.
    pub fn clip_records(&self, mut records: &mut [u8], start: Position) {
        let (field, ours) = self
            .cpu
            .map_or((sample::TID, self.tid as u32), |cpu| (sample::CPU, cpu));
        while let Ok((header, _)) = Header::read_from_prefix(records)
            && let Some(record) =
                records.split_off_mut(..usize::from(header.size).max(size_of::<Header>()))
        {
            let owner = self
                .trailer_word(record, field)
                .and_then(|word| <[u32; 2]>::read_from_bytes(word).ok());
            let body = &mut record[size_of::<Header>()..];
            if let (kind::AUX, Some(owner), Ok((mut aux, _))) =
                (header.kind, owner, Aux::read_from_prefix(body))
                && owner[usize::from(field == sample::TID)] == ours
            {
                let kept = Position(aux.offset)
                    .since(start.advance(self.base))
                    .cast_signed();
                aux.size = if kept > 0 {
                    aux.size.min(kept as u64)
                } else {
                    aux.size
                };
                let _ = aux.write_to_prefix(body);
            }
        }
    }

    fn trailer_word<'r>(&self, record: &'r mut [u8], field: u64) -> Option<&'r mut [u8]> {
        let start = record.len().checked_sub(self.attr.trailer_back(field)?)?;
        record
            .get_mut(start..start + 8)
            .filter(|_| start >= size_of::<Header>())
    }
}
