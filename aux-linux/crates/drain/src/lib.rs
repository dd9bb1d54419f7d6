//! Empties rings into a [`Sink`](aux_perfdata::sink::Sink), keeps their hardware running, and
//! accounts for every gap.
//!
//! A *pair* is the data ring and the AUX ring of one CPU or one thread. This crate opens no event
//! and reads no clock: a [`Source`] stands for the kernel, and the caller gives the time. So its
//! tests run it against the drivers' models.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

mod audits;
mod copier;
mod cross_check;
mod drain;
mod flush;
mod hold;
mod hotplug;
mod pair;
mod reader;
mod relay;
mod samples;
mod settle;
mod snapshots;
mod source;
#[cfg(test)]
mod tests;

pub use copier::{Copier, LISTED_GAPS};
pub use cross_check::WantedClues;
pub use drain::{Drain, no_start_works};
pub use flush::{FlushSchedule, SinkLevel};
pub use hold::{Hold, Order, WATCHDOG};
pub use reader::PairReader;
pub use relay::{Delivery, Recipient, Relay};
pub use samples::SampleCounts;
pub use snapshots::Snapshotter;
pub use source::{Ends, Events, Fingerprint, Reopened, Source, Unread};

/// How often every ring is emptied, woken or not, and the output made readable.
pub const CHECKPOINT_INTERVAL: std::time::Duration = std::time::Duration::from_millis(200);
