//! The perf.data format: what we write, and with the feature `read`, the readers.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

pub mod description;
pub mod encode;
pub mod header;
pub mod index;
pub mod label;
pub mod layout;
pub mod mark;
pub mod privacy;
pub mod procfs;
#[cfg(feature = "read")]
pub mod read;
pub mod sideband;
pub mod sink;
