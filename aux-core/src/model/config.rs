//! What a model stands for.

use core::fmt;

use crate::sizing::PageSize;
use crate::{AuxFlags, Driver};

/// Trace hardware together with its driver's way of using it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Hardware {
    /// Intel PT with multi-entry output tables.
    IntelPt,
    /// Intel PT with single-entry tables, as on Broadwell: it interrupts shortly before the
    /// end of every chunk, and the driver fills the rest with zeros.
    IntelPtSingleEntry,
    /// TRBE as Linux 6.1 and 6.12 drive it: it pauses for every interrupt.
    TrbeFill,
    /// TRBE under a **proposed** driver that is in neither of those kernels: it
    /// keeps tracing through an interrupt if there is free space beyond it.
    TrbeWrap,
    /// Arm's Statistical Profiling Extension.
    Spe,
    /// ETR, with a buffer of its own as large as the ring.
    Etr,
}

impl Hardware {
    /// The driver, whose [tail alignment](Driver::tail_alignment) the ring needs.
    pub const fn driver(self) -> Driver {
        match self {
            Self::IntelPt | Self::IntelPtSingleEntry => Driver::IntelPt,
            Self::TrbeFill | Self::TrbeWrap => Driver::Trbe,
            Self::Spe => Driver::Spe,
            Self::Etr => Driver::Etr,
        }
    }

    /// The flags on every record.
    pub(super) const fn format(self) -> AuxFlags {
        match self.driver() {
            Driver::Trbe => AuxFlags::CORESIGHT_RAW,
            _ => AuxFlags::NONE,
        }
    }
}

impl From<Driver> for Hardware {
    /// What released kernels do.
    fn from(driver: Driver) -> Self {
        match driver {
            Driver::IntelPt => Self::IntelPt,
            Driver::Trbe => Self::TrbeFill,
            Driver::Spe => Self::Spe,
            Driver::Etr => Self::Etr,
        }
    }
}

/// A model's parameters, in bytes. A page may be as small as one byte, so that a
/// tiny ring can stand for a large one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Config {
    /// Whose rules apply.
    pub hardware: Hardware,
    /// A power of two, at most the ring's size.
    pub page: usize,
    /// As in the kernel, 0 means half the ring.
    pub watermark: usize,
    /// PT's largest contiguous chunk: a power of two of at least a page. The
    /// chunks are the watermark rounded up, unless this is smaller.
    pub max_chunk: usize,
    /// Where TRBE and SPE can start writing: a power of two, at most a page.
    pub alignment: usize,
    /// The trace between an interrupt and its handler, where tracing goes on meanwhile.
    pub skid: usize,
}

impl Config {
    /// Unfragmented memory, no alignment and prompt interrupts.
    pub const fn new(hardware: Hardware, page: usize, watermark: usize) -> Self {
        let max_chunk_pages = PageSize::Kib4.max_order().pages() as usize;
        Self {
            hardware,
            page,
            watermark,
            max_chunk: page.saturating_mul(max_chunk_pages),
            alignment: 1,
            skid: 0,
        }
    }

    pub(super) fn check(&self, ring: usize) -> Result<(), ConfigError> {
        for (field, bytes, least, most) in [
            ("page", self.page, 1, ring),
            ("max_chunk", self.max_chunk, self.page, usize::MAX),
            ("alignment", self.alignment, 1, self.page),
        ] {
            if !bytes.is_power_of_two() || bytes < least || bytes > most {
                return Err(ConfigError { field, bytes });
            }
        }
        Ok(())
    }
}

/// A size that is no power of two, or is outside its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ConfigError {
    /// The name of the field or argument.
    pub field: &'static str,
    /// Its value.
    pub bytes: usize,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, bytes } = self;
        match *field {
            "memory" => write!(
                f,
                "{bytes} bytes of memory cannot hold the page and the rings"
            ),
            _ => write!(
                f,
                "a {field} of {bytes} bytes is not a power of two that suits the ring"
            ),
        }
    }
}

impl core::error::Error for ConfigError {}
