//! Empties rings into staging. It allocates only when many gaps come at once, and waits for
//! storage only with what is not in a ring: snapshots, and records of our own.

use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use aux_core::monitor::{Action, Finding};
use aux_core::record::Header;
use aux_core::{Consumer, Gap, GapKind, Ledger, Position};
use zerocopy::IntoBytes;

use super::lane::{Common, Lane};
use super::progress::Counters;
use super::staging::Inlet;
use crate::perfdata::index::Index;
use crate::perfdata::layout::{Auxtrace, kind};
use crate::perfdata::mark::{MARK_BYTES, Mark};
use crate::perfdata::sideband::{Sideband, Stamp};
use aux_core::Attr;

/// The most gaps that a report lists. All are counted.
pub(crate) const LISTED_GAPS: usize = 512;
/// What a size limit keeps for the marks that follow the last trace.
pub(super) const LAST_MARKS_ROOM: u64 = 8 * MARK_BYTES as u64;
/// How much is copied between stores of the tail.
const PIECE: usize = 64 << 10;
const ZEROS: [u8; 256] = [0; 256];
const ROUND: Header = Header {
    kind: kind::FINISHED_ROUND,
    misc: 0,
    size: size_of::<Header>() as u16,
};

/// The last chunk in staging. Nothing else can follow until its payload is complete.
struct Chunk {
    /// Where its AUXTRACE record is in the output.
    offset: u64,
    lane: u32,
    /// The ring position at which its payload ends: always a head that the kernel published.
    end: Position,
    len: u64,
    /// The part of the payload that is still in the ring.
    owed: usize,
    /// The ring overran under it, so what is owed will be zeros.
    abandoned: bool,
}

pub(crate) struct Drain<'p> {
    inlet: Inlet<'p>,
    chunk: Option<Chunk>,
    /// Records that wait for the chunk to end.
    sideband: Vec<u8>,
    /// The most of them that the kernel's may bring it to. A mark is never turned away.
    sideband_limit: usize,
    /// Marks that came once the size limit was reached.
    last_marks: Vec<u8>,
    /// That of the trace event.
    attr: Attr,
    pub common: Common,
    /// For a source that holds records back, and must say sooner which files they map.
    pub binaries: Option<&'p super::Binaries<'p>>,
    ledger: Ledger<LISTED_GAPS>,
    pub(super) started: Instant,
    counters: &'p Counters,
    /// The output's size limit, less the trailer's fixed part.
    cap: Option<u64>,
    capped: bool,
    chunks: u64,
    trace_bytes: u64,
    checkpointed: u64,
}

impl<'p> Drain<'p> {
    pub(super) fn new(
        inlet: Inlet<'p>,
        sideband_bytes: usize,
        attr: Attr,
        counters: &'p Counters,
        cap: Option<u64>,
    ) -> Self {
        let mut sideband = Vec::with_capacity(sideband_bytes + LAST_MARKS_ROOM as usize);
        Mark::Begin.write(&mut Sideband {
            out: &mut sideband,
            attr: &attr,
            stamp: Stamp::default(),
        });
        Self {
            checkpointed: inlet.offset(),
            inlet,
            chunk: None,
            sideband,
            sideband_limit: sideband_bytes,
            last_marks: Vec::new(),
            attr,
            common: Common::default(),
            binaries: None,
            ledger: Ledger::new(),
            started: Instant::now(),
            counters,
            cap,
            capped: false,
            chunks: 0,
            trace_bytes: 0,
        }
    }

    /// Moves a lane's records and trace to staging. False if some must wait for room, in
    /// which case [`Self::bell`] rings when it is worth asking again.
    pub fn service(
        &mut self,
        lane: &mut Lane,
        data: &mut Consumer,
        aux: Option<&mut Consumer>,
    ) -> bool {
        let mut all_taken = true;
        if !self.capped || self.chunk.as_ref().is_some_and(|chunk| chunk.owed > 0) {
            all_taken = self.take_records(lane, data);
            if let Some(aux) = aux {
                all_taken &= self.take_trace(lane, data, aux);
            }
        }
        self.report(lane);
        self.end_chunk_at_gap(lane);
        all_taken
    }

    /// Puts the lane's findings in the ledger and in the file.
    pub fn report(&mut self, lane: &mut Lane) {
        for finding in lane.findings.drain(..) {
            match finding {
                Finding::Gap(kind, position, amount) => {
                    let (time, place) = (self.started.elapsed(), self.ledger.gaps().len());
                    let gap = Gap::new(kind, lane.cpu, position, time.as_nanos() as u64);
                    self.ledger.log(gap.of(amount));
                    // They are many, and the kernel's flag says all.
                    if kind == GapKind::Collision {
                        continue;
                    }
                    lane.listed = Some(place).filter(|_| self.ledger.gaps().len() > place);
                }
                Finding::Reaches(position) => {
                    (lane.listed.iter()).for_each(|&place| self.ledger.widen(place, position));
                }
            }
            Mark::Found(finding).write(&mut Sideband {
                out: match self.capped {
                    true => &mut self.last_marks,
                    false => &mut self.sideband,
                },
                attr: &lane.attr,
                stamp: Stamp {
                    time: self.common.latest_time,
                    ..lane.stamp
                },
            });
        }
    }

    fn take_records(&mut self, lane: &mut Lane, data: &mut Consumer) -> bool {
        while !self.capped {
            let limit = self.sideband_limit;
            let all_taken = lane.take_records(data, &mut self.sideband, limit, &mut self.common);
            self.report(lane);
            if all_taken {
                return true;
            }
            if !self.end_chunk() {
                return false;
            }
        }
        true
    }

    fn take_trace(&mut self, lane: &mut Lane, data: &mut Consumer, aux: &mut Consumer) -> bool {
        loop {
            let Ok(mut grant) = aux.grant() else {
                // The record that explains the head comes before it, but may have come just now.
                let explained = self.take_records(lane, data);
                if explained {
                    self.skip_overrun(lane, aux);
                }
                return explained;
            };
            let resumed = self.owes(lane);
            if !resumed
                && (grant.is_empty() || !self.begin_chunk(lane, grant.position(), grant.len()))
            {
                return grant.is_empty() || self.capped;
            }
            while let Some(chunk) = self.chunk.as_mut().filter(|chunk| chunk.owed > 0) {
                let copied = self.inlet.push(grant.first(chunk.owed.min(PIECE))[0]);
                if copied == 0 {
                    return false;
                }
                chunk.owed -= copied;
                lane.monitor.release_trace(&mut grant, copied);
                lane.position = grant.position();
            }
            self.end_chunk_at_gap(lane);
            if !resumed {
                return true;
            }
        }
    }

    fn skip_overrun(&mut self, lane: &mut Lane, aux: &mut Consumer) {
        let (unread, head) = (aux.position(), aux.skip_to_head());
        // The SPE driver announces terabytes for a CPU whose registers went offline under it.
        let (kind, end) = match lane.head_is_ruined {
            true => (GapKind::CpuOffline, lane.monitor.announced()),
            false => (GapKind::Overrun, head),
        };
        // A head that went back skips nothing.
        let skipped = (end.since(unread) as isize).max(0) as u64;
        lane.position = head;
        lane.watch(|monitor, report| monitor.broken(kind, unread, skipped, report));
        if lane.head_is_ruined {
            let in_file = unread.advance(skipped).advance(lane.base);
            lane.findings.push(Finding::Reaches(in_file));
            lane.begin_ring(head, in_file);
            lane.offline_is_reported = true;
        }
        if let Some(chunk) = self.chunk.as_mut().filter(|chunk| chunk.lane == lane.index) {
            chunk.abandoned = true;
        }
    }

    /// A gap's last packet may be cut short, and would swallow the start of what follows.
    fn end_chunk_at_gap(&mut self, lane: &Lane) {
        let is_its = |chunk: &Chunk| chunk.lane == lane.index;
        if lane.action() != Action::Continue && self.chunk.as_ref().is_some_and(is_its) {
            self.end_chunk();
        }
    }

    fn owes(&self, lane: &Lane) -> bool {
        self.chunk
            .as_ref()
            .is_some_and(|chunk| chunk.lane == lane.index && chunk.owed > 0 && !chunk.abandoned)
    }

    /// Promises `len` bytes from `position`, as more of the last chunk if they continue
    /// it, or as many as the size limit allows. False if there is no room.
    fn begin_chunk(&mut self, lane: &Lane, position: Position, len: usize) -> bool {
        let position = position.advance(lane.base);
        let len = self.within_cap(len);
        if len == 0 {
            return false;
        }
        let continues = |chunk: &&mut Chunk| {
            chunk.lane == lane.index && chunk.end == position && !chunk.abandoned
        };
        if let Some(chunk) = self.chunk.as_mut().filter(continues)
            && let Some(size) = self
                .inlet
                .unsent(chunk.offset + offset_of!(Auxtrace, size) as u64)
        {
            (chunk.len, chunk.owed, chunk.end) =
                (chunk.len + len as u64, len, position.advance(len as u64));
            let _ = chunk.len.next_multiple_of(8).write_to_prefix(size);
        } else if self.end_chunk() && self.inlet.has_room(size_of::<Auxtrace>()) {
            let record = Auxtrace {
                header: Auxtrace::HEADER,
                size: (len as u64).next_multiple_of(8),
                offset: position.0,
                reference: (lane.clock)(),
                idx: lane.index,
                tid: lane.tid,
                cpu: lane.cpu.map_or(-1, u32::cast_signed),
                reserved: 0,
            };
            let (offset, end) = (self.inlet.offset(), position.advance(len as u64));
            self.inlet.push(record.as_bytes());
            self.chunk = Some(Chunk {
                offset,
                lane: lane.index,
                end,
                len: len as u64,
                owed: len,
                abandoned: false,
            });
            self.chunks += 1;
        } else {
            return false;
        }
        self.trace_bytes += len as u64;
        true
    }

    /// What the size limit leaves for more output, once the index has room for one more chunk.
    fn allowance(&self) -> u64 {
        let overhead = Index::len_for(self.chunks + 1) + 2 * size_of::<Auxtrace>() as u64;
        let owed = self.chunk.as_ref().map_or(0, |chunk| chunk.owed as u64);
        let used = self.inlet.offset() + owed + overhead;
        self.cap.map_or(u64::MAX, |cap| cap.saturating_sub(used))
    }

    fn within_cap(&mut self, len: usize) -> usize {
        let allowed = self.allowance().saturating_sub(self.sideband.len() as u64);
        if len as u64 <= allowed {
            return len;
        }
        self.capped = true;
        // A cut falls inside a packet, so it is only better than no trace at all.
        match self.trace_bytes {
            0 => allowed as usize & !15,
            _ => 0,
        }
    }

    /// Completes the last chunk and stages the records that waited for it. False if that must wait.
    fn end_chunk(&mut self) -> bool {
        if let Some(chunk) = &mut self.chunk {
            while chunk.owed > 0 {
                let zeros = if chunk.abandoned {
                    &ZEROS[..chunk.owed.min(ZEROS.len())]
                } else {
                    &[]
                };
                match self.inlet.push(zeros) {
                    0 => return false,
                    pushed => chunk.owed -= pushed,
                }
            }
            // Blocks end at multiples of 8, so the padding is in the same block as the last byte.
            self.inlet
                .push(&ZEROS[..(chunk.len.wrapping_neg() % 8) as usize]);
            self.chunk = None;
        }
        if self.sideband.len() as u64 > self.allowance() {
            self.capped = true;
            let fitting = whole_records(&self.sideband, self.allowance() as usize);
            self.sideband.truncate(fitting);
        }
        while !self.sideband.is_empty() {
            let len = match self.sideband.len() {
                len if len <= self.sideband_limit => len,
                _ => whole_records(&self.sideband, self.sideband_limit),
            };
            if !self.inlet.has_room(len) {
                return false;
            }
            self.inlet.push(&self.sideband[..len]);
            self.sideband.drain(..len);
        }
        true
    }

    /// Makes all that was drained readable, even if we are killed. Call it only after every
    /// lane has been serviced in full, since it lets perf sort and release the records so far.
    pub fn checkpoint(&mut self) {
        if self.end_chunk()
            && self.inlet.offset() != self.checkpointed
            && self.inlet.has_room(2 * size_of::<Header>())
        {
            if self.allowance() > 0 {
                self.inlet.push(ROUND.as_bytes());
            }
            self.inlet.checkpoint();
            self.checkpointed = self.inlet.offset();
        }
    }

    /// Has the writer start on the blocks that are full. Call it before sleeping.
    pub fn wake_writer(&mut self) {
        self.inlet.wake_writer();
    }

    /// Says that this thread is an ordinary one, with the same single CPU as the writer.
    pub fn share_cpu(&mut self) {
        self.inlet.share_cpu();
    }

    /// How much trace has been taken from the rings.
    pub fn trace_bytes(&self) -> u64 {
        self.trace_bytes
    }

    /// Updates the figures of the live line.
    pub fn publish_progress(&self) {
        self.counters
            .trace_kib
            .store((self.trace_bytes >> 10) as usize, Relaxed);
        self.counters
            .losses
            .store(self.ledger.losses() as usize, Relaxed);
    }

    /// Adds whole records of our own, waiting for room. Every lane must have been serviced in full.
    pub fn write_records(&mut self, mut records: &[u8]) {
        while !records.is_empty() && !self.capped {
            self.end_chunk_waiting();
            let (now, later) = records.split_at(whole_records(records, self.sideband_limit));
            self.sideband.extend_from_slice(now);
            records = later;
        }
    }

    /// Adds trace that is not in a ring as one chunk, waiting for room.
    pub fn write_trace(&mut self, lane: &Lane, position: Position, slices: [&[u8]; 2]) {
        self.end_chunk_waiting();
        let len = slices[0].len() + slices[1].len();
        while !self.begin_chunk(lane, position, len) {
            if len == 0 || self.capped && self.within_cap(len) == 0 {
                return;
            }
            self.inlet.wait_for_room();
        }
        for mut rest in slices {
            while let Some(chunk) = self
                .chunk
                .as_mut()
                .filter(|chunk| chunk.owed > 0 && !rest.is_empty())
            {
                let pushed = self.inlet.push(&rest[..rest.len().min(chunk.owed)]);
                (chunk.owed, rest) = (chunk.owed - pushed, &rest[pushed..]);
                if pushed == 0 {
                    self.inlet.wait_for_room();
                }
            }
        }
    }

    fn end_chunk_waiting(&mut self) {
        while !self.end_chunk() {
            self.inlet.wait_for_room();
        }
    }

    /// Whether the recording must end: the size limit is reached, or the output has failed.
    pub fn must_stop(&self) -> bool {
        self.capped || self.inlet.writer_failed()
    }

    /// Whether more than half of staging awaits the writer. If so, the bell rings as it frees some.
    pub fn is_half_full(&mut self) -> bool {
        self.inlet.is_half_full()
    }

    /// Readable when the writer has made wanted room, or has failed.
    pub fn bell(&self) -> BorrowedFd<'p> {
        self.inlet.bell()
    }

    /// Sleeps until there is more room, after [`Self::service`] said that there was too little.
    pub fn wait_for_room(&mut self) {
        self.inlet.wait_for_room();
    }

    /// Stages what is left. Returns the ledger, and whether the size limit was reached.
    pub(super) fn close(mut self) -> (Ledger<LISTED_GAPS>, bool) {
        if let Some(chunk) = &mut self.chunk {
            chunk.abandoned = true;
        }
        self.end_chunk_waiting();
        let capped = self.capped;
        // Without the end mark, a file that had no room for every other is not taken for whole.
        Mark::End.write(&mut Sideband {
            out: &mut self.last_marks,
            attr: &self.attr,
            stamp: Stamp::default(),
        });
        let fitting = whole_records(&self.last_marks, LAST_MARKS_ROOM as usize);
        self.sideband.extend(&self.last_marks[..fitting]);
        self.cap = None;
        self.end_chunk_waiting();
        self.inlet.close();
        (self.ledger, capped)
    }
}

/// The length of the records that lie wholly within the first `limit` bytes.
fn whole_records(records: &[u8], limit: usize) -> usize {
    let within = aux_core::record::Records::new([&records[..limit.min(records.len())], &[]]);
    within
        .map_while(Result::ok)
        .map(|record| usize::from(record.header().size))
        .sum()
}
