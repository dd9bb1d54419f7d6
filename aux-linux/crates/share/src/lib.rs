//! The recorder's share of the CPU. A thread among a program's N busy ones gets 1/N of what they
//! do, however much trace they make. With privilege we outrank them, and without it we leave their
//! scheduling group.
#![allow(missing_docs, reason = "an internal crate")]

mod autogroup;
mod cgroup;
mod class;
mod crowd;
mod deputy;
mod favour;
mod priority;
#[cfg(feature = "systemd")]
mod scope;
mod session;
mod thread;

pub use crowd::Queueing;
pub use deputy::Deputy;
pub use favour::Favour;
pub use priority::Priority;
pub use session::in_own_session;
pub use thread::Helper;

/// The names of the threads that may have twins, and so of those processes.
pub const DRAIN: &str = "aux-drain";
pub const WRITER: &str = "aux-writer";
