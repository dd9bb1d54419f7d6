//! The arithmetic of Linux perf's AUX trace ring, without `std`, allocation or panics.
//!
//! | To | Use |
//! |---|---|
//! | read a ring that the kernel fills | `ControlPage`, then [`Consumer`] and [`record::Records`] |
//! | fill and read a ring of your own | [`Ring`], [`Producer`] and [`Consumer`] |
//! | read one in overwrite mode | [`snapshot`] |
//! | look at a copied control page | [`MmapPage`] and [`TimeConv`] |
//! | choose sizes before mapping | [`sizing`] |
//! | keep account of lost trace | [`Ledger`] |
//!
//! The feature `model` adds models of the kernel's drivers; `defmt` adds `defmt::Format`.
#![no_std]

#[cfg(test)]
extern crate std;

mod driver;
mod ledger;
#[cfg(feature = "model")]
pub mod model;
mod page;
mod position;
pub mod record;
mod ring;
pub mod sizing;
pub mod snapshot;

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
