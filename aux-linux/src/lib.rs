//! Hardware trace on Linux, through `perf_event_open` and its AUX ring.

mod attr;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "desk")]
mod desk;
mod error;
mod perfdata;
pub mod plan;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as cli_main;
pub use error::{Error, ErrorKind, Result};
