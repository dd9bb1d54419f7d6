//! Plays the kernel's part: fills a data ring and an AUX ring, and wakes the drain.

use aux_core::record::{ItraceStart, Task, kind};
use aux_core::{AuxFlags, Consumer, Driver, GapKind, Position, Producer, Ring, TimeConv};
use zerocopy::IntoBytes;

use super::event::{self, EVENT_ID};
use super::packets::Encoder;
use super::stepper::News;
use aux_base::{Bytes, Context, Error, Result, lazy_memory};
use aux_core::Attr;
use aux_drain::{Copier, Ends, PairReader};
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::{Queue, Sink};
use memmap2::MmapMut;

/// Packets are published once this many bytes wait. One stop adds far fewer, so a
/// segment always fits the smallest ring, and never splits a packet.
const SEGMENT_BYTES: usize = 2048;

/// Holds the record of a mapping with the longest path.
const MIN_DATA_BYTES: usize = 8 << 10;

/// The rings at rest, and empty.
pub(super) struct RingMemory {
    /// The data ring's, then the AUX ring's, each with its position.
    rings: [(MmapMut, Position); 2],
    watermark: usize,
    reader: PairReader,
    time: TimeConv,
    started: bool,
}

impl RingMemory {
    pub fn new([data, aux, watermark]: [usize; 3], pid: i32, time: TimeConv) -> Result<Self> {
        let reserve = |bytes| {
            let memory = lazy_memory(bytes)
                .context(format_args!("reserve a ring of {}", Bytes(bytes as u64)));
            memory.map(|memory| (memory, Position(0)))
        };
        let queue = Queue {
            index: 0,
            cpu: None,
            tid: pid,
        };
        Ok(Self {
            rings: [reserve(data.max(MIN_DATA_BYTES))?, reserve(aux)?],
            watermark,
            reader: PairReader::new(queue, Driver::IntelPt, event::attr(), EVENT_ID),
            time,
            started: false,
        })
    }

    /// Lends the rings to `work`, and then empties them.
    pub fn fill<S: Sink>(
        &mut self,
        copier: &mut Copier<S>,
        work: impl FnOnce(&mut Rings<S>) -> Result<()>,
    ) -> Result<()> {
        let [data, aux] = self.rings.each_mut().map(|(memory, position)| {
            let ring = Ring::new(memory).map_err(|cause| Error::usage(cause.to_string()));
            ring.map(|ring| ring.starting_at(*position))
        });
        let (mut data, mut aux) = (data?, aux?);
        let (producer, consumer) = aux.split();
        let mut rings = Rings {
            copier,
            data: data.split(),
            aux: (producer.with_watermark(self.watermark), consumer),
            attr: self.reader.attr,
            time: self.time,
            pid: self.reader.queue.tid.cast_unsigned(),
            reader: &mut self.reader,
            started: &mut self.started,
        };
        let worked = work(&mut rings);
        rings.empty();
        rings.copier.sink.hand_over();
        [self.rings[0].1, self.rings[1].1] = [rings.data.0.position(), rings.aux.0.position()];
        worked
    }
}

pub(super) struct Rings<'r, S> {
    pub copier: &'r mut Copier<S>,
    reader: &'r mut PairReader,
    data: (Producer<'r>, Consumer<'r>),
    aux: (Producer<'r>, Consumer<'r>),
    attr: Attr,
    time: TimeConv,
    pid: u32,
    started: &'r mut bool,
}

impl<'r, S: Sink> Rings<'r, S> {
    /// Publishes the `news`, after the trace that came before it.
    pub fn publish(&mut self, encoder: &mut Encoder, news: &mut Vec<News>) {
        if encoder.pending().len() >= SEGMENT_BYTES {
            self.publish_trace(encoder, AuxFlags::NONE);
        }
        for news in news.drain(..) {
            let flags = if matches!(news, News::Gap) {
                AuxFlags::PARTIAL
            } else {
                AuxFlags::NONE
            };
            self.publish_trace(encoder, flags);
            if matches!(news, News::Offspring) {
                self.empty();
                self.reader.gap(GapKind::Unattached, 0);
            }
            let (pid, tid) = (self.pid, self.pid);
            let is_first = !std::mem::replace(self.started, true);
            self.publish_records(encoder, |records| {
                match news {
                    News::Named { name, by_exec } => records.comm(pid, tid, &name, by_exec),
                    News::Mapped(mapping) => records.user_mapping(&mapping.record, &mapping.path),
                    News::Gap | News::Offspring => {}
                }
                if is_first {
                    records.record(
                        kind::ITRACE_START,
                        0,
                        ItraceStart { pid, tid }.as_bytes(),
                        &[],
                    );
                }
            });
        }
    }

    /// Publishes the end of the command.
    pub fn publish_exit(&mut self, encoder: &mut Encoder) {
        self.publish_trace(encoder, AuxFlags::NONE);
        let (pid, parent) = (self.pid, std::process::id());
        self.publish_records(encoder, |records| {
            let task = Task {
                pid,
                ppid: parent,
                tid: pid,
                ptid: parent,
                time: records.trailer.time,
            };
            records.record(kind::EXIT, 0, task.as_bytes(), &[]);
        });
    }

    /// Makes all the packets so far readable in the output.
    pub fn checkpoint(&mut self, encoder: &mut Encoder) {
        self.publish_trace(encoder, AuxFlags::NONE);
        self.empty();
        self.copier.sink.checkpoint();
    }

    fn publish_trace(&mut self, encoder: &mut Encoder, flags: AuxFlags) {
        if encoder.pending().is_empty() && flags == AuxFlags::NONE {
            return;
        }
        let ended = self.produce(|rings| &mut rings.aux.0, encoder.pending(), flags);
        encoder.mark_taken();
        if let Some(aux) = ended {
            self.publish_records(encoder, |records| {
                records.record(kind::AUX, 0, aux.as_bytes(), &[])
            });
        }
    }

    fn publish_records(&mut self, encoder: &mut Encoder, write: impl FnOnce(&mut Sideband)) {
        let (time, mut out) = (self.time.nanoseconds(encoder.now()), Vec::new());
        let trailer = Trailer {
            pid: self.pid,
            tid: self.pid,
            time,
            cpu: u32::MAX,
            id: EVENT_ID,
        };
        write(&mut Sideband {
            out: &mut out,
            attr: &self.attr,
            trailer,
        });
        self.produce(|rings| &mut rings.data.0, &out, AuxFlags::NONE);
    }

    /// Adds `bytes` to a ring as one segment. A full ring holds us, and so the command, until
    /// the drain has emptied it. Gives `None` if the recording has ended and it never will.
    fn produce(
        &mut self,
        ring: for<'s> fn(&'s mut Self) -> &'s mut Producer<'r>,
        bytes: &[u8],
        flags: AuxFlags,
    ) -> Option<aux_core::record::Aux> {
        // The drain takes a ring with less than two bytes free for one that has lost trace.
        let has_room = |ring: &mut Producer| {
            ring.begin_for(bytes.len() + 1)
                .is_ok_and(|room| room.free() > bytes.len())
        };
        if !has_room(ring(self)) {
            self.empty();
        }
        has_room(ring(self)).then_some(())?;
        let mut segment = ring(self).resume();
        let written = segment.write(0, bytes);
        let ended = segment.end(written, flags).ok()?;
        if ended.wake {
            self.service();
            self.copier.sink.hand_over();
        }
        ended.record
    }

    fn service(&mut self) -> bool {
        let ends = Ends {
            data: &mut self.data.1,
            aux: Some(&mut self.aux.1),
        };
        self.copier.service(self.reader, ends)
    }

    fn empty(&mut self) {
        while !self.service() {
            self.copier.sink.wait_for_room();
        }
    }
}
