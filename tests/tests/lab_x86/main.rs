//! The program and the library on real x86-64 kernels, with their own `intel_pt` driver.

mod advice;
mod beside;
#[path = "../cases/mod.rs"]
pub mod cases;
mod command_line;
mod crashes;
mod doctor;
mod end_to_end;
mod files;
mod flight;
mod gaps;
mod identity;
mod keeping_up;
mod kernel;
mod library;
mod lossless;
mod models;
mod modes;
mod module;
mod perfs_flags;
mod plan;
mod processes;
mod reading;
mod schedules;
mod scope_rules;
mod snapshots;
mod systemd;
mod takes;
mod threads;

use aux_test_support::lab::{Cpus, Kernel, Machine};

/// `usual`, or `full` in the step `lab-full`.
fn extent<T>(usual: T, full: T) -> T {
    std::env::var_os("AUX_LAB_FULL").map_or(usual, |_| full)
}

const COUNTED: Machine = Machine(Kernel::X86_6_12, Cpus::Counted);
const TWO_CPUS: Machine = Machine(Kernel::X86_6_12, Cpus::Two);
const NEW_COUNTED: Machine = Machine(Kernel::X86Newest, Cpus::Counted);
const NEW_TWO_CPUS: Machine = Machine(Kernel::X86Newest, Cpus::Two);
const OLD_COUNTED: Machine = Machine(Kernel::X86_6_1, Cpus::Counted);
const OLD_TWO_CPUS: Machine = Machine(Kernel::X86_6_1, Cpus::Two);
