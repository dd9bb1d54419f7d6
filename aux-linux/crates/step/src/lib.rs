//! The software source `step//`: a true trace of a program, with no hardware.
//!
//! ```text
//! processor → a stepper for each thread → tape ─┬→ rings ───┬→ the copier that hardware trace uses
//!                                               ├→ history ─┘
//!                                               └→ remote → a `Tracer`
//! ```
//!
//! It plays one CPU that runs an instruction each microsecond. The processor gives the threads
//! turns, and a stepper follows its thread under ptrace, one leg at a time.
#![cfg(target_arch = "x86_64")]
#![allow(missing_docs, reason = "an internal crate")]

mod code;
mod event;
mod filter;
mod history;
mod instruction;
mod leg;
mod packets;
mod process;
mod processor;
mod ptrace;
mod remote;
mod rings;
mod session;
mod sigtrap;
mod stepper;
mod tape;
mod tether;
mod tracee;

pub use event::{attr, check_event, check_options, chunk_reference};
pub use filter::Filters;
pub use remote::{Attachment, Remote, Take};
pub use session::{Keep, Plan, Session};
