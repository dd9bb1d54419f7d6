//! `show` on the kernel's drivers. The lab's hardware tells where a thread is, and writes no calls.

use std::collections::BTreeSet;

use aux_test_support::lab::{Guest, Perf};
use aux_test_support::timeline::{Timeline, stack_on};

pub fn a_crash_ends_in_its_function(guest: &mut Guest, event: &str) {
    for flags in ["", "--snapshot-on-failure"] {
        let recorded = guest.user(&format!("aux-linux record {event} {flags} -- crash 5"));
        recorded
            .exits(139)
            .says(&["died of SIGSEGV", "the program crashed; to see where"]);
        let file = guest.recording("perf.data");
        for perf in Perf::ALL {
            let screen = file.show(perf, "");
            assert!(screen.contains("(\"crash\") died of SIGSEGV"), "{screen}");
            assert_eq!(stack_on(&screen).first(), Some(&"doomed"), "{screen}");
            let timeline = Timeline::parse(&file.show(perf, "--timeline -"));
            assert!(timeline.0.iter().any(|event| event.name == "healthy"));
            assert!(
                timeline.0.iter().all(|event| event.cat != "gap"),
                "{screen}"
            );
            assert!(file.show(perf, "--flamechart -").contains("<title>healthy"));
        }
    }
}

pub fn a_crash_after_the_trace_is_not_put_at_its_end(guest: &mut Guest, event: &str) {
    let work = "spin 5; echo disable >ctl; read answer <ack; exec crash 1";
    let record = format!("aux-linux record {event} --control fifo:ctl,ack");
    (guest.user(&format!("mkfifo ctl ack; {record} -- sh -c '{work}'"))).exits(139);
    let screen = guest.recording("perf.data").show(Perf::Newest, "");
    assert!(
        screen.contains("! 1 pause") && screen.contains("  [gap: pause]\n\n"),
        "{screen}"
    );
}

pub fn each_snapshot_is_shown_by_itself(guest: &mut Guest, event: &str) {
    let triggers = "--snapshot-on rare --snapshot-on zlibVersion@libz.so";
    (guest.user(&format!(
        "aux-linux record {event} {triggers} -- errand 1 3000"
    )))
    .ok();
    let file = guest.recording("perf.data");
    for perf in Perf::ALL {
        for (flags, function) in [("--snapshot 1", "rare"), ("", "zlibVersion")] {
            let screen = file.show(perf, flags);
            assert_eq!(stack_on(&screen).first(), Some(&function), "{screen}");
        }
        assert!(
            !file
                .show(perf, "--snapshot 1 --timeline -")
                .contains("afterwards")
        );
        assert!(
            file.show(perf, "--snapshot 2 --timeline -")
                .contains("afterwards")
        );
    }
}

/// The recorder stands still while the second `spin` fills the ring.
pub fn a_truncation_is_marked_where_it_came(guest: &mut Guest, event: &str) {
    guest.load("rate=20000000");
    let work = "spin 1; kill -STOP $PPID; spin 40; kill -CONT $PPID; sleep 0.5; crash 5";
    let recorded = guest.user(&format!(
        "aux-linux record {event} -m,256K -- sh -c '{work}; true'"
    ));
    recorded.ok().says(&["truncation"]);
    let file = guest.recording("perf.data");
    // The kernel's request to disable the event can outlive the restart, and strike `crash`.
    let mut records = file.aux_records.iter();
    let full = records.find(|record| record.truncated()).unwrap().time;
    let woken = (records.find(|record| record.time > full + 500_000_000)).unwrap();
    let is_over_after_sleep = (file.marks.iter()).all(|mark| mark.position <= woken.position);
    println!("the gap is over before `crash` starts: {is_over_after_sleep}");
    for perf in Perf::ALL {
        let screen = file.show(perf, "");
        assert!(screen.contains("! 1 truncation"), "{screen}");
        let timeline = Timeline::parse(&file.show(perf, "--timeline -"));
        let thread_of = |function: &str, nth: usize| {
            let calls = timeline.0.iter().filter(|event| event.name == function);
            let tids = BTreeSet::from_iter(calls.map(|event| event.tid));
            tids.into_iter().nth(nth).unwrap()
        };
        let has_gap = |tid| (timeline.0.iter()).any(|event| event.tid == tid && event.cat == "gap");
        // Without times, every thread is in doubt.
        let is_timed = !screen.contains("does not say when");
        assert!(
            is_timed || perf == Perf::Old && event.contains("cs_etm"),
            "{screen}"
        );
        let spins = [0, 1].map(|nth| has_gap(thread_of("spinning", nth)));
        assert_eq!(spins, [!is_timed, true], "{screen}");
        if is_over_after_sleep {
            assert_eq!(has_gap(thread_of("healthy", 0)), !is_timed, "{screen}");
        }
        assert!(
            file.show(perf, "--flamechart -")
                .contains("<title>[gap: truncated]")
        );
    }
}
