//! Copies rings to a sink, and keeps the ledger. It allocates only when many gaps come at once, and
//! waits for storage only with what is not in a ring: snapshots, and records of our own.

use std::time::{Duration, Instant};

use aux_core::monitor::{Action, Finding};
use aux_core::record::Records;
use aux_core::{Gap, GapKind, Ledger, Position};
use aux_perfdata::mark::Mark;
use aux_perfdata::sideband::Trailer;
use aux_perfdata::sink::Sink;

use crate::SampleCounts;
use crate::reader::{PairReader, Shared};
use crate::source::{Ends, Unread};

/// The most gaps that a report lists. All are counted.
pub const LISTED_GAPS: usize = 512;

pub struct Copier<S> {
    pub sink: S,
    pub ledger: Box<Ledger<LISTED_GAPS>>,
    pub samples: SampleCounts,
    pub(crate) shared: Shared,
    clock: Box<dyn Fn() -> Instant + Send>,
    started: Instant,
}

impl<S: Sink> Copier<S> {
    /// `clock` dates the gaps, and times our own work.
    pub fn new(sink: S, clock: impl Fn() -> Instant + Send + 'static) -> Self {
        Self {
            sink,
            ledger: Box::new(Ledger::new()),
            samples: SampleCounts::default(),
            shared: Shared::default(),
            started: clock(),
            clock: Box::new(clock),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        (self.clock)()
    }

    pub fn elapsed(&self) -> Duration {
        self.now() - self.started
    }

    /// The bytes that AUX records have told of. The rest of what was taken is the driver's padding.
    pub fn announced_bytes(&self) -> u64 {
        self.shared.announced_bytes
    }

    /// Gives our next marks this time of perf's, for a source whose records are in no ring.
    pub fn date_marks(&mut self, time: u64) {
        self.shared.latest_time = time;
    }

    /// Moves a pair's records and trace to the sink. False if some must wait for room.
    pub fn service(&mut self, reader: &mut PairReader, ends: Ends) -> bool {
        let mut all_taken = true;
        if !self.sink.is_closed() {
            all_taken = self.take_records(reader, ends.data);
            if let Some(aux) = ends.aux {
                all_taken &= self.take_trace(reader, ends.data, aux);
            }
        }
        self.report(reader);
        // A gap's last packet may be cut short, and would swallow the start of what follows.
        if reader.action() != Action::Continue && self.has_open_chunk(reader) {
            self.sink.end_chunk();
        }
        all_taken || self.sink.is_closed()
    }

    /// Puts the reader's findings in the ledger and in the file.
    pub fn report(&mut self, reader: &mut PairReader) {
        for finding in reader.findings.drain(..) {
            match finding {
                Finding::Gap(kind, position, amount) => {
                    let (time, place) = (self.elapsed(), self.ledger.gaps().len());
                    let gap = Gap::new(kind, reader.queue.cpu, position, time.as_nanos() as u64);
                    self.ledger.log(gap.of(amount));
                    // They are many, and the kernel's flag says all.
                    if kind == GapKind::Collision {
                        continue;
                    }
                    if kind != GapKind::LostSamples {
                        reader.listed = Some(place).filter(|_| self.ledger.gaps().len() > place);
                    }
                }
                Finding::Reaches(position) => {
                    (reader.listed.iter()).for_each(|&place| self.ledger.widen(place, position));
                }
            }
            let time = self.shared.latest_time;
            let trailer = Trailer {
                time,
                ..reader.trailer
            };
            self.sink.mark(Mark::Found(finding), &reader.attr, trailer);
        }
    }

    fn has_open_chunk(&self, reader: &PairReader) -> bool {
        self.sink.open_chunk() == Some(reader.queue.index)
    }

    fn take_records(&mut self, reader: &mut PairReader, data: &mut dyn Unread) -> bool {
        let all_taken = reader.take_records(data, &mut self.sink, &mut self.shared);
        self.report(reader);
        all_taken
    }

    fn take_trace(
        &mut self,
        reader: &mut PairReader,
        data: &mut dyn Unread,
        aux: &mut dyn Unread,
    ) -> bool {
        let Ok(mut grant) = aux.grant() else {
            // The record that explains the head comes before it, but may have come just now.
            let explained = self.take_records(reader, data);
            if explained {
                reader.skip_overrun(aux);
                if self.has_open_chunk(reader) {
                    self.sink.abandon_chunk();
                }
            }
            return explained;
        };
        while !grant.is_empty() {
            let position = grant.position().advance(reader.base);
            let taken = self.sink.trace(reader.queue, position, grant.slices());
            if taken == 0 {
                return false;
            }
            reader.monitor.release_trace(&mut grant, taken);
            reader.position = grant.position();
        }
        true
    }

    /// Adds whole records of our own, waiting for room. Every pair must have been serviced in full.
    pub fn write_records(&mut self, records: &[u8]) {
        for record in Records::new([records, &[]]).map_while(Result::ok) {
            while self.sink.record(record.slices()).is_none() {
                if self.sink.is_closed() {
                    return;
                }
                self.sink.wait_for_room();
            }
        }
    }

    /// Adds trace that is not in a ring as one chunk, waiting for room.
    pub fn write_trace(&mut self, reader: &PairReader, position: Position, mut rest: [&[u8]; 2]) {
        while !self.sink.end_chunk() {
            self.sink.wait_for_room();
        }
        let mut position = position.advance(reader.base);
        while rest.iter().any(|slice| !slice.is_empty()) && !self.sink.is_closed() {
            let taken = self.sink.trace(reader.queue, position, rest);
            if taken == 0 && !self.sink.is_closed() {
                self.sink.wait_for_room();
            }
            let of_first = taken.min(rest[0].len());
            rest = [&rest[0][of_first..], &rest[1][taken - of_first..]];
            position = position.advance(taken as u64);
        }
    }
}
