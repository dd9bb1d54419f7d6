//! The program and the library on real x86-64 kernels, with their own `intel_pt` driver.

mod advice;
#[path = "../cases/mod.rs"]
mod cases;
mod command_line;
mod crashes;
#[path = "../desk/mod.rs"]
mod desk;
mod doctor;
mod end_to_end;
mod files;
mod gaps;
mod identity;
mod keeping_up;
mod library;
mod lossless;
mod models;
mod modes;
mod module;
mod plan;
mod processes;
mod reading;
mod schedules;
mod snapshots;

use aux_tests::lab::{Cpus, Kernel, Machine};

const COUNTED: Machine = Machine(Kernel::X86_6_12, Cpus::Counted);
const TWO_CPUS: Machine = Machine(Kernel::X86_6_12, Cpus::Two);
const NEW_COUNTED: Machine = Machine(Kernel::X86Newest, Cpus::Counted);
const NEW_TWO_CPUS: Machine = Machine(Kernel::X86Newest, Cpus::Two);
const OLD_COUNTED: Machine = Machine(Kernel::X86_6_1, Cpus::Counted);
const OLD_TWO_CPUS: Machine = Machine(Kernel::X86_6_1, Cpus::Two);
