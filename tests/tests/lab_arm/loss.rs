//! Loss and its prevention on TRBE and ETR, on real arm64 kernels.

use aux_test_support::lab::{Cpus, Kernel, Machine, User};

use crate::cases::Recorded;
use crate::cases::loss::{self, FAMILY, beside_neighbours, flood};
use crate::{COUNTED, NEW_TWO_CPUS, TWO_CPUS};

/// Eight pages.
fn small_ring(machine: Machine) -> &'static str {
    match machine.0 {
        Kernel::Arm16K => "128K",
        _ => "32K",
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn trbe_beside_busy_neighbours_accounts_for_every_gap() {
    for machine in Machine::ARM {
        let mut guest = machine.guest("");
        guest.load(flood(&guest));
        let recorded = Recorded::by(&mut guest, User::Root, &beside_neighbours("-m,8", FAMILY));
        recorded.assert_accounted();
        assert!(recorded.count("collision") > 0);
        if machine.1 == Cpus::Counted {
            recorded.assert_lossless();
        }
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_late_reader_of_trbe_reports_its_loss() {
    for machine in [TWO_CPUS, COUNTED, NEW_TWO_CPUS] {
        loss::a_late_reader_reports_its_loss(&mut machine.guest(""), small_ring(machine));
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn staging_rides_out_slow_storage() {
    loss::staging_rides_out_slow_storage(&mut Machine::ARM[1].guest(""));
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn the_kernel_holds_threads_and_children_for_trbe() {
    for machine in Machine::ARM {
        loss::lossless_mode_loses_nothing(&mut machine.guest(""), small_ring(machine));
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn the_command_is_held_across_each_flush_of_an_etr() {
    for machine in Machine::ARM {
        let mut guest = machine.guest("sink=etr rate=1000000");
        let script =
            "RECORD --lossless --flush-interval 10ms -m,1M -- sh -c 'threads 3 30; parent 10'";
        let recorded = Recorded::by(&mut guest, User::Unprivileged, script);
        recorded.assert_lossless();
        assert!(recorded.number("held_ns") > 0);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn perf_decodes_a_killed_spe_recording() {
    let mut guest = Machine::ARM[1].guest("");
    let command = "sh -c 'functions 3; usleep 250000; kill -KILL $PPID'";
    guest
        .user(&format!("aux-linux record -e arm_spe_0//u -- {command}"))
        .exits(137);
    // The newest perf misses the features, which only a finished or repaired file has.
    guest
        .recording("perf.data")
        .assert_shows_despite_gaps(&["alpha", "delta"]);
}
