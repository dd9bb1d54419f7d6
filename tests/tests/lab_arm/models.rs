//! `aux-core`'s models of TRBE, SPE and the ETR against the kernel's drivers.

use aux_core::model::Hardware;
use aux_test_support::lab::{Cpus, Kernel, Machine};

use crate::COUNTED;
use crate::cases::models::assert_driver_is_as_modelled;

fn on_each_kernel(module: &str, hardware: Hardware) {
    for machine in [COUNTED, Machine(Kernel::ArmNewest, Cpus::Counted)] {
        assert_driver_is_as_modelled(&mut machine.bare_guest(), module, hardware, 0);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn trbe_writes_the_records_that_its_model_does() {
    on_each_kernel("sink=trbe", Hardware::TrbeFill);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn spe_writes_the_records_that_its_model_does() {
    on_each_kernel("sink=off", Hardware::Spe);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn an_etr_writes_the_records_that_its_model_does() {
    on_each_kernel("sink=etr", Hardware::Etr);
}
