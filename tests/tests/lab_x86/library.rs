//! The library's examples.

use aux_test_support::host;
use aux_test_support::lab::{Guest, User};

use crate::{COUNTED, NEW_TWO_CPUS};
use aux_test_support::folder::Folder;

fn install(guest: &mut Guest, example: &str) {
    guest.install(&host::cargo_build(&["--workspace", "--example", example]));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_thread_traces_itself() {
    for (machine, user) in [(COUNTED, User::Unprivileged), (NEW_TWO_CPUS, User::Root)] {
        let mut guest = machine.guest("");
        install(&mut guest, "trace_self");
        let said = guest.run(user, "trace_self").ok().stdout;
        assert!(said.ends_with("whole: true\n"), "{said}");
        let trace = guest.get("trace.bin");
        assert_eq!(trace.len() as u64, guest.counters().written);
        assert!(trace.starts_with([[0x02, 0x82]; 8].as_flattened()));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_cycle_costs_two_ioctls_and_no_other_system_call() {
    let mut guest = COUNTED.guest("rate=200000000");
    install(&mut guest, "fuzz_loop");
    let mut calls = |runs: u32| {
        let tracepoints = "-e raw_syscalls:sys_enter -e syscalls:sys_enter_ioctl";
        let output = guest.root(&format!(
            "mount -t tracefs none /sys/kernel/tracing; perf stat -x, {tracepoints} fuzz_loop {runs}"
        ));
        assert!(output.stdout.ends_with(" 0 incomplete\n"), "{output:?}");
        let counts = output
            .stderr
            .lines()
            .filter_map(|line| line.split(',').next()?.parse().ok());
        counts.collect::<Vec<u64>>()
    };
    let (few, many) = (calls(10), calls(510));
    assert_eq!([many[0] - few[0], many[1] - few[1]], [1000, 1000]);
    assert!(guest.counters().written > 4 * (256 << 10), "too few laps");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_tracer_tells_of_a_loss_and_recovers() {
    let mut guest = COUNTED.guest("rate=20000000 burst_at=20000");
    install(&mut guest, "fuzz_loop");
    let said = guest.user("fuzz_loop 300").ok().stdout;
    assert!(said.ends_with(" 1 incomplete\n"), "{said}");
    assert!(guest.counters().written > 40_000);
}

/// Whether each take was whole, and how many packets libipt finds in it.
fn takes(steps: &str) -> Vec<(bool, usize)> {
    let mut guest = COUNTED.guest("rate=10000000");
    guest.install(env!("CARGO_BIN_EXE_takes").as_ref());
    let said = guest.user(&format!("takes {steps}")).ok().stdout;
    let take = |(line, number): (&str, u32)| {
        let folder = Folder::with(
            aux_test_support::host::binary(),
            &guest.get(&format!("take-{number}")),
        );
        (line == "true", folder.libipt_packets("in"))
    };
    said.lines().zip(0..).map(take).collect()
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn every_take_decodes_by_itself_in_libipt() {
    // Enough to cross several of the hardware's own sync packets, and the ring's end.
    let takes = takes(&"on work off take ".repeat(24));
    let is_good = |&(whole, packets): &(bool, usize)| whole && packets > 50;
    assert!(takes.len() == 24 && takes.iter().all(is_good), "{takes:?}");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn no_take_is_whole_while_tracing_is_off_after_a_loss() {
    let takes = takes("on flood take work take work take on work off take");
    let whole: Vec<bool> = takes.iter().map(|take| take.0).collect();
    assert_eq!(whole, [false, false, false, true]);
    assert!(takes[3].1 > 50, "{takes:?}");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn no_take_is_whole_once_the_thread_has_exited() {
    assert_eq!(takes("orphan on work take take"), [(false, 0); 2]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recorder_leaves_its_host_as_it_found_it() {
    let mut guest = COUNTED.guest("");
    guest.install(env!("CARGO_BIN_EXE_embedder").as_ref());
    for user in User::ALL {
        let said = guest
            .run(user, "ulimit -Sn 40; ignoring 17 embedder record")
            .ok()
            .stdout;
        let (before, after) = said.trim().split_once('\n').unwrap();
        assert_eq!(before, after);
        guest.root("rm perf.data").ok();
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_forked_child_gets_errors_from_a_tracer_and_keeps_its_memory() {
    let mut guest = COUNTED.guest("");
    guest.install(env!("CARGO_BIN_EXE_embedder").as_ref());
    guest.user("embedder fork").ok();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recording_polled_from_the_callers_own_loop_keeps_everything() {
    let mut guest = COUNTED.guest("rate=20000000");
    guest.install(env!("CARGO_BIN_EXE_embedder").as_ref());
    let said = guest.user("embedder poll").ok().stdout;
    let numbers = said
        .split_whitespace()
        .map(|number| number.parse::<u64>().unwrap());
    let [wakeups, bytes, losses] = Vec::from_iter(numbers).try_into().unwrap();
    assert!(
        bytes > 8 * (64 << 10) && wakeups >= bytes / (64 << 10),
        "{said}"
    );
    assert_eq!((losses, guest.counters().untraced()), (0, 0));
    guest.recording("perf.data").serials().assert_intact();
}
