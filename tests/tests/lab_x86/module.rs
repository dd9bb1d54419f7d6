//! The lab's PT unit is what it claims to be, under the kernel's driver and stock perf.

use aux_test_support::lab::{Guest, Recording, User};

use crate::cases::readers::PERF;
use crate::{COUNTED, NEW_TWO_CPUS, OLD_TWO_CPUS, TWO_CPUS};

const COUNTED_TICK_US: u64 = 16;

fn record(guest: &mut Guest, arguments: &str) -> Recording {
    guest.root(&format!("{PERF} {arguments}")).ok();
    guest.recording("perf.data")
}

/// On one CPU, perf then reads nothing until the command sleeps. Where PT stops depends on the tail.
fn record_unread(guest: &mut Guest, arguments: &str) -> Recording {
    guest.root(&format!("realtime {PERF} {arguments}")).ok();
    guest.recording("perf.data")
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perf_records_and_decodes_every_block() {
    for (machine, module, user) in [
        (COUNTED, "", User::Unprivileged),
        (TWO_CPUS, "broadwell=1", User::Root),
        (NEW_TWO_CPUS, "", User::Root),
    ] {
        let mut guest = machine.guest(module);
        let command = format!("{PERF} -m 64,1M -e intel_pt//u -- parent 10");
        guest.run(user, &command).ok();
        let recording = guest.recording("perf.data");
        recording.assert_shows(&["before_child", "alpha", "beta", "delta", "after_child"]);
        assert_eq!(recording.serials().assert_intact().pauses, 0);
        let counters = guest.counters();
        assert_eq!(recording.serials().blocks.len() as u64, counters.blocks());
        assert_eq!(recording.trace_bytes(), counters.written);
        assert_eq!((counters.untraced(), counters.errors), (0, 0));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_stopped_reader_gets_one_ring_and_the_rest_is_counted() {
    let mut guest = COUNTED.guest("rate=20000000");
    let workload = "sh -c 'kill -STOP $PPID; spin 5; kill -CONT $PPID; sleep 0.01; spin 1'";
    let recording = record_unread(&mut guest, &format!("-m,8 -e intel_pt//u -- {workload}"));
    let cut = recording.aux_records.iter().find(|r| r.truncated());
    assert_eq!(cut.map(|r| r.position + r.size), Some(8 * 4096));
    assert!(recording.serials().assert_intact().pauses > 0);
    let counters = guest.counters();
    assert_eq!(counters.truncations, recording.truncations());
    assert!(
        counters.untraced() * COUNTED_TICK_US > 3_000,
        "{counters:?}"
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn faults_can_be_forced() {
    let mut guest = COUNTED.guest("vmx_at=1000");
    let line = "--per-thread -m,64K -e intel_pt//u -- spin 10";
    let recording = record_unread(&mut guest, line);
    let first = recording.aux_records.iter().find(|r| r.flags != 0).unwrap();
    assert_eq!(first.flags & 4, 4, "{first:?} is not partial");
    assert!(recording.trace_bytes() < 48 << 10);

    guest.load("burst_at=10000");
    let recording = record_unread(&mut guest, line);
    let cut = recording.aux_records.iter().find(|r| r.truncated());
    assert_eq!(cut.map(|r| r.position + r.size), Some(64 << 10));

    // Enabling the unit writes a few packets all the same.
    guest.load("rate=0");
    let recording = record(&mut guest, "-e intel_pt//u -- spin 1");
    assert!(recording.trace_bytes() > 0 && recording.serials().blocks.is_empty());
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn skylake_synchronises_at_its_first_start_and_each_period_and_broadwell_at_every_start() {
    let line = "--per-thread -e intel_pt//u -- sh -c 'for i in 1 2 3 4 5; do usleep 100; done'";
    let mut guest = COUNTED.bare_guest();
    let mut psbs = |module, line| {
        guest.load(module);
        let [run] = record(&mut guest, line).runs().try_into().unwrap();
        let starts = run.bytes.windows(16).enumerate();
        let psbs = starts.filter(|(_, bytes)| *bytes == [[0x02, 0x82]; 8].as_flattened());
        psbs.map(|(at, _)| at).collect::<Vec<_>>()
    };
    assert_eq!(psbs("rate=0", line), [0]);
    assert!(psbs("rate=0 broadwell=1", line).len() > 5);
    let places = psbs("", "--per-thread -e intel_pt//u -- spin 40");
    let on_time = |pair: &[usize]| (16 << 10..17 << 10).contains(&(pair[1] - pair[0]));
    assert!(
        places.len() > 3 && places.windows(2).all(on_time),
        "{places:?}"
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn time_with_the_event_off_is_counted() {
    let mut guest = COUNTED.guest("");
    let pause = "echo disable >ctl; read x <ack; spin 10; echo enable >ctl; read x <ack";
    guest.root("mkfifo ctl ack").ok();
    let arguments = format!("--control fifo:ctl,ack -e intel_pt//u -- sh -c '{pause}; spin 1'");
    assert_eq!(record(&mut guest, &arguments).serials().pauses, 1);
    let untraced = guest.counters().untraced() * COUNTED_TICK_US;
    assert!((7_500..12_500).contains(&untraced), "{untraced} µs");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_replay_comes_out_unchanged() {
    let stream: Vec<u8> = (0..100_003u32).map(|i| (i * 7 + i / 251) as u8).collect();
    let mut guest = COUNTED.bare_guest();
    guest.put("stream", &stream);
    guest.load("replay=/case/stream rate=20000000");
    let recording = record(&mut guest, "--per-thread -m,8 -e intel_pt//u -- spin 20");
    assert_eq!(guest.counters().replay_left, 0);
    assert_eq!(recording.trace_bytes(), stream.len() as u64);
    assert!(recording.runs()[0].bytes == stream);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_ring_can_start_near_four_gibibytes() {
    for machine in [COUNTED, OLD_TWO_CPUS] {
        let mut guest = machine.guest("start_position=0xfffff000");
        let recording = record(&mut guest, "--per-thread -e intel_pt//u -- spin 10");
        let (first, last) = (recording.aux_records[0], recording.aux_records.last());
        assert_eq!(first.position, 0xffff_f000);
        assert!(last.is_some_and(|r| r.position + r.size > 1 << 32));
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn address_filters_filter() {
    let mut guest = COUNTED.guest("");
    let mut functions = |filter: &str| {
        let arguments = format!("-e intel_pt//u --filter '{filter} @ /bin/functions' functions 2");
        let samples = record(&mut guest, &arguments).assert_shows(&[]);
        ["alpha", "beta", "delta"].map(|name| samples.iter().any(|s| s.symbol == name))
    };
    assert_eq!(functions("filter beta"), [false, true, false]);
    // A stop lasts only until the task is next scheduled in.
    assert_eq!(functions("tracestop beta")[..2], [true, false]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn cpu_wide_events_trace_the_kernel_unless_it_is_excluded() {
    let mut guest = OLD_TWO_CPUS.guest("");
    let workload = "sh -c 'dd if=/dev/urandom of=/dev/null bs=1M count=2; spin 10'";
    let mut modes = |modifier: &str| {
        let arguments = format!("-a -e intel_pt//{modifier} -- {workload}");
        let blocks = record(&mut guest, &arguments).serials().blocks;
        [0, 1].map(|top_bit| blocks.iter().any(|block| block.ip >> 63 == top_bit))
    };
    assert_eq!(modes("u"), [true, false]);
    assert_eq!(modes("k"), [false, true]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_snapshot_at_a_crash_ends_where_it_crashed() {
    let mut guest = COUNTED.guest("");
    guest.root(&format!("{PERF} -Se -m,4 -e intel_pt//u -- crash 30"));
    let recording = guest.recording("perf.data");
    let overwritten = |size, flags| (size, flags) == (4 * 4096, 2);
    let records = &recording.aux_records;
    assert!(records.iter().all(|r| overwritten(r.size, r.flags)));
    let samples = recording.assert_shows(&["healthy"]);
    assert_eq!(samples.last().unwrap().symbol, "doomed");
    assert!(recording.serials().lost > 0, "the ring never wrapped");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_serial_check_sees_each_kind_of_fault() {
    let mut guest = COUNTED.guest("");
    record(&mut guest, "--per-thread -e intel_pt//u -- spin 5");
    // Two whole blocks that lie side by side in one chunk, wherever perf has cut the trace.
    let whole = guest.recording("perf.data");
    let (index, chunk) = (whole.chunks.iter().enumerate())
        .max_by_key(|(_, chunk)| chunk.bytes.len())
        .unwrap();
    let first = (whole.serials().blocks.windows(2))
        .find(|pair| {
            pair[0].position >= chunk.position && pair[1].position == pair[0].position + 69
        })
        .map(|pair| (pair[0].position - chunk.position) as usize)
        .unwrap();
    let faults = |edit: fn(&mut [u8])| {
        let mut recording = guest.recording("perf.data");
        edit(&mut recording.chunks[index].bytes[first..]);
        let serials = recording.serials();
        (serials.lost, serials.disordered, serials.damage.len())
    };
    let edits: [fn(&mut [u8]); 4] = [
        |_| (),
        |bytes| bytes[69] = 0,
        |bytes| bytes.copy_within(..69, 69),
        |bytes| bytes[..2 * 69].rotate_left(69),
    ];
    assert_eq!(
        edits.map(faults),
        [(0, 0, 0), (1, 0, 1), (1, 1, 0), (1, 1, 0)]
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn each_turn_starts_clean() {
    let caps = "grep -qx 1 /sys/bus/event_source/devices/intel_pt/caps/topa_multiple_entries";
    let large: Vec<u8> = (0..5_000_000u32).map(|i| (i ^ i >> 11) as u8).collect();
    let mut guest = OLD_TWO_CPUS.guest("broadwell=1");
    guest.root(caps).exits(1);
    guest.put("large", &large);
    assert!(guest.get("large") == large);
    guest
        .root("echo 0 >/sys/devices/system/cpu/cpu1/online")
        .ok();
    guest
        .root("perf record -e intel_pt//u spin & sleep 0.5")
        .ok();
    drop(guest);

    let mut guest = OLD_TWO_CPUS.guest("");
    guest.root(caps).ok();
    assert_eq!(guest.root("nproc; ls; pidof spin").stdout, "2\nbin\n");
}
