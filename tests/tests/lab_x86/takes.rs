//! A `Tracer` and a `Reader`, step by step.

use aux_test_support::folder::Folder;
use aux_test_support::host;
use aux_test_support::lab::Machine;
use serde_json::json;

use crate::cases::takes::{Take, run};
use crate::{COUNTED, NEW_COUNTED, OLD_COUNTED};

const RATE: &str = "rate=10000000";
const CYCLE: &str = "on work off take ";

fn takes(machine: Machine, steps: &str) -> Vec<Take> {
    run(&mut machine.guest(RATE), steps).0
}

fn wholeness(takes: &[Take]) -> Vec<bool> {
    takes.iter().map(|take| take.is_whole).collect()
}

fn packets(take: &Take) -> usize {
    Folder::with(host::binary(), &take.joined).libipt_packets("in")
}

/// The serial numbers of its blocks, which must be consecutive.
fn serials(bytes: &[u8]) -> Vec<u64> {
    const NUMBER: [u8; 3] = [0x02, 0xc3, 0x88];
    let blocks = (bytes.windows(14)).filter(|at| at.starts_with(&NUMBER) && at.ends_with(&NUMBER));
    let serials =
        Vec::from_iter(blocks.map(|at| u64::from_le_bytes(at[3..11].try_into().unwrap())));
    assert!(serials.is_sorted_by(|a, b| a + 1 == *b), "{serials:?}");
    serials
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn every_take_is_one_slice_and_decodes_by_itself_in_libipt() {
    for (machine, who) in [
        (OLD_COUNTED, "self"),
        (COUNTED, "own"),
        (NEW_COUNTED, "child"),
    ] {
        let mut guest = machine.guest(RATE);
        let (takes, _) = run(&mut guest, &format!("{who} {}", CYCLE.repeat(20)));
        let is_good = |take: &Take| take.is_whole && packets(take) > 50;
        assert!(takes.len() == 20 && takes.iter().all(is_good), "{takes:?}");
        assert!(takes.iter().any(Take::wraps), "{takes:?}");
        let all = Vec::from_iter(takes.iter().flat_map(Take::bytes).copied());
        assert_eq!(serials(&all).len() as u64, guest.counters().blocks());
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn no_take_is_whole_while_tracing_is_off_after_a_loss() {
    let takes = takes(
        COUNTED,
        "self on flood take work take work off take on work off take",
    );
    assert_eq!(wholeness(&takes), [false, false, false, true]);
    assert_eq!(takes[0].said["gaps"], json!(["truncated"]));
    assert_eq!(takes[1].said["gaps"], json!(["untraced"]));
    assert!(packets(&takes[3]) > 50, "{takes:?}");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn no_take_is_whole_once_the_thread_has_exited() {
    let takes = takes(COUNTED, "orphan on work take take");
    assert_eq!(wholeness(&takes), [false; 2]);
    assert!(takes.iter().all(|take| take.len == 0));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_task_that_the_kernel_switches_off_after_a_restart_gives_no_whole_take() {
    // The second `work` starts on a full ring. With `aside`, a thread then sleeps on that for a cycle.
    for (who, work) in [
        ("child", "work"),
        ("family", "work"),
        ("family", "aside=work"),
    ] {
        let cycle = format!("on {work} off take ");
        let steps = format!(
            "{who} {cycle} on flood off {cycle} {CYCLE} {}",
            cycle.repeat(4)
        );
        let takes = takes(NEW_COUNTED, &steps);
        let [first, flooded, later @ ..] = &takes[..] else {
            panic!("{takes:?}");
        };
        let is_cut = |take: &Take| take.len < first.len * 3 / 4;
        assert!(first.is_whole && !flooded.is_whole, "{steps}: {takes:?}");
        assert!(later.iter().any(is_cut), "{steps}: {takes:?}");
        assert!(
            later.iter().all(|take| take.is_whole != is_cut(take)),
            "{steps}: {takes:?}"
        );
        assert!(later[4].is_whole, "{steps}: {takes:?}");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_program_is_traced_from_its_exec_and_its_mappings_outlive_it() {
    let mut guest = COUNTED.guest(RATE);
    let (takes, _) = run(&mut guest, "'exec=/bin/spin 2' take take");
    assert_eq!(wholeness(&takes), [true, false], "{takes:?}");
    assert_eq!(takes[0].said["mapped"][0], "/bin/spin");
    let counters = guest.counters();
    assert_eq!(
        (takes[0].len as u64, counters.untraced()),
        (counters.written, 0)
    );

    guest
        .root("cp /bin/spin privileged; chmod u+s privileged")
        .ok();
    let (takes, _) = run(&mut guest, "'exec=sh -c \"exec ./privileged 2\"' take");
    assert_eq!(takes[0].said["gaps"], json!(["detached"]));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_snapshot_is_the_newest_trace_as_often_as_it_is_asked_for() {
    let mut guest = NEW_COUNTED.guest(RATE);
    let steps =
        "circle child last=4096 on work last=65536 flood work last=4096 last=4096 work last=8192";
    let (takes, _) = run(&mut guest, steps);
    let [none, young, newest, again, later] = &takes[..] else {
        panic!("{takes:?}");
    };
    assert_eq!(wholeness(&takes), [true; 5]);
    assert_eq!([none.len, newest.len, later.len], [0, 4096, 8192]);
    assert_eq!(serials(young.bytes())[0], 0);
    assert_eq!(newest.joined, again.joined);
    assert!(packets(newest) > 7 * (4096 / 69));
    assert_eq!(
        serials(later.bytes()).pop(),
        Some(guest.counters().blocks() - 1)
    );
    assert_eq!(
        [&newest.said["gaps"], &later.said["gaps"]],
        [&json!([]), &json!(["pause"])]
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_tracer_gives_what_a_decoder_needs() {
    let (_, facts) = run(&mut COUNTED.guest(RATE), "child facts");
    for fact in [
        "cpu: [6, 85, ",
        "nom_freq: 10",
        "Some(TimeConv",
        "/case/bin/takes",
        "[vdso]",
    ] {
        assert!(facts.contains(fact), "{fact}: {facts}");
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_dump_of_a_real_ring_holds_its_unread_trace() {
    let mut guest = COUNTED.guest(RATE);
    guest.install(&host::cargo_build(&[
        "--workspace",
        "--example",
        "read_dump",
    ]));
    let steps = format!(
        "self {} on work work work work off dump take",
        CYCLE.repeat(10)
    );
    let (takes, _) = run(&mut guest, &steps);
    let last = takes.last().unwrap();
    assert!(last.wraps(), "{takes:?}");
    guest.user("read_dump page ring >unread").ok();
    let unread = guest.get("unread");
    assert!(unread.ends_with(last.bytes()) && unread.len() - last.len < 4096);
    guest
        .user("read_dump page page")
        .exits(1)
        .says(&["has 4096 bytes", "gives 65536"]);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_ring_is_mapped_twice_only_where_that_costs_no_locked_memory() {
    for (machine, mappings) in [(OLD_COUNTED, 3), (COUNTED, 3), (NEW_COUNTED, 2)] {
        let (_, facts) = run(&mut machine.guest(RATE), "self facts");
        assert!(
            facts.ends_with(&format!("\n{mappings} perf mappings\n")),
            "{facts}"
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn cycles_allocate_nothing_across_the_rings_end_and_a_loss() {
    for machine in [COUNTED, NEW_COUNTED] {
        assert_eq!(
            run(&mut machine.guest(RATE), "self cycles").1,
            "0 allocations\n"
        );
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_snapshot_before_the_exec_is_empty_and_leaves_the_start_to_the_exec() {
    let mut guest = COUNTED.guest(RATE);
    let (takes, _) = run(&mut guest, "circle 'exec=/bin/spin 2' last=65536");
    assert_eq!(wholeness(&takes), [true; 2]);
    assert_eq!(
        [takes[0].len as u64, takes[1].len as u64],
        [0, guest.counters().written]
    );
    assert_eq!(takes[1].said["mapped"][0], "/bin/spin");
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_capture_feeds_its_sink() {
    crate::cases::takes::a_capture_feeds_its_sink(NEW_COUNTED, "intel_pt//u");
}
