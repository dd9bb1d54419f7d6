//! Hardware trace on Linux, through `perf_event_open` and its AUX ring.

#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "desk")]
mod desk;
mod error;
pub mod plan;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as cli_main;
pub use error::{Error, ErrorKind, Result};
