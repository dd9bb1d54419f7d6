//! Hardware trace on Linux, through `perf_event_open` and its AUX ring.
//!
//! | To | Use |
//! |---|---|
//! | trace your own thread and get the bytes | [`Tracer`] |
//! | record a command to a file that perf decodes | [`Recorder`] |
//! | know which ring sizes fit before mapping them | [`plan`] |
//!
//! With `default-features = false` this is the library alone, without clap.
#![cfg_attr(
    not(feature = "cli"),
    allow(
        dead_code,
        reason = "the program uses more of the recorder than the library offers"
    )
)]

#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "desk")]
mod desk;
mod diagnosis;
mod endings;
mod filter;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod output;
mod perfdata;
mod pipeline;
pub mod plan;
mod pmu;
mod privilege;
mod procfs;
mod record;
#[cfg(all(feature = "step", target_arch = "x86_64"))]
mod step;
mod sys;
mod tracer;

use aux_base::cpus;
pub use aux_base::{Error, ErrorKind, Notice, Result, Setting};
pub use aux_core;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as cli_main;
#[cfg(feature = "unstable-harness")]
#[doc(hidden)]
pub use pipeline::harness;
pub use record::{Recorder, Summary};
pub use tracer::{Trace, Tracer};
