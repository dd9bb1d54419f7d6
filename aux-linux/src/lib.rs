//! Hardware trace on Linux, through `perf_event_open` and its AUX ring.
//!
//! | To | Use |
//! |---|---|
//! | trace your own thread and get the bytes | [`Tracer`] |
//! | record a command to a file that perf decodes | [`Recorder`] |
//! | do that from your own event loop | [`Recording`] |
//! | know which ring sizes fit before mapping them | [`plan`] |
//! | know what this machine can trace | [`probe`] |
//!
//! With `default-features = false` this is the library alone, without clap.

mod capture;
mod host;
pub mod plan;
mod pmu;
pub mod probe;
mod record;
mod sys;

use aux_base::cpus;
pub use aux_base::{Error, ErrorKind, Notice, Result, Setting};
pub use aux_core;
pub use capture::{Target, Trace, Tracer};
pub use record::{Command, Ending, Hardware, Progress, Recorder, Recording, Snapshots, Summary};
