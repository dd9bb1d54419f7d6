//! A `Tracer` on each of Arm's drivers.

use aux_test_support::lab::{Cpus, Kernel, Machine};

use crate::cases::takes::{Take, run};
use crate::{COUNTED, ETR, SPE, TRBE};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn takes_cross_the_rings_end_whole_and_snapshots_are_the_newest_trace() {
    for machine in [COUNTED, Machine(Kernel::ArmNewest, Cpus::Counted)] {
        for (event, fact) in [
            (TRBE, "framed: false, registers: {0: {\"TRCAUTHSTATUS\""),
            (ETR, "framed: true"),
            (SPE, "Spe { midr: {0: "),
        ] {
            let mut guest = machine.guest("rate=10000000");
            let cycles = "on work off take ".repeat(40);
            let (takes, facts) = run(&mut guest, &format!("event={event} child {cycles} facts"));
            let is_good = |take: &Take| take.is_whole && take.bytes().iter().any(|&byte| byte != 0);
            assert!(takes.iter().all(is_good), "{event}: {takes:?}");
            let taken: usize = takes.iter().map(|take| take.len).sum();
            assert!(taken as u64 >= guest.counters().written && taken > 128 << 10);
            assert!(facts.contains(fact), "{facts}");

            let steps =
                format!("event={event} circle child on flood last=4096 last=4096 work last=4096");
            let (last, _) = run(&mut guest, &steps);
            assert!(
                last.iter().all(|take| is_good(take) && take.len == 4096),
                "{event}: {last:?}"
            );
            assert!(last[0].bytes() == last[1].bytes() && last[1].bytes() != last[2].bytes());
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab-arm"]
fn a_capture_flushes_a_shared_sink_into_its_own() {
    crate::cases::takes::a_capture_feeds_its_sink(COUNTED, ETR);
}
