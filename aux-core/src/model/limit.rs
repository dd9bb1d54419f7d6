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
        let min_run = MIN_RUN.min(self.config.page);
        let mut len = self.next_len()?;
        while len < min_run {
            self.pad(len);
            len = self.next_len()?;
            if self.config.hardware == Hardware::Spe {
                break;
            }
        }
        Some(match self.config.hardware {
            Hardware::TrbeWrap => {
                let space = self.space();
                let (limit, stop) = (
                    space.head.saturating_add(len),
                    down(space.last, self.config.page),
                );
                Run::racing(space, limit, self.config.skid, stop, AuxFlags::PARTIAL)
            }
            Hardware::TrbeFill => Run {
                len,
                flags: AuxFlags::COLLISION,
            },
            _ => Run {
                len,
                flags: AuxFlags::NONE,
            },
        })
    }

    /// The bytes to the nearest of the wakeup, the tail's page and the buffer's end.
    fn next_len(&mut self) -> Option<usize> {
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
        Some(space.until(limit))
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
