//! The library's examples.

use aux_test_support::host;
use aux_test_support::lab::{Guest, User};

use crate::{COUNTED, NEW_COUNTED, NEW_TWO_CPUS};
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

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recorder_leaves_its_host_as_it_found_it() {
    let mut guest = COUNTED.guest("");
    guest.install_program("embedder");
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
    guest.install_program("embedder");
    guest.user("embedder fork").ok();
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_recording_polled_from_the_callers_own_loop_keeps_everything() {
    let mut guest = COUNTED.guest("rate=20000000");
    guest.install_program("embedder");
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

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_fork_servers_takes_decode_in_ptcov_and_it_recovers_from_a_loss() {
    for (machine, hardware, lost) in [
        (COUNTED, "", 0..=0),
        (NEW_COUNTED, "burst_at=100000", 1..=2),
    ] {
        let mut guest = machine.guest(&format!("rate=20000000 {hardware}"));
        install(&mut guest, "fork_server");
        let said = guest.user("fork_server 40").ok().stdout;
        let numbers = said.split(' ').filter_map(|word| word.parse::<u64>().ok());
        let [runs, decoded, _edges, incomplete] = Vec::from_iter(numbers).try_into().unwrap();
        // A second if the server started on the full ring.
        assert!(runs == 40 && lost.contains(&incomplete), "{said}");
        assert!(decoded > 200_000, "{said}");
        assert_eq!(
            decoded == guest.counters().written,
            incomplete == 0,
            "{said}"
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_panic_hook_saves_its_threads_last_trace() {
    let mut guest = COUNTED.guest("rate=20000000");
    install(&mut guest, "panic_hook");
    let said = guest.user("panic_hook").exits(1).says(&["the sum is"]);
    assert_eq!(said.stdout, "saved the last 16384 bytes, whole: true\n");
    assert!(guest.counters().written > 2 * (128 << 10), "too few laps");
    let folder = Folder::with(host::binary(), &guest.get("panic.trace"));
    assert!(folder.libipt_packets("in") > 7 * (16384 / 69));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn an_async_reader_gets_every_byte_of_a_running_process() {
    // Its ring of 4 MiB fills in 105 ms, which is before any timer, so it needs the wakeups.
    let mut guest = NEW_COUNTED.guest("rate=40000000");
    install(&mut guest, "async_reader");
    let script = "sh -c 'usleep 200000; exec spin 400' & async_reader $!";
    let said = guest.user(script).ok().stdout;
    let counters = guest.counters();
    assert!(counters.written > 12 << 20 && counters.untraced() == 0);
    assert_eq!(
        said,
        format!("Cpu(0): {} bytes\n0 losses\n", counters.written)
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn c_reads_a_real_ring_and_takes_a_snapshot() {
    let built = host::stdout(&mut std::process::Command::new(
        host::root().join("tests/c/build"),
    ));
    let run = |hardware: &str, mode: &str| {
        let mut guest = COUNTED.guest(&format!("rate=20000000 {hardware}"));
        guest.install(built.trim().as_ref());
        let said = guest.user(&format!("trace_self {mode} >trace")).ok().stderr;
        (said, guest.get("trace"), guest.counters().written as usize)
    };
    let packets = |trace: &[u8]| Folder::with(host::binary(), trace).libipt_packets("in");

    let (said, trace, written) = run("", "");
    assert_eq!((&said[..], trace.len()), ("0 incomplete\n", written));
    assert!(written > 2 * (64 << 10), "too few laps: {written}");
    // A block has six packets in 69 bytes, and each start adds a few bytes more.
    assert!(packets(&trace) > 6 * written / 72);

    let (said, trace, _) = run("", "last");
    assert_eq!((&said[..], trace.len()), ("0 incomplete\n", 64 << 10));
    assert!(packets(&trace) > 6 * (trace.len() - 2048) / 72);

    // The take with the loss, and the one in which the kernel may stop it again.
    assert_eq!(run("burst_at=100000", "").0, "2 incomplete\n");
}
