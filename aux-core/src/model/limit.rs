//! TRBE and SPE: one limit register, on a page boundary.

use super::run::{Run, Space, down, up};
use super::{Config, Hardware};
use crate::{AuxFlags, Counter, Segment};

/// The shortest run that TRBE's driver starts, and a usual largest SPE record.
const MIN_RUN: usize = 64;
/// ETE's Ignore packet. SPE's padding is zero.
const TRBE_PADDING: u8 = 0x70;

/// A segment that is being padded up to where hardware can start.
pub(super) struct Padder<'s, 'p, 'a, C: Counter> {
    pub segment: &'s mut Segment<'p, 'a, C>,
    pub config: &'s Config,
    pub size: usize,
    /// Set when padding passes the watermark.
    pub wake: &'s mut bool,
}

impl<C: Counter> Padder<'_, '_, '_, C> {
    /// The rules of `trbe_normal_offset` and `arm_spe_pmu_next_off`. `None` when
    /// there is no room; what little there was has become padding.
    pub(super) fn place_limit(&mut self) -> Option<Run> {
        let (hardware, page) = (self.config.hardware, self.config.page);
        // Padding ends at a page, so a second try finds a whole one or no room.
        loop {
            let (limit, space) = (self.next_limit()?, self.space());
            let (stop, flags) = match hardware {
                Hardware::TrbeWrap => (down(space.last, page), AuxFlags::PARTIAL),
                Hardware::TrbeFill => (limit, AuxFlags::COLLISION),
                _ => (limit, AuxFlags::NONE),
            };
            if space.until(stop) >= MIN_RUN.min(page) {
                return Some(Run::racing(space, limit, self.config.skid, stop, flags));
            }
            self.pad(space.until(stop));
        }
    }

    /// The nearest of the wakeup, the tail's page and the buffer's end.
    fn next_limit(&mut self) -> Option<usize> {
        let unaligned = self.space();
        self.pad(unaligned.until(up(unaligned.head, self.config.alignment)));

        let (space, page) = (self.space(), self.config.page);
        let limit = space
            .size
            .min(down(space.last, page))
            .min(up(space.wakeup, page));
        if limit <= space.head {
            self.pad(usize::MAX);
            return None;
        }
        Some(limit)
    }

    fn space(&self) -> Space {
        Space::of(self.segment, self.size)
    }

    fn pad(&mut self, bytes: usize) {
        let bytes = bytes.min(self.segment.free());
        let padding = if self.config.hardware == Hardware::Spe {
            0
        } else {
            TRBE_PADDING
        };
        for byte in self.segment.slices().into_iter().flatten().take(bytes) {
            *byte = padding;
        }
        *self.wake |= self.segment.skip(bytes) == Ok(true);
    }
}
