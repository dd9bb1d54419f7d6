//! The software source `step//`: a true trace of a command's first thread, with no hardware.
//!
//! ```text
//! tracee → stepper → packets → rings → the copier that hardware trace uses
//! ```
//!
//! The stepper follows the thread under ptrace, one leg at a time, and reads its
//! instructions through `code`.
#![cfg(target_arch = "x86_64")]
#![allow(missing_docs, reason = "an internal crate")]

mod code;
mod event;
mod instruction;
mod leg;
mod packets;
mod ptrace;
mod rings;
mod session;
mod sigtrap;
mod stepper;
mod tracee;

pub use session::Session;
