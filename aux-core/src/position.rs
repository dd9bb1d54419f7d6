//! Free-running positions in a ring.

/// A count of the bytes that have passed through a ring. It wraps, so it has a
/// distance and no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Position(pub u64);

/// Where the producer's counter wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Width {
    /// At 2^32, as in a 32-bit kernel. The upper half of a head is ignored, so
    /// this also suits a 32-bit reader that does not know its kernel.
    Bits32,
    /// At 2^64.
    Bits64,
}

impl Width {
    /// Right for this program on any kernel that can run it.
    pub const NATIVE: Self = if usize::BITS < 64 {
        Self::Bits32
    } else {
        Self::Bits64
    };

    pub(crate) const fn mask(self) -> u64 {
        match self {
            Self::Bits32 => u32::MAX as u64,
            Self::Bits64 => u64::MAX,
        }
    }
}

impl Position {
    /// The position `bytes` further on.
    #[must_use]
    pub const fn advance(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// The bytes from `earlier` to here.
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }

    /// Whether `other` is ahead of this, by less than half of all positions.
    pub const fn is_before(self, other: Self) -> bool {
        other.since(self).cast_signed() > 0
    }

    /// The full position nearest to this one that a counter of `width` would
    /// publish as `raw`.
    ///
    /// ```
    /// use aux_core::{Position, Width};
    ///
    /// let before_the_wrap = Position(0xffff_fff0);
    /// assert_eq!(before_the_wrap.unwrap_near(0x10, Width::Bits32), Position(0x1_0000_0010));
    /// ```
    #[must_use]
    pub const fn unwrap_near(self, raw: u64, width: Width) -> Self {
        match width {
            Width::Bits32 => self.advance(raw.wrapping_sub(self.0) as i32 as u64),
            Width::Bits64 => Self(raw),
        }
    }
}
