//! The records in the data ring, read in place and without allocation.
//!
//! ```
//! use aux_core::AuxFlags;
//! use aux_core::record::{Aux, Body, Header, Records, kind};
//! use zerocopy::IntoBytes;
//!
//! let header = Header { kind: kind::AUX, misc: 0, size: 32 };
//! let segment = Aux { offset: 0, size: 4096, flags: AuxFlags::TRUNCATED };
//! let bytes = [header.as_bytes(), segment.as_bytes()].concat();
//!
//! // As `Grant::slices` lends a record that straddles the wrap.
//! let mut records = Records::new([&bytes[..16], &bytes[16..]]);
//! assert_eq!(records.next().unwrap()?.body(), Body::Aux(segment));
//! assert!(records.next().is_none());
//! # Ok::<(), aux_core::record::Malformed>(())
//! ```

mod layout;

use core::fmt;

pub use layout::{
    Aux, AuxFlags, AuxOutputHwId, Comm, Header, ItraceStart, Lost, Mmap2, Task, kind,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Attr, SampleType};

const HEADER: usize = size_of::<Header>();

/// The whole records in a grant of the data ring. It ends at the first malformed one.
#[derive(Clone)]
pub struct Records<'a> {
    rest: Wrapped<'a>,
}

/// One record, which may straddle the ring's wrap.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    header: Header,
    bytes: Wrapped<'a>,
}

/// The fixed part of a record, by its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Body {
    /// A segment of trace.
    Aux(Aux),
    /// Tracing began.
    ItraceStart(ItraceStart),
    /// A CoreSight trace id.
    AuxOutputHwId(AuxOutputHwId),
    /// Records were dropped.
    Lost(Lost),
    /// A task was named.
    Comm(Comm),
    /// A task began.
    Fork(Task),
    /// A task ended.
    Exit(Task),
    /// Code was mapped.
    Mmap2(Mmap2),
    /// Another kind, or a record too short for its kind. A later release may give a kind
    /// a variant of its own, so match on [`Record::header`] to find one for certain.
    Other,
}

/// A record whose size is less than its header or more than the bytes that are left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Malformed {
    /// The size in the header; 0 if even that is cut short.
    pub size: u16,
    /// The bytes left, from the start of the record.
    pub remaining: usize,
}

impl<'a> Records<'a> {
    /// The records in `slices`, where the second continues the first.
    #[inline]
    pub fn new(slices: [&'a [u8]; 2]) -> Self {
        let rest = Wrapped(slices);
        Self { rest }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let remaining = self.rest.len();
        if remaining == 0 {
            return None;
        }
        let header: Header = self.rest.read().unwrap_or_default();
        let size = header.size;
        match self.rest.split(size.into()) {
            Some((bytes, rest)) if usize::from(size) >= HEADER => {
                self.rest = rest;
                Some(Ok(Record { header, bytes }))
            }
            _ => {
                self.rest = Wrapped([&[], &[]]);
                Some(Err(Malformed { size, remaining }))
            }
        }
    }
}

impl<'a> Record<'a> {
    /// The record's header.
    #[inline]
    pub fn header(&self) -> Header {
        self.header
    }

    /// All its bytes, header included. The second slice follows the wrap.
    #[inline]
    pub fn slices(&self) -> [&'a [u8]; 2] {
        self.bytes.0
    }

    /// The value at `offset` bytes from the start of the header, if the record holds it.
    #[inline]
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> Option<T> {
        self.bytes.split(offset)?.1.read()
    }

    /// Where the trailer's word `field` starts, if an event with `attr` wrote the record.
    #[inline]
    pub fn trailer_offset(&self, attr: &Attr, field: SampleType) -> Option<usize> {
        let offset = self.bytes.len().checked_sub(attr.trailer_back(field)?)?;
        (offset >= HEADER).then_some(offset)
    }

    /// The start of the trailer's word `field`: a `u64`, or for `TID` and `CPU` one or two `u32`.
    #[inline]
    pub fn trailer<T: FromBytes + IntoBytes>(&self, attr: &Attr, field: SampleType) -> Option<T> {
        self.read(self.trailer_offset(attr, field)?)
    }

    /// The fixed part that follows the header.
    #[inline]
    pub fn body(&self) -> Body {
        let body = match self.header.kind {
            kind::AUX => self.read(HEADER).map(Body::Aux),
            kind::ITRACE_START => self.read(HEADER).map(Body::ItraceStart),
            kind::AUX_OUTPUT_HW_ID => self.read(HEADER).map(Body::AuxOutputHwId),
            kind::LOST => self.read(HEADER).map(Body::Lost),
            kind::COMM => self.read(HEADER).map(Body::Comm),
            kind::FORK => self.read(HEADER).map(Body::Fork),
            kind::EXIT => self.read(HEADER).map(Body::Exit),
            kind::MMAP2 => self.read(HEADER).map(Body::Mmap2),
            _ => None,
        };
        body.unwrap_or(Body::Other)
    }

    /// All its bytes in one piece: in place, or copied to `scratch` if they straddle
    /// the wrap. `None` if `scratch` is needed and too small; 65,535 bytes always do.
    #[inline]
    pub fn contiguous<'s>(&self, scratch: &'s mut [u8]) -> Option<&'s [u8]>
    where
        'a: 's,
    {
        if let [whole, []] = self.bytes.0 {
            return Some(whole);
        }
        let copy = scratch.get_mut(..self.bytes.len())?;
        self.bytes.fill(copy);
        Some(copy)
    }
}

/// Bytes in two pieces.
#[derive(Clone, Copy)]
struct Wrapped<'a>([&'a [u8]; 2]);

impl Wrapped<'_> {
    #[inline]
    fn len(self) -> usize {
        self.0[0].len().saturating_add(self.0[1].len())
    }

    #[inline]
    fn split(self, at: usize) -> Option<(Self, Self)> {
        let [first, second] = self.0;
        if let Some((before, after)) = first.split_at_checked(at) {
            return Some((Self([before, &[]]), Self([after, second])));
        }
        let (before, after) = second.split_at_checked(at.wrapping_sub(first.len()))?;
        let before = match first {
            [] => [before, &[]],
            _ => [first, before],
        };
        Some((Self(before), Self([after, &[]])))
    }

    #[inline]
    fn read<T: FromBytes + IntoBytes>(self) -> Option<T> {
        if let Ok((value, _)) = T::read_from_prefix(self.0[0]) {
            return Some(value);
        }
        let mut value = T::new_zeroed();
        self.fill(value.as_mut_bytes());
        (self.len() >= size_of::<T>()).then_some(value)
    }

    #[cold]
    fn fill(self, copy: &mut [u8]) {
        for (to, from) in copy.iter_mut().zip(self.0[0].iter().chain(self.0[1])) {
            *to = *from;
        }
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, remaining } = self;
        write!(f, "a record claims {size} bytes where {remaining} are left")
    }
}

impl core::error::Error for Malformed {}
