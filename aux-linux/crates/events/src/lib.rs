//! From events as people type them to the attrs that open them: the trace event, those that bring
//! perf its sideband, and with the feature `beside`, those that sample beside the trace.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

#[cfg(feature = "beside")]
mod beside;
mod clock;
mod list;
pub mod pmu;
#[cfg(feature = "beside")]
mod programs;
mod sideband;
mod template;

pub use list::{List, Manner};
#[cfg(feature = "beside")]
pub use programs::KeptPrograms;
pub use template::{Template, groups};
