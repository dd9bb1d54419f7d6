//! Random schedules on the TRBE, ETR, ETF and SPE drivers.

use aux_test_support::lab::{Cpus, Kernel, Machine};

use crate::cases::schedules::{Subject, survive};
use crate::{COUNTED, SPE, TWO_CPUS};

const MACHINES: [Machine; 3] = [TWO_CPUS, COUNTED, Machine(Kernel::ArmNewest, Cpus::Two)];

fn subject(parameters: &'static str, event: &'static str) -> Subject {
    Subject {
        parameters,
        event,
        rings: ["64K", "128K", "512K"],
        snapshots: true,
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn random_schedules_on_trbe_leave_no_gap_unreported() {
    let with_errata = Subject {
        snapshots: false,
        rings: ["256K", "256K", "1M"],
        ..subject("sink=trbe spe=0 errata=3", "cs_etm//u")
    };
    survive(
        &MACHINES,
        &[subject("sink=trbe spe=0", "cs_etm//u"), with_errata],
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn random_schedules_on_shared_sinks_leave_no_gap_unreported() {
    let etr = subject("sink=etr spe=0", "cs_etm//u");
    survive(
        &MACHINES,
        &[etr, etr, subject("sink=etf spe=0", "cs_etm//u")],
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn random_schedules_on_spe_leave_no_gap_unreported() {
    survive(&MACHINES, &[subject("sink=off", SPE)]);
}
