//! System calls and mappings: the only `unsafe` in this crate.
#![allow(unsafe_code)]

mod confine;
pub(crate) mod cpu;
pub(crate) mod event;
pub(crate) mod guardian;
pub(crate) mod mapping;
pub(crate) mod process;
#[cfg(all(feature = "step", target_arch = "x86_64"))]
pub(crate) mod ptrace;
pub(crate) mod sched;
pub(crate) mod signal;
pub(crate) mod unforked;

use aux_base::checked;
