//! What every part of aux-linux shares: its errors, and the notation that people type and read.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

pub mod cpus;
mod error;
pub mod event;
pub mod field;
pub mod filter;
mod memory;
mod notice;
mod options;
pub mod quantity;
mod snapshot;
mod switch;

pub use error::{Context, Error, ErrorKind, Result, checked};
pub use memory::lazy_memory;
pub use notice::{Notice, Setting, mention};
pub use options::{EventOptions, Level};
pub use quantity::{Bytes, Nanos, counted};
pub use snapshot::{Reason, Snapshot};
pub use switch::Switch;
