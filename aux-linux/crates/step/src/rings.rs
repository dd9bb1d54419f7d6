//! Plays the kernel's part: fills a data ring and an AUX ring, and wakes the drain.

use aux_base::{Bytes, Context, Error, Result, lazy_memory};
use aux_core::record::{Aux, Records, kind};
use aux_core::{AuxFlags, Consumer, Driver, GapKind, Position, Producer, Ring};
use aux_drain::{Copier, Ends, PairReader};
use aux_perfdata::sideband::Sideband;
use aux_perfdata::sink::{Queue, Sink};
use memmap2::MmapMut;
use zerocopy::IntoBytes;

use crate::event::{self, EVENT_ID};
use crate::tape::Piece;

/// Holds the record of a mapping with the longest path.
const MIN_DATA_BYTES: usize = 8 << 10;

/// The rings at rest, and empty.
pub(super) struct RingMemory {
    /// The data ring's, then the AUX ring's, each with its position.
    rings: [(MmapMut, Position); 2],
    watermark: usize,
    reader: PairReader,
}

/// For the ring of the one CPU.
pub(super) fn new_reader() -> PairReader {
    let queue = Queue {
        index: 0,
        cpu: Some(0),
        tid: -1,
    };
    PairReader::new(queue, Driver::IntelPt, event::attr(), EVENT_ID)
}

impl RingMemory {
    pub fn new([data, aux, watermark]: [usize; 3]) -> Result<Self> {
        let reserve = |bytes| {
            let memory = lazy_memory(bytes)
                .context(format_args!("reserve a ring of {}", Bytes(bytes as u64)));
            memory.map(|memory| (memory, Position(0)))
        };
        Ok(Self {
            rings: [reserve(data.max(MIN_DATA_BYTES))?, reserve(aux)?],
            watermark,
            reader: new_reader(),
        })
    }

    /// Passes `pieces` through the rings, and leaves those empty.
    pub fn publish(
        &mut self,
        pieces: &mut Vec<Piece>,
        copier: &mut Copier<impl Sink>,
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
            reader: &mut self.reader,
        };
        pieces.drain(..).for_each(|piece| rings.publish(piece));
        rings.empty();
        [self.rings[0].1, self.rings[1].1] = [rings.data.0.position(), rings.aux.0.position()];
        Ok(())
    }
}

struct Rings<'r, S> {
    copier: &'r mut Copier<S>,
    reader: &'r mut PairReader,
    data: (Producer<'r>, Consumer<'r>),
    aux: (Producer<'r>, Consumer<'r>),
}

impl<'r, S: Sink> Rings<'r, S> {
    fn publish(&mut self, piece: Piece) {
        let flags = match piece.gap {
            Some((GapKind::Partial, _)) => AuxFlags::PARTIAL,
            _ => AuxFlags::NONE,
        };
        let mut announced = Vec::new();
        if (!piece.trace.is_empty() || flags != AuxFlags::NONE)
            && let Some(aux) = self.produce(|rings| &mut rings.aux.0, &piece.trace, flags)
        {
            let mut records = Sideband {
                out: &mut announced,
                attr: &self.reader.attr,
                trailer: piece.trailer,
            };
            records.record(kind::AUX, 0, aux.as_bytes(), &[]);
        }
        for bytes in [&announced, &piece.records] {
            for record in Records::new([bytes, &[]]).flatten() {
                self.produce(
                    |rings| &mut rings.data.0,
                    record.slices()[0],
                    AuxFlags::NONE,
                );
            }
        }
        let Some((kind, amount)) = piece.gap else {
            return;
        };
        // A gap's mark gets the time of the latest record, and a reader places the gap by that.
        self.empty();
        if flags == AuxFlags::NONE {
            self.copier.date_marks(piece.trailer.time);
            self.reader.gap(kind, amount);
            self.copier.report(self.reader);
        }
    }

    /// Adds `bytes` to a ring as one segment. A full ring holds us, and so the command, until
    /// the drain has emptied it. Gives `None` if the recording has ended and it never will.
    fn produce(
        &mut self,
        ring: for<'s> fn(&'s mut Self) -> &'s mut Producer<'r>,
        bytes: &[u8],
        flags: AuxFlags,
    ) -> Option<Aux> {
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
