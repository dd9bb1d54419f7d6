//! The board binary on real arm64 kernels, with the lab's `cs_etm` and `arm_spe_N`.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../desk/mod.rs"]
mod desk;
mod end_to_end;
mod loss;
mod modes;
mod module;
mod reading;
mod sinks;

use aux_tests::lab::Machine;

const TWO_CPUS: Machine = Machine::ARM[0];
const COUNTED: Machine = Machine::ARM[1];

const TRBE: &str = "cs_etm//u";
const ETR: &str = "cs_etm/@tmc_etr0/u";
const SPE: &str = "arm_spe_0//u";
