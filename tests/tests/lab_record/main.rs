//! `aux-linux record` and the library on real x86-64 kernels, with the lab's `intel_pt`.

mod command_line;
mod crashes;
mod end_to_end;
mod keeping_up;
mod library;
#[path = "../loss/mod.rs"]
mod loss;
mod lossless;
mod soak;

use aux_tests::lab::{Cpus, Kernel, Machine};

const COUNTED: Machine = Machine(Kernel::X86_6_12, Cpus::Counted);
const TWO_CPUS: Machine = Machine(Kernel::X86_6_12, Cpus::Two);
const OLD_COUNTED: Machine = Machine(Kernel::X86_6_1, Cpus::Counted);
const OLD_TWO_CPUS: Machine = Machine(Kernel::X86_6_1, Cpus::Two);

/// A shell loop that waits for `condition`.
fn until(condition: &str) -> String {
    format!("until {condition}; do usleep 5000; done")
}
