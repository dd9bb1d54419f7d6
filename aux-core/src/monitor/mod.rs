//! When trace was lost, and when to restart: one rule for every reader of a kernel's ring.
//!
//! A [`Monitor`] is told what the reader sees and does. It answers with [`Finding`]s and the
//! next [`Action`], and makes no system call. A *hole* runs from the moment that the hardware
//! may have stopped until the events have been disabled and enabled again. However many tasks
//! stop inside it, it is one gap.
//!
//! ```
//! use aux_core::monitor::{Action, Finding, Monitor};
//! use aux_core::{AuxFlags, Driver, GapKind, Position};
//!
//! let (mut monitor, mut found) = (Monitor::new(Driver::IntelPt, Position(0)), Vec::new());
//! monitor.segment(Position(0), 4096, AuxFlags::TRUNCATED, &mut |finding| found.push(finding));
//! assert_eq!(found, [Finding::Gap(GapKind::Truncated, Position(4096), 0)]);
//!
//! // Empty the rings before each step.
//! assert_eq!(monitor.action(), Action::Disable);
//! monitor.disabled();
//! assert_eq!(monitor.action(), Action::Enable);
//! monitor.enabled(Position(4096), &mut |finding| found.push(finding));
//! assert_eq!((monitor.action(), found.len()), (Action::Continue, 1));
//! ```

#[cfg(all(test, feature = "model", not(loom)))]
mod tests;

use core::cmp::Ordering;
use core::ops::RangeInclusive;

use crate::{AuxFlags, Counter, Driver, GapKind, Grant, Position};

/// A data ring with less room than this may have dropped a truncation's record.
pub(crate) const RECORD_ROOM: u64 = 160;
/// Restarts that bring no trace: this many are tried at once, and this many in all.
const EAGER_RESTARTS: u8 = 3;
const MOST_RESTARTS: u8 = 8;
/// The kernel brings two events' clocks up to date at slightly different times.
const CLOCK_NOISE_NANOS: i64 = 100_000;

/// What a [`Monitor`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Finding {
    /// A new gap, with its [amount](crate::Gap::amount).
    Gap(GapKind, Position, u64),
    /// The latest gap, collisions aside, [reaches](crate::Gap::reach) this far.
    Reaches(Position),
}

/// What to do with a ring's trace events, once the rings have been emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Action {
    /// Nothing: as far as is known, they are running.
    Continue,
    /// Disable them. Enabling alone does nothing to an event that the kernel thinks is on.
    Disable,
    /// Enable them.
    Enable,
    /// Enable them after a while: the last few starts ended at once, with no trace.
    EnableLater,
    /// No start brings trace.
    GiveUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Hole {
    None,
    /// No record tells of it so far, and one that does will give the better name.
    Suspected(GapKind, Position),
    Reported,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
struct Baseline {
    least: i64,
    most: i64,
    /// A hole that comes to light later is not before this.
    position: Position,
}

/// The state of one AUX ring's trace events.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Monitor {
    loses_oldest: bool,
    hole: Hole,
    disabled: bool,
    /// The end of the last segment that a record told of.
    announced: Position,
    /// Where the latest gap ends, if tracing had stopped there. Until trace follows, it goes on.
    last_stop: Option<Position>,
    has_stopped: bool,
    /// A task that was forked meanwhile may have been left off.
    was_disabled: bool,
    start_was_refused: bool,
    futile_restarts: u8,
    baseline: Option<Baseline>,
}

impl Monitor {
    /// For a ring of `driver` whose head is at `head`.
    pub const fn new(driver: Driver, head: Position) -> Self {
        Self {
            loses_oldest: driver.needs_flush(),
            hole: Hole::None,
            disabled: false,
            announced: head,
            last_stop: None,
            has_stopped: false,
            was_disabled: false,
            start_was_refused: false,
            futile_restarts: 0,
            baseline: None,
        }
    }

    /// What to do next, if tracing is meant to be on.
    pub const fn action(&self) -> Action {
        match (self.hole, self.disabled, self.futile_restarts) {
            (Hole::None, ..) => Action::Continue,
            (_, false, _) => Action::Disable,
            _ if !self.start_was_refused => Action::Enable,
            (.., ..EAGER_RESTARTS) => Action::Enable,
            (.., ..MOST_RESTARTS) => Action::EnableLater,
            _ => Action::GiveUp,
        }
    }

    /// Whether the last few starts all ended at once, with no trace.
    pub const fn is_refused(&self) -> bool {
        self.futile_restarts >= EAGER_RESTARTS
    }

    /// The end of the last segment that a record told of.
    pub const fn announced(&self) -> Position {
        self.announced
    }

    /// An AUX record tells of `len` bytes from `start`.
    #[inline]
    pub fn segment(
        &mut self,
        start: Position,
        len: u64,
        flags: AuxFlags,
        report: &mut dyn FnMut(Finding),
    ) {
        let end = start.advance(len);
        self.announced = end;
        let truncated = flags.contains(AuxFlags::TRUNCATED);
        if len > 0 {
            (self.futile_restarts, self.start_was_refused) = (0, false);
        } else if truncated && self.hole == Hole::None {
            self.start_was_refused = true;
        }
        if flags.contains(AuxFlags::COLLISION) {
            report(Finding::Gap(GapKind::Collision, end, 0));
        }
        if flags.contains(AuxFlags::PARTIAL) {
            self.gap(GapKind::Partial, end, 0, report);
            if len > 0 {
                report(Finding::Reaches(start));
            }
        }
        if truncated {
            self.stopped(GapKind::Truncated, end, report);
            if self.loses_oldest && len > 0 {
                report(Finding::Reaches(start));
            }
        }
    }

    /// Releases the first `bytes` of the AUX ring's `grant`. Use this for every release.
    ///
    /// A driver that finds no room stops and writes no record, and it may have read the old
    /// tail at any time up to now.
    #[inline]
    pub fn release_trace<C: Counter>(&mut self, grant: &mut Grant<'_, '_, C>, bytes: usize) {
        let tail = grant.published_tail();
        grant.release_first(bytes);
        self.trace_released(tail, grant.fill_since(tail), grant.ring_size());
    }

    fn trace_released(&mut self, old_tail: Position, fill: u64, size: u64) {
        if fill >= size.saturating_sub(1) {
            self.suspect(GapKind::RingFull, old_tail.advance(fill.min(size)));
        }
    }

    /// The same for the data ring, which when full drops records and says so only later.
    /// `announced` is what [`announced`](Self::announced) gave before these records were read.
    #[inline]
    pub fn release_records<C: Counter>(
        &mut self,
        grant: &mut Grant<'_, '_, C>,
        bytes: usize,
        announced: Position,
    ) {
        let tail = grant.published_tail();
        grant.release_first(bytes);
        if grant.fill_since(tail).saturating_add(RECORD_ROOM) > grant.ring_size() {
            self.suspect(GapKind::Restart, announced);
        }
    }

    /// The data ring has dropped `count` records, or an unknown number if that is 0.
    pub fn records_lost(&mut self, count: u64, report: &mut dyn FnMut(Finding)) {
        self.broken(GapKind::LostRecords, self.announced, count, report);
    }

    /// Something else has gone wrong at `position`, and tracing may have stopped.
    pub fn broken(
        &mut self,
        kind: GapKind,
        position: Position,
        amount: u64,
        report: &mut dyn FnMut(Finding),
    ) {
        self.gap(kind, position, amount, report);
        self.open_hole(position, report);
    }

    /// There is a gap at `position` that needs no restart.
    pub fn gap(
        &mut self,
        kind: GapKind,
        position: Position,
        amount: u64,
        report: &mut dyn FnMut(Finding),
    ) {
        if self.hole == Hole::Reported {
            self.reach(position, report);
        }
        report(Finding::Gap(kind, position, amount));
        self.last_stop = None;
    }

    /// Every trace event of the ring has been disabled.
    pub fn disabled(&mut self) {
        (self.disabled, self.was_disabled) = (true, true);
    }

    /// Every trace event has been enabled, and after that the head was at `head`.
    pub fn enabled(&mut self, head: Position, report: &mut dyn FnMut(Finding)) {
        if self.disabled {
            let refused = core::mem::take(&mut self.start_was_refused);
            self.futile_restarts = self.futile_restarts.saturating_add(refused.into());
            self.close_hole(head, report);
        }
        (self.disabled, self.baseline) = (false, None);
    }

    /// The kernel's own count, read after the last release of records, shows `untold` dropped ones
    /// that have not been reported. That settles whether a crowded data ring lost any.
    pub fn records_counted(&mut self, untold: u64, report: &mut dyn FnMut(Finding)) {
        if untold > 0 {
            self.records_lost(untold, report);
        } else if self.is_crowded() {
            self.hole = Hole::None;
        }
    }

    /// Whether the only trouble is a data ring that was so full that it may have dropped records.
    pub const fn is_crowded(&self) -> bool {
        matches!(self.hole, Hole::Suspected(GapKind::Restart, _))
    }

    /// Tracing is over and the rings are empty.
    pub fn ended(&mut self, head: Position, report: &mut dyn FnMut(Finding)) {
        if self.is_crowded() {
            self.records_lost(0, report);
        }
        self.close_hole(head, report);
    }

    /// Takes a reading of how many nanoseconds longer the traced tasks have run than their trace
    /// events, and says how that compares with the last. More is a gap. `head` was read after it.
    /// The first reading after an enable is the baseline.
    ///
    /// This finds what no record shows. A start on a full ring leaves the kernel a request to
    /// disable the event, which outlives a restart and takes effect at the next context switch.
    /// And a task that is forked while its parent's event is off inherits that.
    pub fn audit(
        &mut self,
        shortfall: RangeInclusive<i64>,
        head: Position,
        report: &mut dyn FnMut(Finding),
    ) -> Ordering {
        if self.hole != Hole::None || self.disabled {
            return Ordering::Equal;
        }
        let (least, most) = shortfall.into_inner();
        let mut next = Baseline {
            least,
            most,
            position: self.announced,
        };
        let noise = if self.has_stopped {
            0
        } else {
            CLOCK_NOISE_NANOS
        };
        let change = match self.baseline {
            Some(last) if least > last.most.saturating_add(noise) => {
                self.stopped(GapKind::Untraced, last.position, report);
                self.close_hole(head, report);
                Ordering::Greater
            }
            Some(last) if most.saturating_add(CLOCK_NOISE_NANOS) < last.least => Ordering::Less,
            Some(last) => {
                (next.least, next.most) = (last.least, last.most.min(most.max(last.least)));
                Ordering::Equal
            }
            None => Ordering::Equal,
        };
        self.baseline = Some(next);
        change
    }

    fn suspect(&mut self, kind: GapKind, position: Position) {
        self.hole = match self.hole {
            Hole::None => Hole::Suspected(kind, position),
            // A full ring is the likelier cause, and the first position the safer.
            Hole::Suspected(known, at) => Hole::Suspected(
                if kind == GapKind::RingFull {
                    kind
                } else {
                    known
                },
                if position.is_before(at) { position } else { at },
            ),
            Hole::Reported => Hole::Reported,
        };
    }

    fn stopped(&mut self, kind: GapKind, position: Position, report: &mut dyn FnMut(Finding)) {
        if self.hole == Hole::Reported {
            return self.reach(position, report);
        }
        if self.last_stop != Some(position) {
            report(Finding::Gap(kind, position, 0));
        }
        self.open_hole(position, report);
    }

    fn open_hole(&mut self, position: Position, report: &mut dyn FnMut(Finding)) {
        self.last_stop = Some(position);
        if let Hole::Suspected(_, at) = self.hole {
            self.reach(at, report);
        }
        // This hole will hide from the audit any that came since its last reading.
        let may_hide = self.has_stopped || self.was_disabled;
        if let Some(baseline) = self.baseline.take().filter(|_| may_hide) {
            self.reach(baseline.position, report);
        }
        (self.hole, self.has_stopped) = (Hole::Reported, true);
    }

    fn close_hole(&mut self, head: Position, report: &mut dyn FnMut(Finding)) {
        if let Hole::Suspected(kind, at) = self.hole {
            self.stopped(kind, at, report);
        }
        if self.hole == Hole::Reported {
            self.reach(head, report);
        }
        self.hole = Hole::None;
    }

    fn reach(&mut self, position: Position, report: &mut dyn FnMut(Finding)) {
        if self.last_stop != Some(position) {
            report(Finding::Reaches(position));
        }
        if self.last_stop.is_none_or(|last| last.is_before(position)) {
            self.last_stop = Some(position);
        }
    }
}
