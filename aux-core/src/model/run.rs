//! What a driver sees as a segment begins, and what it tells the hardware.

use crate::{AuxFlags, Counter, Segment};

/// The free space, as offsets from the start of the buffer. They are not masked,
/// so one past `size` lies after the wrap.
#[derive(Clone, Copy)]
pub(super) struct Space {
    pub size: usize,
    /// Below `size`.
    pub head: usize,
    /// The last free byte, which the kernel does not count as free.
    pub last: usize,
    /// Beyond `head`.
    pub wakeup: usize,
}

impl Space {
    pub(super) fn of<C: Counter>(segment: &Segment<'_, '_, C>, size: usize) -> Self {
        let head = segment.position().0 as usize & size.wrapping_sub(1);
        let to_wakeup = segment.wakeup().since(segment.position()) as usize;
        Self {
            size,
            head,
            last: head.saturating_add(segment.free()),
            wakeup: head.saturating_add(to_wakeup),
        }
    }

    /// The bytes from the head to `offset`; 0 if that is not ahead.
    pub(super) fn until(self, offset: usize) -> usize {
        offset.saturating_sub(self.head)
    }
}

/// One stretch of tracing, ended by an interrupt.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The bytes until the handler runs; never 0.
    pub len: usize,
    /// What the handler then reports.
    pub flags: AuxFlags,
}

impl Run {
    /// A run that interrupts at `interrupt` and goes on tracing, unless it gets to
    /// `stop` before the handler does.
    pub(super) fn racing(
        space: Space,
        interrupt: usize,
        skid: usize,
        stop: usize,
        stopped: AuxFlags,
    ) -> Self {
        let handled = interrupt.saturating_add(skid);
        let (end, flags) = match space.head < interrupt && handled < stop {
            true => (handled, AuxFlags::NONE),
            false => (stop, stopped),
        };
        Self {
            len: space.until(end),
            flags,
        }
    }
}

/// Rounds down to a multiple of the power of two `unit`.
pub(super) const fn down(value: usize, unit: usize) -> usize {
    value & !unit.wrapping_sub(1)
}

/// Rounds up to a multiple of the power of two `unit`.
pub(super) const fn up(value: usize, unit: usize) -> usize {
    down(value.saturating_add(unit.wrapping_sub(1)), unit)
}
