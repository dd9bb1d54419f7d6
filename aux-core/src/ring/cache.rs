//! Cache maintenance for memory that is shared with DMA.

use super::LayoutError;

/// Cache maintenance on `len` bytes at `start`, for memory shared with DMA.
///
/// The span lies within the ring. It is whole lines, once a line size has been given.
pub type CacheHook = fn(start: *const u8, len: usize);

/// A hook, and the lines that it works on.
#[derive(Clone, Copy)]
pub(crate) struct Cache {
    pub hook: Option<CacheHook>,
    /// A power of two that divides the ring's address and its size.
    line: usize,
}

impl Cache {
    pub const NONE: Self = Self {
        hook: None,
        line: 1,
    };

    /// A line that the ring shared with a neighbour would lose that neighbour's writes when
    /// it was invalidated.
    pub(crate) fn set_line(&mut self, line: usize, ring: *const [u8]) -> Result<(), LayoutError> {
        let address = ring.addr();
        if !line.is_power_of_two() || (address | ring.len()) & line.wrapping_sub(1) != 0 {
            let bytes = ring.len();
            return Err(LayoutError::CacheLine {
                line,
                address,
                bytes,
            });
        }
        self.line = line;
        Ok(())
    }

    /// Maintains the lines that hold `spans`, which lie within the ring.
    #[inline]
    pub(crate) fn maintain(self, spans: [*mut [u8]; 2]) {
        let (Some(hook), within) = (self.hook, self.line.wrapping_sub(1)) else {
            return;
        };
        for span in spans.into_iter().filter(|span| !span.is_empty()) {
            let before = span.addr() & within;
            let len = span.len().wrapping_add(before).wrapping_add(within) & !within;
            hook(span.cast::<u8>().wrapping_sub(before), len);
        }
    }
}
