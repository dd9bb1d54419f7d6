//! The arithmetic of Linux perf's AUX trace ring, without `std`, allocation or panics.
//!
//! | To | Use |
//! |---|---|
//! | read a ring that the kernel fills | `ControlPage`, then [`Consumer`] and [`Journal`] |
//! | fill and read a ring of your own | [`StaticRing`] or [`Ring`], then [`Producer`] and [`Consumer`] |
//! | read one that DMA fills, with no tail | [`dma`] |
//! | read one in overwrite mode | [`snapshot`] |
//! | describe an event, or read its records | [`Attr`] and [`record`] |
//! | read a copied control page and ring | [`Dump`], [`MmapPage`] and [`TimeConv`] |
//! | choose sizes before mapping | [`sizing`] |
//! | know when trace was lost, and when to restart | [`monitor`] |
//! | keep account of lost trace | [`Ledger`] |
//!
//! Reading is a borrow, and the producer gets the space back only on release:
//!
//! ```
//! use std::io::Write;
//!
//! fn drain(ring: &mut aux_core::Consumer, file: &mut impl Write) -> Result<(), Box<dyn std::error::Error>> {
//!     let grant = ring.grant()?;
//!     for slice in grant.slices() {
//!         file.write_all(slice)?;
//!     }
//!     grant.release();
//!     Ok(())
//! }
//! # let (mut buffer, mut file) = ([0; 8], Vec::new());
//! # let mut ring = aux_core::Ring::new(&mut buffer)?.starting_at(aux_core::Position(5));
//! # let (mut producer, mut consumer) = ring.split();
//! # let mut segment = producer.begin()?;
//! # let len = segment.write(0, b"all full");
//! # segment.end(len, aux_core::AuxFlags::NONE)?;
//! # drain(&mut consumer, &mut file)?;
//! # assert_eq!(file, b"all full");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The feature `model` adds models of the kernel's drivers, and a fake event on which to test a reader;
//! `defmt` adds `defmt::Format`.
#![no_std]
#![warn(missing_debug_implementations)]

#[cfg(test)]
extern crate std;

mod attr;
mod describe;
pub mod dma;
mod driver;
mod journal;
mod ledger;
#[cfg(feature = "model")]
pub mod model;
pub mod monitor;
mod page;
mod position;
pub mod record;
mod ring;
pub mod sizing;
pub mod snapshot;

pub use attr::{Attr, AttrFlags, SampleType};
pub use driver::Driver;
pub use journal::Journal;
pub use ledger::{Gap, GapKind, Ledger};
#[cfg(all(target_has_atomic = "64", not(loom)))]
pub use page::ControlPage;
pub use page::{Dump, DumpError, MmapPage, TimeConv};
pub use position::{Position, Width};
pub use record::AuxFlags;
#[cfg(not(loom))]
pub use ring::StaticRing;
pub use ring::{
    CacheHook, Consumer, Counter, Ended, Full, Grant, LayoutError, NativeCounter, Overrun,
    Producer, Ring, Segment, TooLong,
};
