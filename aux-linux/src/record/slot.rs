//! One CPU's or one thread's rings, with the events that write to them.

use aux_core::snapshot::Rule;
use aux_core::{Consumer, TimeConv};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Result;
use crate::error::Context;
use crate::pipeline::{Drain, Lane};
use crate::sys::event::Event;
use crate::sys::mapping::{DataRing, Rings};

pub(super) struct Slot {
    pub lane: Lane,
    /// Mapped from the first of `events`.
    pub mapping: Option<Mapping>,
    pub events: Vec<Opened>,
    /// Where the last snapshot ended.
    pub snapshots: Rule,
    /// Whether it is in the queue for room in staging.
    pub waiting: bool,
    /// Restarts in a row that brought no trace, and the position that they found.
    futile_restarts: (u32, u64),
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
    pub cpu_wide: bool,
}

impl Slot {
    pub fn new(lane: Lane, snapshots: Rule) -> Self {
        Self {
            lane,
            mapping: None,
            events: Vec::new(),
            snapshots,
            waiting: false,
            futile_restarts: (0, 0),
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

    /// Starts hardware that has stopped. Enabling alone would not: the kernel may still think
    /// that the event is on, or be about to switch it off.
    pub fn restart(&mut self, drain: &mut Drain) -> Result<()> {
        self.futile_restarts = (self.futile_restarts() + 1, self.lane.position.0);
        self.lane.stalled = false;
        self.switch(true, false)?;
        if let Some((lane, _, Some(aux))) = self.rings() {
            drain.mark_restart(lane, aux);
        }
        self.switch(true, true)
    }

    /// How many restarts in a row the driver has answered with an empty truncation.
    pub fn futile_restarts(&self) -> u32 {
        let (count, position) = self.futile_restarts;
        if self.lane.last_truncation_was_empty && position == self.lane.position.0 {
            count
        } else {
            0
        }
    }

    /// Whether every task that its events follow has exited. This swallows a pending wakeup.
    pub fn tasks_have_exited(&self) -> bool {
        self.events
            .iter()
            .filter(|opened| !opened.cpu_wide)
            .all(|opened| {
                let mut fds = [PollFd::new(&opened.event, PollFlags::IN)];
                poll(&mut fds, Some(&Timespec::default())).is_ok()
                    && fds[0].revents().contains(PollFlags::HUP)
            })
    }

    /// Dropped records that no LOST record has told of, for want of a later record to ride on.
    pub fn untold_lost_records(&self) -> u64 {
        let lost: u64 = self
            .events
            .iter()
            .map(|opened| opened.event.lost_records())
            .sum();
        lost.saturating_sub(self.lane.known_lost)
    }
}
