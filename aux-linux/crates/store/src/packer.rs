//! Compresses records as `perf record -z` does, on a thread that the drain does not wait for.
//!
//! Records come back in the order in which they went. Trace never passes through here: perf reads
//! it by its place in the file.

use std::io;
use std::time::Duration;

use aux_core::SampleType;
use aux_core::record::{Body, Header, Record, Records, kind as kernel};
use aux_perfdata::description::Description;
use aux_perfdata::encode::push_record;
use aux_perfdata::header::TraceHeader;
use aux_perfdata::layout::kind;
use rtrb::{Consumer, Producer, RingBuffer};
use zerocopy::IntoBytes;
use zstd::bulk::Compressor;

use crate::framer::ROUND;
use crate::staging::WakeOnDrop;
use aux_share::Helper;

/// A batch is sent once it is this long. One more record can follow, of under 64 KiB.
const BATCH_BYTES: usize = 48 << 10;
/// Twice the longest batch, since perf 6.1 counts what it has unpacked twice over.
const MOST_UNPACKED: u32 = 256 << 10;
const MOST_AWAY: usize = 128;
/// With more batches than this waiting, speed matters more than the level that was asked for.
const CALM: usize = 4;
const FASTEST: i32 = 1;
/// Starts a frame that decoders skip. It pads a record, since zeros would be read as a frame.
const SKIPPABLE: u32 = 0x184d_2a50;

/// The body of the COMPRESSED feature: a version, zstd, the level, no known ratio, and a buffer's size.
pub(super) fn feature(level: i32) -> Vec<u8> {
    let words = [0, 1, level.cast_unsigned(), 0, MOST_UNPACKED];
    words.as_bytes().to_vec()
}

pub(super) struct Packer {
    open: Vec<u8>,
    /// Whether records have come since the last round ended.
    has_news: bool,
    plain: Producer<Vec<u8>>,
    packed: Consumer<(usize, Vec<u8>)>,
    /// The batches that have not come back, and their length.
    away: (usize, usize),
    ready: Vec<u8>,
    /// These two are dropped after `plain`, which ends the thread.
    waker: WakeOnDrop,
    _thread: Helper<()>,
}

impl Packer {
    pub fn start(level: i32, description: &Description) -> io::Result<Self> {
        let mut events = description.events.iter();
        let mut press = Press {
            compressor: Compressor::new(level)?,
            hides_segments: !matches!(description.header, TraceHeader::CoreSight(_)),
            samples_hold_trace: events.any(|it| it.attr.sample_type.contains(SampleType::AUX)),
            has_sampled: false,
        };
        let (plain, mut batches) = RingBuffer::<Vec<u8>>::new(MOST_AWAY);
        let (mut done, packed) = RingBuffer::new(MOST_AWAY);
        let thread = Helper::spawn("aux-packer", move || {
            while !batches.is_abandoned() {
                let Ok(batch) = batches.pop() else {
                    std::thread::park();
                    continue;
                };
                let level = if batches.slots() > CALM {
                    FASTEST
                } else {
                    level
                };
                let _ = done.push((batch.len(), press.pack(&batch, level)));
            }
        })?;
        Ok(Self {
            open: Vec::new(),
            has_news: false,
            plain,
            packed,
            away: (0, 0),
            ready: Vec::new(),
            waker: WakeOnDrop(thread.thread()),
            _thread: thread,
        })
    }

    /// The most that what it holds will take in the file.
    pub fn backlog(&self) -> usize {
        self.open.len() + self.away.1 + self.ready.len()
    }

    pub fn push(&mut self, records: &[u8]) {
        for record in Records::new([records, &[]]).map_while(Result::ok) {
            self.open.extend_from_slice(record.slices()[0]);
            self.has_news = true;
            if self.open.len() >= BATCH_BYTES {
                self.send();
            }
        }
    }

    pub fn end_round(&mut self) {
        if std::mem::take(&mut self.has_news) {
            self.open.extend(ROUND.as_bytes());
            self.send();
        }
    }

    /// Waits until all that it holds is [ready](Self::ready).
    pub fn complete(&mut self) {
        self.send();
        self.await_all_but(0);
    }

    /// The records that have come back. The caller removes those that it takes.
    pub fn ready(&mut self) -> &mut Vec<u8> {
        while let Ok((len, packed)) = self.packed.pop() {
            self.away = (self.away.0 - 1, self.away.1 - len);
            self.ready.extend(packed);
        }
        &mut self.ready
    }

    fn send(&mut self) {
        self.await_all_but(MOST_AWAY - 1);
        self.away = (self.away.0 + 1, self.away.1 + self.open.len());
        let _ = self.plain.push(std::mem::take(&mut self.open));
        self.waker.0.iter().for_each(std::thread::Thread::unpark);
    }

    fn await_all_but(&mut self, batches: usize) {
        self.ready();
        while self.away.0 > batches && !self.packed.is_abandoned() {
            std::thread::sleep(Duration::from_micros(100));
            self.ready();
        }
    }
}

struct Press {
    compressor: Compressor<'static>,
    hides_segments: bool,
    samples_hold_trace: bool,
    has_sampled: bool,
}

impl Press {
    /// perf seeks CoreSight's segments and ids, and samples that hold trace, without unpacking
    /// anything. So does our writer with mappings and the first sample. Marks stay in view too.
    fn may_hide(&mut self, record: &Record) -> bool {
        match (record.header().kind, record.body()) {
            (_, Body::Aux(aux)) => self.hides_segments && aux.size > 0,
            (kernel::SAMPLE, _) => {
                std::mem::replace(&mut self.has_sampled, true) && !self.samples_hold_trace
            }
            (kernel::MMAP2 | kernel::AUX_OUTPUT_HW_ID | kind::FINISHED_ROUND, _) => false,
            _ => true,
        }
    }

    /// The result is no longer than `batch`.
    fn pack(&mut self, batch: &[u8], level: i32) -> Vec<u8> {
        let _ = self.compressor.set_compression_level(level);
        let (mut out, mut run) = (Vec::with_capacity(batch.len()), 0..0);
        for record in Records::new([batch, &[]]).map_while(Result::ok) {
            let end = run.end + usize::from(record.header().size);
            if self.may_hide(&record) {
                run.end = end;
            } else {
                self.pack_run(&batch[run], &mut out);
                out.extend(record.slices()[0]);
                run = end..end;
            }
        }
        self.pack_run(&batch[run], &mut out);
        out
    }

    fn pack_run(&mut self, run: &[u8], out: &mut Vec<u8>) {
        // A header, and a skippable frame with its padding.
        let most = (run.len().min(u16::MAX.into())).checked_sub(size_of::<Header>() + 16);
        let frame = most.and_then(|most| {
            let frame = self.compressor.compress(run).ok();
            frame.filter(|frame| frame.len() <= most)
        });
        match frame {
            Some(frame) => {
                let padding = frame.len().wrapping_neg() % 8;
                let skipped = [SKIPPABLE, padding as u32].map(u32::to_le);
                push_record(out, kind::COMPRESSED, 0, &[&frame, skipped.as_bytes()]);
            }
            None => out.extend(run),
        }
    }
}
