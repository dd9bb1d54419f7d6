//! This machine: its sysfs, its kernel, and what it lets this process do.

mod gauge;
mod platform;
mod privilege;
mod refusal;
mod sysfs;

pub(crate) use gauge::Gauge;
pub(crate) use platform::{Platform, kernel_failure, no_trace_pmu, old_kernel};
pub(crate) use privilege::{Privilege, has_capability, under_seccomp};
pub(crate) use refusal::{open_failed, why_not_opened};
pub(crate) use sysfs::Sysfs;
