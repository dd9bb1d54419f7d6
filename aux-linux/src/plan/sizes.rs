//! The sizes that a user asks for, before the page size is known.

use std::str::FromStr;

use aux_core::sizing::{PageSize, RingSize, Watermark};

use crate::{Error, Result};
use aux_base::quantity::{Bytes, Decimal, not_a, parse_bytes};

/// Far above what any kernel allocates, and low enough that totals stay exact.
const MAX_RING_BYTES: u64 = 1 << 48;

/// The ring sizes and watermark to use. What is left out gets a default that fits.
///
/// It parses from perf's `-m [DATA][,AUX]`, where a bare number counts pages:
///
/// ```
/// use aux_linux::plan::RingSizes;
///
/// let sizes: RingSizes = ",128K".parse()?;
/// assert_eq!(sizes, RingSizes::default().aux_bytes(128 << 10));
/// # Ok::<(), aux_linux::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RingSizes {
    data: Option<Size>,
    aux: Option<Size>,
    watermark: Option<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    Pages(u64),
    Bytes(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mark {
    Bytes(u64),
    /// `parts` out of `whole` of the AUX ring, with 0 < `parts` <= `whole`.
    Share {
        parts: u64,
        whole: u64,
    },
}

impl RingSizes {
    /// Sets the size of each data ring. It is rounded up to a power of two of pages.
    #[must_use]
    pub fn data_bytes(mut self, bytes: u64) -> Self {
        self.data = Some(Size::Bytes(bytes));
        self
    }

    /// Sets the size of each AUX ring. It is rounded up to a power of two of pages.
    #[must_use]
    pub fn aux_bytes(mut self, bytes: u64) -> Self {
        self.aux = Some(Size::Bytes(bytes));
        self
    }

    /// Sets the bytes of trace between wakeups.
    #[must_use]
    pub fn watermark_bytes(mut self, bytes: u64) -> Self {
        self.watermark = Some(Mark::Bytes(bytes));
        self
    }

    /// Sets the watermark from text: a size, or a share of the AUX ring such as `1/4` or `25%`.
    ///
    /// # Errors
    ///
    /// If it is neither.
    pub fn parse_watermark(mut self, text: &str) -> Result<Self> {
        let whole_number = |text: &str| text.trim().parse().ok();
        let share = match (text.split_once('/'), Decimal::with_unit(text)) {
            (Some((parts, whole)), _) => whole_number(parts).zip(whole_number(whole)),
            (None, Some((percent, unit))) if unit == "%" => {
                percent.times(10_000).zip(Some(1_000_000))
            }
            _ => match parse_bytes(text) {
                Ok(bytes) => return Ok(self.watermark_bytes(bytes)),
                Err(_) => None,
            },
        };
        let expected =
            "a watermark: write a size such as 64K, or a share of the AUX ring such as 1/4 or 25%";
        let (parts, whole) = share
            .filter(|&(parts, whole)| 0 < parts && parts <= whole)
            .ok_or_else(|| not_a(text, expected))?;
        self.watermark = Some(Mark::Share { parts, whole });
        Ok(self)
    }

    pub(crate) fn names_aux(self) -> bool {
        self.aux.is_some()
    }

    pub(super) fn data(self, page: PageSize, notes: &mut Vec<String>) -> Result<Option<RingSize>> {
        self.data
            .map(|size| size.round("data", page, notes))
            .transpose()
    }

    pub(super) fn aux(self, page: PageSize, notes: &mut Vec<String>) -> Result<Option<RingSize>> {
        self.aux
            .map(|size| size.round("AUX", page, notes))
            .transpose()
    }

    /// The watermark that was asked for, once the AUX ring is chosen.
    pub(super) fn watermark(
        self,
        aux: RingSize,
        notes: &mut Vec<String>,
    ) -> Result<Option<Watermark>> {
        let bytes = match self.watermark {
            None => return Ok(None),
            Some(Mark::Bytes(bytes)) => bytes,
            Some(Mark::Share { parts, whole }) => {
                (u128::from(aux.bytes()) * u128::from(parts) / u128::from(whole)) as u64
            }
        };
        if bytes == 0 || bytes > aux.bytes() {
            return Err(Error::usage(format!(
                "a watermark of {} is never reached in an AUX ring of {}; leave it out, or use a quarter of the ring",
                Bytes(bytes),
                Bytes(aux.bytes()),
            )));
        }
        let watermark = Watermark::saturating(bytes);
        if u64::from(watermark.bytes()) != bytes {
            let most = Bytes(watermark.bytes().into());
            notes.push(format!(
                "the watermark is a 32-bit field: using {most}, not {}",
                Bytes(bytes)
            ));
        }
        Ok(Some(watermark))
    }
}

impl Size {
    fn parse(text: &str) -> Result<Option<Self>> {
        match Decimal::with_unit(text) {
            _ if text.trim().is_empty() => Ok(None),
            Some((number, unit)) if unit.is_empty() && number.is_whole() => {
                // Read as bytes only to share the message about overflow.
                parse_bytes(text).map(|pages| Some(Self::Pages(pages)))
            }
            Some((_, unit))
                if aux_base::quantity::byte_scale(&unit)
                    .is_some_and(|scale| scale > 1 || unit == "b") =>
            {
                parse_bytes(text).map(|bytes| Some(Self::Bytes(bytes)))
            }
            _ => Err(not_a(
                text,
                "a ring size: write whole pages, or a number and B, K, M or G, such as 128K",
            )),
        }
    }

    fn round(self, ring: &str, page: PageSize, notes: &mut Vec<String>) -> Result<RingSize> {
        let (bytes, asked) = match self {
            Self::Pages(pages) => (page.bytes_in(pages), format!("{pages} pages")),
            Self::Bytes(bytes) => (bytes, Bytes(bytes).to_string()),
        };
        let size = RingSize::at_least(bytes, page)
            .filter(|_| (1..=MAX_RING_BYTES).contains(&bytes))
            .ok_or_else(|| {
                let fault = if bytes == 0 {
                    "holds nothing"
                } else {
                    "is too large"
                };
                Error::usage(format!(
                    "the {ring} ring size of {asked} {fault}: give between a page and {}",
                    Bytes(MAX_RING_BYTES)
                ))
            })?;
        if size.bytes() != bytes {
            notes.push(format!(
                "rounding the {ring} ring up from {asked} to {}: a ring is a power of two of pages",
                Bytes(size.bytes())
            ));
        }
        Ok(size)
    }
}

impl FromStr for RingSizes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (data, aux) = text.split_once(',').unwrap_or((text, ""));
        let malformed = || {
            not_a(
                text,
                "[DATA][,AUX]: write 4M,4M for both rings, or ,128K for the AUX ring alone",
            )
        };
        if aux.contains(',') {
            return Err(malformed());
        }
        match (Size::parse(data)?, Size::parse(aux)?) {
            (None, None) => Err(malformed()),
            (data, aux) => Ok(Self {
                data,
                aux,
                watermark: None,
            }),
        }
    }
}
