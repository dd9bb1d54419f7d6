//! Random schedules on the PT driver, and proof that their oracle can fail.

use aux_test_support::lab::{Counters, Cpus, Evidence, Kernel, Machine, User};

use crate::cases::Recorded;
use crate::cases::schedules::{Subject, survive};
use crate::{COUNTED, OLD_TWO_CPUS, TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn random_schedules_on_pt_leave_no_gap_unreported() {
    let subject = |parameters| Subject {
        parameters,
        event: "intel_pt//u",
        rings: ["16K", "64K", "512K"],
        snapshots: true,
    };
    let newest = [Cpus::Counted, Cpus::Two].map(|cpus| Machine(Kernel::X86Newest, cpus));
    let machines = [COUNTED, TWO_CPUS, OLD_TWO_CPUS, newest[0], newest[1]];
    survive(&machines, &["", "broadwell=1"].map(subject));
}

/// A recorder that is stopped twice for longer than its ring lasts, under `wrapper`.
fn judge_late_recorder(wrapper: &str, judge: impl FnOnce(Evidence)) {
    let mut guest = COUNTED.guest("rate=20000000");
    let late = "kill -STOP $PPID; spin 5; kill -CONT $PPID; usleep 5000";
    let script = format!("{wrapper} RECORD -m,32K -- sh -c '{late}; spin 1; {late}; epilogue 5'");
    let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &script, 0);
    judge(Evidence {
        calm: Some(&Counters::parse(&guest.root("cat calm").stdout)),
        ..recorded.evidence()
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_oracle_catches_a_dropped_restart() {
    judge_late_recorder("deaf", |evidence| {
        assert_eq!(
            evidence.judge(),
            Err("tracing did not come back on CPU 0".into())
        );
    });
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_oracle_catches_a_dropped_gap() {
    judge_late_recorder("", |evidence| {
        assert_eq!(evidence.judge(), Ok(()));
        let gaps = evidence.agreed_gaps().unwrap();
        assert!(gaps.len() >= 2, "{gaps:?}");
        for dropped in gaps.iter().filter(|gap| gap.kind == "truncated") {
            let others: Vec<_> = gaps.iter().filter(|gap| *gap != dropped).cloned().collect();
            let why = evidence.judge_gaps(&others).unwrap_err();
            assert!(why.contains("ticks untraced, with no gap"), "{why}");
        }

        let mut report = evidence.report.clone();
        report["losses"] = (gaps.len() - 1).into();
        assert!(
            Evidence {
                report: &report,
                ..evidence
            }
            .judge()
            .unwrap_err()
            .starts_with("losses")
        );
    });
}
