//! The board binary on real arm64 kernels, with their own CoreSight and SPE drivers.

mod advice;
#[path = "../cases/mod.rs"]
pub mod cases;
mod end_to_end;
mod flight;
mod gaps;
mod loss;
mod models;
mod modes;
mod module;
mod perfs_flags;
mod reading;
mod schedules;
mod sinks;
mod takes;

use aux_test_support::lab::{Cpus, Kernel, Machine};

const TWO_CPUS: Machine = Machine::ARM[0];
const COUNTED: Machine = Machine::ARM[1];
const NEW_TWO_CPUS: Machine = Machine(Kernel::ArmNewest, Cpus::Two);

const TRBE: &str = "cs_etm//u";
const ETR: &str = "cs_etm/@tmc_etr0/u";
const SPE: &str = "arm_spe_0//u";

/// A command for a per-CPU recording of `event`, and the functions that perf must find. It has a
/// child, but not for SPE: with no context packets, perf 6.1 may give one task's samples to another.
fn workload_for(event: &str) -> (&'static str, &'static [&'static str]) {
    match event.starts_with("arm_spe") {
        true => ("functions 4", &["alpha", "beta", "delta"]),
        false => (
            "parent 4",
            &["before_child", "alpha", "beta", "delta", "after_child"],
        ),
    }
}
