//! Lays records and trace out in staging as the file's bytes. It allocates only when many marks
//! come at once.

use std::mem::offset_of;

use aux_base::{Reason, Snapshot};
use aux_core::record::{Header, Records, kind as kernel};
use aux_core::{Attr, AuxFlags, Position};
use aux_perfdata::index::Index;
use aux_perfdata::label;
use aux_perfdata::layout::{Auxtrace, kind};
use aux_perfdata::mark::{MARK_BYTES, Mark};
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::{Queue, RecordSink, Sink};
use zerocopy::IntoBytes;

use crate::Store;
#[cfg(feature = "compress")]
use crate::packer::Packer;
use crate::staging::FillingEnd;

/// What a size limit keeps for the marks that follow the last trace.
pub(super) const LAST_MARKS_ROOM: u64 = 8 * MARK_BYTES as u64;
/// The most trace that is taken at once, so that a ring gets its room back as we copy.
const PIECE: usize = 64 << 10;
const ZEROS: [u8; 256] = [0; 256];
pub(super) const ROUND: Header = Header {
    kind: kind::FINISHED_ROUND,
    misc: 0,
    size: size_of::<Header>() as u16,
};

/// The last chunk in staging. Nothing else can follow until its payload is complete.
struct Chunk {
    /// Where its AUXTRACE record is in the output.
    offset: u64,
    queue: u32,
    /// The ring position at which its payload ends: always a head that the kernel published.
    end: Position,
    len: u64,
    /// The part of the payload that is still in the ring.
    owed: usize,
    /// The ring overran under it, so what is owed will be zeros.
    abandoned: bool,
}

pub(super) struct Framer {
    pub staging: FillingEnd,
    chunk: Option<Chunk>,
    /// Records that wait for the chunk to end.
    sideband: Vec<u8>,
    /// The most of them that the kernel's may bring it to. A mark is never turned away.
    sideband_limit: usize,
    /// What staging has beyond the trace's own room.
    pub sample_room: usize,
    #[cfg(feature = "compress")]
    pub packer: Option<Packer>,
    /// Marks that came once the size limit was reached.
    last_marks: Vec<u8>,
    is_marked: bool,
    /// That of the trace event.
    attr: Attr,
    clock: fn() -> u64,
    /// The output's size limit, less the features' fixed part.
    cap: Option<u64>,
    capped: bool,
    chunks: u64,
    trace_bytes: u64,
    /// The output's size at the last checkpoint.
    pub checkpointed: u64,
    /// Gets a copy of the records as they are staged.
    #[cfg(feature = "flight")]
    pub tap: Option<Vec<u8>>,
}

impl Framer {
    pub fn new(
        staging: FillingEnd,
        sideband_bytes: usize,
        attr: Attr,
        clock: fn() -> u64,
        cap: Option<u64>,
    ) -> Self {
        Self {
            checkpointed: staging.offset(),
            staging,
            chunk: None,
            sideband: Vec::with_capacity(sideband_bytes + LAST_MARKS_ROOM as usize),
            is_marked: false,
            sideband_limit: sideband_bytes,
            sample_room: 0,
            #[cfg(feature = "compress")]
            packer: None,
            last_marks: Vec::new(),
            attr,
            clock,
            cap,
            capped: false,
            chunks: 0,
            trace_bytes: 0,
            #[cfg(feature = "flight")]
            tap: None,
        }
    }

    /// Promises a mark for each gap, and one at the end.
    pub fn begin_marks(&mut self) {
        self.is_marked = true;
        write_mark(
            &mut self.sideband,
            Mark::Begin,
            &self.attr,
            Trailer::default(),
        );
    }

    /// The chunk whose ring has yet to give some of it.
    fn owing(&self) -> Option<&Chunk> {
        (self.chunk.as_ref()).filter(|chunk| chunk.owed > 0 && !chunk.abandoned)
    }

    /// Promises `len` bytes from `position`, as more of the last chunk if they continue
    /// it, or as many as the size limit allows. False if there is no room.
    fn begin_chunk(&mut self, queue: Queue, position: Position, len: usize) -> bool {
        let len = self.within_cap(len);
        if len == 0 {
            return false;
        }
        let continues = |chunk: &&mut Chunk| {
            chunk.queue == queue.index && chunk.end == position && !chunk.abandoned
        };
        if let Some(chunk) = self.chunk.as_mut().filter(continues)
            && let Some(size) = self
                .staging
                .unsent(chunk.offset + offset_of!(Auxtrace, size) as u64)
        {
            (chunk.len, chunk.owed, chunk.end) =
                (chunk.len + len as u64, len, position.advance(len as u64));
            let _ = chunk.len.next_multiple_of(8).write_to_prefix(size);
        } else if self.end_chunk() && self.staging.has_room(size_of::<Auxtrace>()) {
            let record = Auxtrace {
                header: Auxtrace::HEADER,
                size: (len as u64).next_multiple_of(8),
                offset: position.0,
                reference: (self.clock)(),
                idx: queue.index,
                tid: queue.tid,
                cpu: queue.cpu.map_or(-1, u32::cast_signed),
                reserved: 0,
            };
            let (offset, end) = (self.staging.offset(), position.advance(len as u64));
            self.staging.push(record.as_bytes());
            self.chunk = Some(Chunk {
                offset,
                queue: queue.index,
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
        let used = self.staging.offset() + owed + overhead + self.being_packed() as u64;
        self.cap.map_or(u64::MAX, |cap| cap.saturating_sub(used))
    }

    fn being_packed(&self) -> usize {
        #[cfg(feature = "compress")]
        return self.packer.as_ref().map_or(0, Packer::backlog);
        #[cfg(not(feature = "compress"))]
        0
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
                match self.staging.push(zeros) {
                    0 => return false,
                    pushed => chunk.owed -= pushed,
                }
            }
            // Blocks end at multiples of 8, so the padding is in the same block as the last byte.
            self.staging
                .push(&ZEROS[..(chunk.len.wrapping_neg() % 8) as usize]);
            self.chunk = None;
        }
        if self.sideband.len() as u64 > self.allowance() {
            self.capped = true;
            let fitting = whole_records(&self.sideband, self.allowance() as usize);
            self.sideband.truncate(fitting);
        }
        let (staging, limit) = (&mut self.staging, self.sideband_limit);
        let mut pass_on = |records: &[u8]| {
            #[cfg(feature = "compress")]
            if let Some(packer) = &mut self.packer {
                let has_room =
                    take_in_pieces(packer.ready(), limit, &mut |it| staging.push_whole(it));
                return has_room.then(|| packer.push(records)).is_some();
            }
            staging.push_whole(records)
        };
        pass_on(&[])
            && take_in_pieces(&mut self.sideband, limit, &mut |records| {
                let is_taken = pass_on(records);
                #[cfg(feature = "flight")]
                (self.tap.iter_mut().filter(|_| is_taken)).for_each(|tap| tap.extend(records));
                is_taken
            })
    }

    /// Waits until every record has been staged.
    pub fn flush(&mut self) {
        self.end_chunk_waiting();
        #[cfg(feature = "compress")]
        if let Some(packer) = &mut self.packer {
            packer.complete();
            self.end_chunk_waiting();
        }
    }

    fn end_round(&mut self) {
        #[cfg(feature = "compress")]
        if let Some(packer) = &mut self.packer {
            return packer.end_round();
        }
        self.staging.push(ROUND.as_bytes());
    }

    fn abandon_chunk(&mut self) {
        self.chunk
            .iter_mut()
            .for_each(|chunk| chunk.abandoned = true);
    }

    pub fn end_chunk_waiting(&mut self) {
        while !self.end_chunk() {
            self.staging.wait_for_room();
        }
    }

    /// Stages what is left, and lets the writer finish. True if the size limit was reached.
    pub fn close(mut self) -> bool {
        self.abandon_chunk();
        self.end_chunk_waiting();
        let capped = self.capped;
        // Without the end mark, a file that had no room for every other is not taken for whole.
        if self.is_marked {
            write_mark(
                &mut self.last_marks,
                Mark::End,
                &self.attr,
                Trailer::default(),
            );
        }
        let fitting = whole_records(&self.last_marks, LAST_MARKS_ROOM as usize);
        self.sideband.extend(&self.last_marks[..fitting]);
        self.cap = None;
        self.flush();
        self.staging.close();
        capped
    }

    fn label(&mut self, flags: AuxFlags, snapshot: &Snapshot, trailer: Trailer) {
        let (out, attr) = (&mut self.sideband, &self.attr);
        if !self.capped {
            label::write(flags, snapshot, &mut Sideband { out, attr, trailer });
        }
    }
}

impl RecordSink for Store {
    fn record(&mut self, record: [&[u8]; 2]) -> Option<&mut [u8]> {
        if let Some(programs) = &self.description.extras.programs
            && record[0].starts_with(kernel::BPF_EVENT.as_bytes())
        {
            programs.notice(&record.concat());
        }
        let framer = &mut self.framer;
        let fits =
            framer.sideband.len() + record[0].len() + record[1].len() <= framer.sideband_limit;
        let has_room = fits || framer.end_chunk();
        if !has_room || framer.capped {
            return None;
        }
        let start = framer.sideband.len();
        record
            .iter()
            .for_each(|part| framer.sideband.extend_from_slice(part));
        Some(&mut framer.sideband[start..])
    }
}

impl Sink for Store {
    fn trace(&mut self, queue: Queue, position: Position, [first, second]: [&[u8]; 2]) -> usize {
        let framer = &mut self.framer;
        let is_promised = match framer.owing() {
            Some(chunk) => chunk.queue == queue.index,
            None => {
                !framer.capped && framer.begin_chunk(queue, position, first.len() + second.len())
            }
        };
        let Some(chunk) = framer.chunk.as_mut().filter(|_| is_promised) else {
            return 0;
        };
        let next = if first.is_empty() { second } else { first };
        let taken = framer
            .staging
            .push(&next[..next.len().min(chunk.owed).min(PIECE)]);
        chunk.owed -= taken;
        taken
    }

    fn mark(&mut self, mark: Mark, attr: &Attr, trailer: Trailer) {
        let out = match self.framer.capped {
            true => &mut self.framer.last_marks,
            false => &mut self.framer.sideband,
        };
        write_mark(out, mark, attr, trailer);
    }

    fn label(&mut self, snapshot: &Snapshot, trailer: Trailer) {
        (self.framer).label(label::OF_SNAPSHOT, snapshot, trailer);
        // The next snapshot's trace must not overtake it.
        #[cfg(feature = "compress")]
        if self.framer.packer.is_some() {
            self.framer.flush();
        }
        if !matches!(snapshot.reason, Reason::Request | Reason::End) {
            (self.seeker.iter()).for_each(|seeker| seeker.binaries.keep_in_cache());
        }
    }

    fn ending(&mut self, cause: &Snapshot) {
        (self.framer).label(label::OF_ENDING, cause, Trailer::default());
    }

    fn open_chunk(&self) -> Option<u32> {
        self.framer.chunk.as_ref().map(|chunk| chunk.queue)
    }

    fn end_chunk(&mut self) -> bool {
        self.framer.end_chunk()
    }

    fn abandon_chunk(&mut self) {
        self.framer.abandon_chunk();
    }

    fn foresee(&mut self, records: &[u8]) {
        (self.seeker.iter()).for_each(|seeker| seeker.binaries.notice_all(records));
        if let Some(programs) = &self.description.extras.programs {
            let all = Records::new([records, &[]]).map_while(Result::ok);
            let of_programs = all.filter(|record| record.header().kind == kernel::BPF_EVENT);
            of_programs.for_each(|record| programs.notice(record.slices()[0]));
        }
    }

    fn checkpoint(&mut self) {
        let framer = &mut self.framer;
        if framer.end_chunk()
            && (framer.staging.offset() != framer.checkpointed || framer.being_packed() > 0)
            && framer.staging.has_room(2 * size_of::<Header>())
        {
            if framer.allowance() > 0 {
                framer.end_round();
            }
            framer.staging.checkpoint();
            framer.checkpointed = framer.staging.offset();
        }
    }

    fn hand_over(&mut self) {
        self.framer.staging.wake_writer();
    }

    fn wait_for_room(&mut self) {
        self.framer.staging.wait_for_room();
    }

    fn is_half_full(&mut self) -> bool {
        self.framer.staging.is_half_full()
    }

    fn has_room_for_samples(&mut self) -> bool {
        let framer = &self.framer;
        framer.staging.staged() + framer.sideband.len() + framer.being_packed() < framer.sample_room
    }

    fn is_closed(&self) -> bool {
        self.framer.capped && self.framer.owing().is_none()
    }

    fn must_stop(&self) -> bool {
        self.framer.capped || self.framer.staging.writer_failed()
    }

    fn trace_bytes(&self) -> u64 {
        self.framer.trace_bytes
    }
}

fn write_mark(out: &mut Vec<u8>, mark: Mark, attr: &Attr, trailer: Trailer) {
    mark.write(&mut Sideband { out, attr, trailer });
}

/// Offers whole `records`, up to `limit` bytes at a time, and removes those that are taken. True if all are.
fn take_in_pieces(
    records: &mut Vec<u8>,
    limit: usize,
    take: &mut dyn FnMut(&[u8]) -> bool,
) -> bool {
    while !records.is_empty() {
        let len = match records.len() {
            len if len <= limit => len,
            _ => whole_records(records, limit),
        };
        if !take(&records[..len]) {
            return false;
        }
        records.drain(..len);
    }
    true
}

/// The length of the records that lie wholly within the first `limit` bytes.
fn whole_records(records: &[u8], limit: usize) -> usize {
    let within = Records::new([&records[..limit.min(records.len())], &[]]);
    within
        .map_while(Result::ok)
        .map(|record| usize::from(record.header().size))
        .sum()
}
