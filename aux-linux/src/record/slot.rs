//! One CPU's or one thread's rings, with the events that write to them.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use aux_core::monitor::Finding;
use aux_core::{Consumer, GapKind, Position, TimeConv};

use crate::Result;
use crate::pipeline::Lane;
use crate::sys::event::Event;
use crate::sys::mapping::{DataRing, Rings};
use aux_base::Context;

/// A reading that is less sharp than this is taken again, a few times.
const SHARP_NANOS: i64 = 20_000;

pub(super) struct Slot {
    pub lane: Lane,
    /// Mapped from the first of `events`.
    pub mapping: Option<Mapping>,
    pub events: Vec<Opened>,
    /// Whether it is in the queue for room in staging.
    pub waiting: bool,
    /// The head from before its events were last paused.
    paused_from: Position,
    /// The latest reading of how much longer its tasks have run than their trace events.
    shortfall: RangeInclusive<i64>,
    lacks_sideband: bool,
    lost_by_former_events: u64,
}

pub(super) enum Mapping {
    Trace(Rings),
    /// For a CPU that is not traced, but on which the traced tasks may map code.
    Sideband(DataRing),
}

pub(super) struct Opened {
    pub event: Event,
    pub role: usize,
    /// The id that the file knows it by.
    pub id: u64,
    pub traces: bool,
    /// Whether it follows the same tasks as the trace event, and is never switched off.
    pub witness: bool,
    pub cpu_wide: bool,
}

impl Slot {
    pub fn new(lane: Lane) -> Self {
        Self {
            lane,
            mapping: None,
            events: Vec::new(),
            waiting: false,
            paused_from: Position(0),
            shortfall: 0..=0,
            lacks_sideband: false,
            lost_by_former_events: 0,
        }
    }

    /// The lane with its data ring, and its AUX ring if that is one to drain.
    pub fn rings(
        &mut self,
    ) -> Option<(
        &mut Lane,
        &mut Consumer<'static>,
        Option<&mut Consumer<'static>>,
    )> {
        match self.mapping.as_mut()? {
            Mapping::Trace(rings) => {
                Some((&mut self.lane, &mut rings.data.consumer, rings.aux.as_mut()))
            }
            Mapping::Sideband(ring) => Some((&mut self.lane, &mut ring.consumer, None)),
        }
    }

    pub fn has_trace(&self) -> bool {
        matches!(self.mapping, Some(Mapping::Trace(_)))
    }

    /// The end of the trace that has arrived, taken or not.
    pub fn head(&mut self) -> Position {
        let grant = self.rings().and_then(|(.., aux)| aux?.grant().ok());
        let head = grant.map(|grant| grant.position().advance(grant.len() as u64));
        head.unwrap_or(self.lane.position)
    }

    pub fn time_conv(&self) -> Option<TimeConv> {
        match self.mapping.as_ref()? {
            Mapping::Trace(rings) => rings.data.time_conv(),
            Mapping::Sideband(ring) => ring.time_conv(),
        }
    }

    /// Switches the trace events, or else the sideband events, on or off.
    pub fn switch(&self, trace: bool, on: bool) -> Result<()> {
        let mut chosen = self.events.iter().filter(|opened| opened.traces == trace);
        let switched = chosen.try_for_each(|opened| {
            if on {
                opened.event.enable()
            } else {
                opened.event.disable()
            }
        });
        switched.context(if on {
            "enable an event"
        } else {
            "disable an event"
        })
    }

    pub fn disable(&mut self) -> Result<()> {
        self.lane.watch(|monitor, _| monitor.disabled());
        self.switch(true, false)
    }

    /// Call it before the first ring's events are paused.
    pub fn note_pause(&mut self) {
        self.paused_from = self.head().advance(self.lane.base);
    }

    /// Reports the pause that has just ended. Tasks left and came back one by one, so it
    /// reaches to either side of `position`.
    pub fn report_pause(&mut self, kind: GapKind, position: Position, amount: u64) {
        let ends = [self.paused_from, self.head().advance(self.lane.base)];
        (self.lane).watch(|monitor, report| monitor.gap(kind, position, amount, report));
        let in_file = position.advance(self.lane.base);
        let others = ends.into_iter().filter(|&end| end != in_file);
        self.lane.findings.extend(others.map(Finding::Reaches));
    }

    /// Tells the monitor that the trace events have been switched on. False if no task can have
    /// run untraced since the last audit.
    pub fn note_enabled(&mut self) -> bool {
        let before = *self.shortfall.start();
        self.read_shortfall();
        let (shortfall, head) = (self.shortfall.clone(), self.head());
        self.lane.watch(|monitor, report| {
            monitor.enabled(head, report);
            monitor.audit(shortfall, head, report);
        });
        *self.shortfall.end() > before
    }

    /// Looks for a time in which a task ran and its trace event did not. True if it finds one.
    pub fn audit(&mut self) -> bool {
        self.read_shortfall();
        let (shortfall, head) = (self.shortfall.clone(), self.head());
        let change = (self.lane).watch(|monitor, report| monitor.audit(shortfall, head, report));
        // A thread that began while we attached to its creator may have only some of our events.
        if change == Ordering::Less && !std::mem::replace(&mut self.lacks_sideband, true) {
            self.lane.gap(GapKind::Unattached, 0);
        }
        change == Ordering::Greater
    }

    /// The events cannot be read at one instant, so the witnesses are read before and after.
    fn read_shortfall(&mut self) {
        if !self.has_trace() {
            return;
        }
        let running = |chosen: fn(&&Opened) -> bool| {
            let counts = (self.events.iter().filter(chosen)).map(|opened| opened.event.counts());
            counts
                .map(|counts| counts.running_nanos as i64)
                .sum::<i64>()
        };
        let mut before = running(|opened| opened.witness);
        let (mut least, mut most) = (i64::MIN, i64::MAX);
        for _ in 0..3 {
            let traced = running(|opened| opened.traces);
            let after = running(|opened| opened.witness);
            least = least.max(before - traced);
            most = most.min(after - traced).max(least);
            if most - least <= SHARP_NANOS {
                break;
            }
            before = after;
        }
        self.shortfall = least..=most;
    }

    /// Whether every task that its events follow has exited. This swallows a pending wakeup.
    pub fn tasks_have_exited(&self) -> bool {
        let mut following = self.events.iter().filter(|opened| !opened.cpu_wide);
        following.all(|opened| opened.event.tasks_have_exited())
    }

    /// Asks the kernel how many records it has dropped, which a LOST record tells only when there is
    /// a later one to ride on. Gives how many none has told of; before Linux 6.0 that is unknown.
    pub fn count_lost_records(&mut self) -> u64 {
        let counts = self.events.iter().map(|opened| opened.event.counts());
        let Some(total) = counts
            .map(|counts| counts.lost_records)
            .sum::<Option<u64>>()
        else {
            return 0;
        };
        let total = total + self.lost_by_former_events;
        self.lane.count_lost(total);
        total.saturating_sub(self.lane.known_lost)
    }

    /// Closes the CPU-wide events.
    pub fn close_cpu_wide(&mut self) {
        let closed = self.events.extract_if(.., |opened| opened.cpu_wide);
        let lost = closed.filter_map(|opened| opened.event.counts().lost_records);
        self.lost_by_former_events += lost.sum::<u64>();
    }
}
