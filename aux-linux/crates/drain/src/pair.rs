//! One pair's hardware: switching it, and noticing when it was off without a word.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use aux_base::Result;
use aux_core::monitor::Finding;
use aux_core::record::{Records, kind};
use aux_core::{GapKind, Position};

use crate::reader::PairReader;
use crate::samples::Samples;
use crate::source::{Events, Source};

/// A reading that is less sharp than this is taken again, a few times.
const SHARP_NANOS: i64 = 20_000;
const READINGS: usize = 3;

pub(crate) struct Pair {
    /// Its number in the source.
    pub number: usize,
    pub reader: PairReader,
    pub samples: Samples,
    /// Whether it is in the queue for room in the sink.
    pub waiting: bool,
    /// Whether its CPU is known to have left, and is not yet traced again.
    pub is_absent: bool,
    /// The head from before its events were last paused.
    paused_from: Position,
    /// The latest reading of how much longer its tasks have run than their trace events.
    shortfall: RangeInclusive<i64>,
    lacks_sideband: bool,
}

impl Pair {
    pub fn new(number: usize, reader: PairReader, source: &mut dyn Source) -> Self {
        let mut pair = Self {
            number,
            reader,
            samples: Samples::default(),
            waiting: false,
            is_absent: false,
            paused_from: Position(0),
            shortfall: 0..=0,
            lacks_sideband: false,
        };
        pair.follow_new_ring(Position(0), source);
        pair
    }

    /// The file will know the new ring's position 0 as `origin`.
    pub fn follow_new_ring(&mut self, origin: Position, source: &mut dyn Source) {
        let aux = source.ends(self.number).and_then(|ends| ends.aux);
        let head = aux.map_or(Position(0), |aux| aux.position());
        self.reader.begin_ring(head, head.advance(origin.0));
    }

    /// The end of the trace that has arrived, taken or not.
    pub fn head(&self, source: &mut dyn Source) -> Position {
        let grant = source
            .ends(self.number)
            .and_then(|ends| ends.aux?.grant().ok());
        let head = grant.map(|grant| grant.position().advance(grant.len() as u64));
        head.unwrap_or(self.reader.position)
    }

    pub fn disable(&mut self, source: &mut dyn Source) -> Result<()> {
        self.reader.watch(|monitor, _| monitor.disabled());
        source.switch(self.number, Events::Trace, false)
    }

    /// Tells the monitor that no more trace will come.
    pub fn note_end(&mut self, source: &mut dyn Source) {
        let head = self.head(source);
        self.reader
            .watch(|monitor, report| monitor.ended(head, report));
    }

    /// Call it before the first ring's events are paused.
    pub fn note_pause(&mut self, source: &mut dyn Source) {
        self.paused_from = self.head(source).advance(self.reader.base);
    }

    /// Reports the pause that has just ended. Tasks left and came back one by one, so it
    /// reaches to either side of `position`.
    pub fn report_pause(
        &mut self,
        kind: GapKind,
        position: Position,
        amount: u64,
        source: &mut dyn Source,
    ) {
        let ends = [
            self.paused_from,
            self.head(source).advance(self.reader.base),
        ];
        (self.reader).watch(|monitor, report| monitor.gap(kind, position, amount, report));
        let in_file = position.advance(self.reader.base);
        let others = ends.into_iter().filter(|&end| end != in_file);
        self.reader.findings.extend(others.map(Finding::Reaches));
    }

    /// Tells the monitor that the trace events have been switched on. False if no task can have
    /// run untraced since the last audit.
    pub fn note_enabled(&mut self, source: &mut dyn Source) -> bool {
        let before = *self.shortfall.start();
        self.read_shortfall(source);
        let (shortfall, head) = (self.shortfall.clone(), self.head(source));
        self.reader.watch(|monitor, report| {
            monitor.enabled(head, report);
            monitor.audit(shortfall, head, report);
        });
        *self.shortfall.end() > before
    }

    /// Looks for a time in which a task ran and its trace event did not, up to the last reading of
    /// the shortfall. True if it finds one.
    pub fn audit(&mut self, source: &mut dyn Source) -> bool {
        let (shortfall, head) = (self.shortfall.clone(), self.head(source));
        let change = (self.reader).watch(|monitor, report| monitor.audit(shortfall, head, report));
        // A thread that began while we attached to its creator may have only some of our events.
        if change == Ordering::Less && !std::mem::replace(&mut self.lacks_sideband, true) {
            self.reader.gap(GapKind::Unattached, 0);
        }
        change == Ordering::Greater
    }

    /// An event that is read just as its task leaves a CPU gives an old time. So a change counts
    /// only once a second reading has borne it out. True if it has surely grown.
    pub fn read_shortfall(&mut self, source: &dyn Source) -> bool {
        let before = *self.shortfall.end();
        for _ in (0..READINGS).filter(|_| source.has_trace(self.number)) {
            let new = self.measure_shortfall(source);
            let old = std::mem::replace(&mut self.shortfall, new.clone());
            if new.start() <= old.end() && old.start() <= new.end() {
                break;
            }
        }
        *self.shortfall.start() > before
    }

    /// The events cannot be read at one instant, so those of sideband are read before and after.
    fn measure_shortfall(&self, source: &dyn Source) -> RangeInclusive<i64> {
        let running = |events| source.running_nanos(self.number, events);
        let mut before = running(Events::Sideband);
        let (mut least, mut most) = (i64::MIN, i64::MAX);
        for _ in 0..READINGS {
            let traced = running(Events::Trace);
            let after = running(Events::Sideband);
            least = least.max(before - traced);
            most = most.min(after - traced).max(least);
            if most - least <= SHARP_NANOS {
                break;
            }
            before = after;
        }
        least..=most
    }

    /// A short record can still fit after a long one was dropped, so a LOST record may tell of only
    /// part of an overflow. With the kernel's count at hand, all of it is one gap.
    pub fn foresee_lost_records(&mut self, source: &mut dyn Source) {
        let waiting = (source.ends(self.number)).and_then(|ends| ends.data.grant().ok());
        if waiting.is_some_and(|grant| {
            let mut records = Records::new(grant.slices()).flatten();
            records.any(|record| record.header().kind == kind::LOST)
        }) {
            self.reader.foreseen_lost = source.lost_records(self.number).unwrap_or(0);
        }
    }

    /// Asks the kernel how many records it has dropped, which a LOST record tells only when there is
    /// a later one to ride on. Gives how many none has told of; before Linux 6.0 that is unknown.
    pub fn count_lost_records(&mut self, source: &dyn Source) -> u64 {
        let Some(total) = source.lost_records(self.number) else {
            return 0;
        };
        self.reader.count_lost(total);
        total.saturating_sub(self.reader.known_lost)
    }
}
