//! This machine: its sysfs, its kernel, its binaries, and what it lets this process do.
#![allow(missing_docs, reason = "an internal crate")]

mod binary;
mod gauge;
mod image;
mod platform;
mod privilege;
mod refusal;
pub mod symbols;
mod sysfs;
mod topology;

pub use binary::{Binary, filter_span, resolve_filter};
pub use gauge::Gauge;
pub use image::KernelImage;
pub use platform::{Platform, kernel_failure, kernel_is_before, no_trace_pmu, old_kernel};
pub use privilege::{Privilege, has_capability, under_seccomp};
pub use refusal::{open_failed, why_not_opened};
pub use sysfs::Sysfs;
pub use topology::{describe_machine, pmu_numbers};
