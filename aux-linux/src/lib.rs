//! Hardware trace on Linux, through `perf_event_open` and its AUX ring.
//!
//! | To | Use |
//! |---|---|
//! | trace one thread and get the bytes | [`Tracer`] |
//! | get them from an event that you opened | [`Reader`] |
//! | get those of whole processes or CPUs | [`Capture`] |
//! | record a command to a file that perf decodes | [`Recorder`] |
//! | do that from your own event loop | [`Recording`] |
//! | know which ring sizes fit before mapping them | [`plan`] |
//! | know what this machine can trace | [`probe`] |
//!
//! With `default-features = false` this is the library alone, without clap. Triggers and
//! rotation then need the feature `flight`, events beside the trace `events`, and compression `compress`.

#![forbid(unsafe_code)]

mod capture;
pub mod plan;
pub mod probe;
mod record;
mod tracer;

#[cfg(feature = "flight")]
pub use aux_base::Switch;
use aux_base::cpus;
pub use aux_base::{
    Error, ErrorKind, EventOptions, Level, Notice, Reason, Result, Setting, Snapshot,
};
pub use aux_core;
use aux_events::pmu;
pub use capture::Target;
pub use record::{
    Capture, Command, Ending, Hardware, Origin, Progress, Recorder, Recording, Sink, Snapshots,
    Summary,
};
pub use tracer::{Decoding, Mapping, Reader, Trace, Tracer, TracerBuilder};
