//! The arithmetic of Linux perf's AUX trace ring, without `std`, allocation or panics.
//!
//! | To | Use |
//! |---|---|
//! | read a ring that the kernel fills | `ControlPage`, then [`Consumer`] and [`record::Records`] |
//! | fill and read a ring of your own | [`Ring`], [`Producer`] and [`Consumer`] |
//! | read one in overwrite mode | [`snapshot`] |
//! | describe an event, or read a record's trailer | [`Attr`] |
//! | look at a copied control page | [`MmapPage`] and [`TimeConv`] |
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
//! The feature `model` adds models of the kernel's drivers; `defmt` adds `defmt::Format`.
#![no_std]
#![warn(missing_debug_implementations)]

#[cfg(test)]
extern crate std;

mod attr;
mod describe;
mod driver;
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
pub use ledger::{Gap, GapKind, Ledger};
#[cfg(all(target_has_atomic = "64", not(loom)))]
pub use page::ControlPage;
pub use page::{MmapPage, TimeConv};
pub use position::{Position, Width};
pub use record::AuxFlags;
pub use ring::{
    CacheHook, Consumer, Counter, Ended, Full, Grant, LayoutError, NativeCounter, Overrun,
    Producer, Ring, Segment, TooLong,
};
