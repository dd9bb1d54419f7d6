//! What differs between the kernel drivers that fill an AUX ring, as data.

/// The kernel driver that writes into an AUX ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Driver {
    /// Intel Processor Trace.
    IntelPt,
    /// CoreSight's per-CPU Trace Buffer Extension.
    Trbe,
    /// CoreSight's shared sinks, ETR and ETF.
    Etr,
    /// Arm's Statistical Profiling Extension.
    Spe,
}

impl Driver {
    /// The alignment that a published tail needs for unread bytes to be safe.
    ///
    /// PT can stop only at the end of a page. With a tail in mid-page,
    /// `pt_buffer_reset_markers` may put the stop marker behind the head, and
    /// the hardware then runs over unread bytes.
    pub const fn tail_alignment(self, page_size: usize) -> usize {
        match self {
            Self::IntelPt => page_size,
            Self::Trbe | Self::Etr | Self::Spe => 1,
        }
    }

    /// Whether trace reaches the ring only when all of the sink's events stop,
    /// because the hardware has no interrupt.
    pub const fn needs_flush(self) -> bool {
        matches!(self, Self::Etr)
    }

    /// The packet at which a decoder can start, where the hardware does not write one at each
    /// enable: Intel PT's PSB.
    pub const fn sync_packet(self) -> Option<[u8; 16]> {
        match self {
            Self::IntelPt => Some(0x8202_8202_8202_8202_8202_8202_8202_8202_u128.to_le_bytes()),
            Self::Trbe | Self::Etr | Self::Spe => None,
        }
    }

    /// About how many bytes lie between two [sync packets](Self::sync_packet) of an event
    /// whose attr has this `config`.
    pub const fn sync_period(self, config: u64) -> Option<u64> {
        match self {
            Self::IntelPt => Some(2048_u64.wrapping_shl((config >> 24) as u32 & 15)),
            Self::Trbe | Self::Etr | Self::Spe => None,
        }
    }

    /// Whether this is CoreSight trace without frames, which carries no trace id.
    pub const fn is_unframed(self) -> bool {
        matches!(self, Self::Trbe)
    }

    /// Whether the decoder pairs each AUX record with one stored chunk, so
    /// that a record's range must never be split between two.
    pub const fn pairs_records(self) -> bool {
        matches!(self, Self::Trbe | Self::Etr)
    }
}
