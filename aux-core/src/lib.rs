//! The arithmetic of Linux perf's AUX trace ring, without `std` or allocation.
#![no_std]

#[cfg(test)]
extern crate std;

mod driver;
#[cfg(feature = "model")]
pub mod model;
pub mod sizing;

pub use driver::Driver;
