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
    /// A CPU went offline, and ran untraced for a moment when it returned.
    CpuOffline,
    /// Tracing was restarted, and so paused for a moment, while the hardware was running.
    Restart,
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

    /// Whether it counts as lost trace. Collisions do not: they are how the
    /// hardware works, and no reader can prevent them.
    pub const fn is_loss(self) -> bool {
        !matches!(self, Self::Collision)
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
    /// When, in nanoseconds on the recorder's clock.
    pub time: u64,
    /// How much, where that is known, else 0: records for [`GapKind::LostRecords`],
    /// nanoseconds for [`GapKind::FlushPause`], otherwise bytes.
    pub amount: u64,
}

impl Gap {
    /// A gap of unknown amount.
    pub const fn new(kind: GapKind, cpu: Option<u32>, position: Position, time: u64) -> Self {
        Self {
            kind,
            cpu,
            position,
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
