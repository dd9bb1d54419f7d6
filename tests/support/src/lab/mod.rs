//! A real kernel under QEMU, whose own trace drivers run over emulated hardware.
//!
//! ```no_run
//! use aux_test_support::lab::{Cpus, Kernel, Machine};
//!
//! let mut guest = Machine(Kernel::X86_6_12, Cpus::Two).guest("rate=5000000");
//! guest.user("aux-linux record -- functions 20").ok();
//! let recording = guest.recording("perf.data");
//! recording.assert_shows(&["alpha", "beta", "delta"]);
//! recording.serials().assert_intact();
//! ```
//!
//! `docs/testing.md` lists the guests' programs and the module's parameters.

mod blocks;
mod decode;
mod guest;
mod machine;
mod oracle;
mod qemu;
mod recording;
mod serials;

pub use blocks::Block;
pub use decode::{Perf, Sample};
pub use guest::{Counters, CpuCounters, Guest, Output, User};
pub use machine::{Cpus, Kernel, Machine, board_binary};
pub use oracle::{Evidence, Gap};
pub use recording::{Attr, AuxRecord, Chunk, Recording};
pub use serials::Serials;
