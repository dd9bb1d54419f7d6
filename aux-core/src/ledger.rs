//! The account of every gap in a trace, in bounded memory.

use crate::{AuxFlags, Position};

/// Why trace is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum GapKind {
    /// The driver ran out of ring, and said so.
    Truncated,
    /// The ring was found full with no record saying so.
    RingFull,
    /// The data ring overflowed. Its records are gone, and with them any word of other gaps.
    LostRecords,
    /// The hardware reported a hole or a damaged record.
    Partial,
    /// SPE samples collided, or TRBE paused for its interrupt. Routine, and not a [loss](Self::is_loss).
    Collision,
    /// The head was impossible, and unread bytes were given up.
    Overrun,
    /// Trace left the ring but did not reach the output.
    WriteFailed,
    /// Tracing was stopped to flush a sink while the task ran on.
    FlushPause,
    /// A CPU went offline. Trace that it had not announced is gone, and it ran untraced for a
    /// moment when it returned.
    CpuOffline,
    /// Tracing was restarted, and so paused for a moment, while the hardware was running.
    Restart,
    /// The kernel switched a task's event off, with no record, and the task ran on.
    Untraced,
    /// Two CPUs met at a shared sink, which may then have dropped trace or given it up twice.
    SinkRace,
    /// The kernel ended the tracing of a task as it ran a privileged or unreadable program.
    Detached,
    /// Some threads, children or CPUs may never have been traced.
    Unattached,
    /// The recording was cut short or damaged here, and then repaired.
    Cut,
    /// Tracing was paused for a snapshot, or on request. Not a [loss](Self::is_loss).
    Pause,
    /// A flight recorder had no room for the sideband of the oldest trace in a snapshot.
    Forgotten,
    /// Events beside the trace made samples faster than they could be stored. The trace has no hole for it.
    LostSamples,
}

impl GapKind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Truncated,
        Self::RingFull,
        Self::LostRecords,
        Self::Partial,
        Self::Collision,
        Self::Overrun,
        Self::WriteFailed,
        Self::FlushPause,
        Self::CpuOffline,
        Self::Restart,
        Self::Untraced,
        Self::SinkRace,
        Self::Detached,
        Self::Unattached,
        Self::Cut,
        Self::Pause,
        Self::Forgotten,
        Self::LostSamples,
    ];

    /// The gaps that an AUX record with these flags reports.
    pub fn reported_by(flags: AuxFlags) -> impl Iterator<Item = Self> {
        [
            (AuxFlags::TRUNCATED, Self::Truncated),
            (AuxFlags::PARTIAL, Self::Partial),
            (AuxFlags::COLLISION, Self::Collision),
        ]
        .into_iter()
        .filter_map(move |(flag, kind)| flags.contains(flag).then_some(kind))
    }

    /// Whether it counts as loss. Collisions do not: they are how the
    /// hardware works, and no reader can prevent them. Nor do pauses that were asked for.
    pub const fn is_loss(self) -> bool {
        !matches!(self, Self::Collision | Self::Pause)
    }

    /// Whether the kernel or the output said that something is missing. With the other kinds
    /// tracing was off, or may have been, and nothing tells if there was anything to trace.
    pub const fn is_certain(self) -> bool {
        matches!(
            self,
            Self::Truncated
                | Self::LostRecords
                | Self::Partial
                | Self::Overrun
                | Self::WriteFailed
                | Self::Detached
                | Self::LostSamples
        )
    }

    /// A stable name in `snake_case`, for reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::RingFull => "ring_full",
            Self::LostRecords => "lost_records",
            Self::Partial => "partial",
            Self::Collision => "collision",
            Self::Overrun => "overrun",
            Self::WriteFailed => "write_failed",
            Self::FlushPause => "flush_pause",
            Self::CpuOffline => "cpu_offline",
            Self::Restart => "restart",
            Self::Untraced => "untraced",
            Self::SinkRace => "sink_race",
            Self::Detached => "detached",
            Self::Unattached => "unattached",
            Self::Cut => "cut",
            Self::Pause => "pause",
            Self::Forgotten => "forgotten",
            Self::LostSamples => "lost_samples",
        }
    }
}

/// One place where trace is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Gap {
    /// Why.
    pub kind: GapKind,
    /// The CPU of the ring; `None` for a ring that follows a thread.
    pub cpu: Option<u32>,
    /// Where in the ring's trace.
    pub position: Position,
    /// With [`latest`](Self::latest), the stretch around `position` in which trace may be
    /// missing. Tasks stop and start one by one, so it can hold some trace too.
    pub earliest: Position,
    /// See [`earliest`](Self::earliest).
    pub latest: Position,
    /// When, in nanoseconds on the recorder's clock.
    pub time: u64,
    /// How much, where that is known, else 0: records for [`GapKind::LostRecords`] and [`GapKind::LostSamples`],
    /// nanoseconds for [`GapKind::FlushPause`], the process id for [`GapKind::Detached`],
    /// otherwise bytes.
    pub amount: u64,
}

impl Gap {
    /// A gap of unknown amount.
    pub const fn new(kind: GapKind, cpu: Option<u32>, position: Position, time: u64) -> Self {
        Self {
            kind,
            cpu,
            position,
            earliest: position,
            latest: position,
            time,
            amount: 0,
        }
    }

    /// The same gap with its amount.
    #[must_use]
    pub const fn of(mut self, amount: u64) -> Self {
        self.amount = amount;
        self
    }

    /// Widens its stretch to take in `position`.
    pub const fn reach(&mut self, position: Position) {
        if position.is_before(self.earliest) {
            self.earliest = position;
        } else if self.latest.is_before(position) {
            self.latest = position;
        }
    }
}

/// Lists up to `N` gaps, and counts them all.
///
/// ```
/// use aux_core::{Gap, GapKind, Ledger, Position};
///
/// let mut ledger = Ledger::<4>::new();
/// for time in 0..5 {
///     ledger.log(Gap::new(GapKind::Truncated, Some(0), Position(4096 * time), time));
/// }
/// assert_eq!((ledger.gaps().len(), ledger.count(GapKind::Truncated)), (2, 5));
/// ```
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ledger<const N: usize> {
    gaps: heapless::Vec<Gap, N>,
    totals: [Total; GapKind::ALL.len()],
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
struct Total {
    count: u64,
    amount: u64,
}

impl<const N: usize> Ledger<N> {
    /// An empty ledger.
    pub const fn new() -> Self {
        Self {
            gaps: heapless::Vec::new(),
            totals: [Total {
                count: 0,
                amount: 0,
            }; GapKind::ALL.len()],
        }
    }

    /// Counts `gap`, and lists it if there is room. One kind may fill only half the
    /// room that other kinds leave, so routine gaps cannot crowd out a rare one.
    pub fn log(&mut self, gap: Gap) {
        let Some(total) = self.totals.get_mut(gap.kind as usize) else {
            return;
        };
        total.count = total.count.saturating_add(1);
        total.amount = total.amount.saturating_add(gap.amount);
        if total.count <= N.saturating_sub(self.gaps.len()) as u64 {
            let _ = self.gaps.push(gap);
        }
    }

    /// The gaps listed, in the order logged: the first ones of each kind.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Has the gap at `index` in the list [reach](Gap::reach) `position`.
    pub fn widen(&mut self, index: usize, position: Position) {
        if let Some(gap) = self.gaps.get_mut(index) {
            gap.reach(position);
        }
    }

    /// How many gaps of `kind` were logged, listed or not.
    pub fn count(&self, kind: GapKind) -> u64 {
        self.totals
            .get(kind as usize)
            .map_or(0, |total| total.count)
    }

    /// The sum of their [amounts](Gap::amount).
    pub fn amount(&self, kind: GapKind) -> u64 {
        self.totals
            .get(kind as usize)
            .map_or(0, |total| total.amount)
    }

    /// How many gaps [count as loss](GapKind::is_loss).
    pub fn losses(&self) -> u64 {
        let losses = GapKind::ALL.iter().filter(|kind| kind.is_loss());
        losses.fold(0, |sum, &kind| sum.saturating_add(self.count(kind)))
    }
}
