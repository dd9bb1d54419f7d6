//! From the CPU's cycle counter to perf's clock.

/// How to turn the cycle counts in a trace into the nanoseconds in perf's records.
///
/// ```
/// let two_gigahertz = aux_core::TimeConv { shift: 1, mult: 1, zero: 100, cycles: 0, mask: u64::MAX };
/// assert_eq!(two_gigahertz.nanoseconds(2_000), 1_100);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TimeConv {
    /// A cycle lasts `mult / 2^shift` nanoseconds.
    pub shift: u16,
    /// See `shift`.
    pub mult: u32,
    /// The time at cycle 0.
    pub zero: u64,
    /// A recent count, from which a counter shorter than 64 bits is extended.
    pub cycles: u64,
    /// The counter's valid bits; all ones for a full counter.
    pub mask: u64,
}

impl TimeConv {
    /// The time at which the counter read `cycles`. It wraps, as the kernel's does.
    pub const fn nanoseconds(&self, cycles: u64) -> u64 {
        let since_base = cycles.wrapping_sub(self.cycles) & self.mask;
        let extended = self.cycles.wrapping_add(since_base) as u128;
        let scaled = extended.wrapping_mul(self.mult as u128);
        self.zero
            .wrapping_add(scaled.unbounded_shr(self.shift as u32) as u64)
    }

    /// Drops the fields that the control page's `capabilities` do not vouch for.
    pub(super) const fn as_allowed_by(mut self, capabilities: u64) -> Option<Self> {
        const TIME_ZERO: u64 = 1 << 4;
        const TIME_SHORT: u64 = 1 << 5;
        // C fills bit fields from the other end on big-endian targets.
        let capabilities = if cfg!(target_endian = "big") {
            capabilities.reverse_bits()
        } else {
            capabilities
        };
        if capabilities & TIME_ZERO == 0 {
            return None;
        }
        if capabilities & TIME_SHORT == 0 {
            self.cycles = 0;
            self.mask = u64::MAX;
        }
        Some(self)
    }
}
