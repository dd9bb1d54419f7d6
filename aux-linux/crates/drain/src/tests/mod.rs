//! Restarts, holding, snapshots and hotplug, against the drivers' models and a clock of our own.

mod machine;

use std::time::{Duration, Instant};

use aux_base::{Reason, Snapshot};
use aux_core::GapKind;
use aux_core::model::Hardware::{self, IntelPt, Spe, TrbeFill};
use aux_core::record::{Lost, kind};
use zerocopy::IntoBytes;

use self::machine::{Machine, PAGE, RING};
use crate::*;

const WITH_INTERRUPTS: [Hardware; 3] = [IntelPt, TrbeFill, Spe];
const MILLISECOND: Duration = Duration::from_millis(1);

/// The task's time after so many bytes.
const fn time(bytes: usize) -> u64 {
    bytes as u64 / 8
}

#[test]
fn a_prompt_drain_keeps_everything() {
    for hardware in WITH_INTERRUPTS {
        let mut machine = Machine::new(hardware, None);
        machine.run_promptly(5 * RING);
        assert_eq!(
            machine.finish(),
            (vec![(1, time(5 * RING))], vec![]),
            "{hardware:?}"
        );
    }
}

#[test]
fn a_late_drain_reports_one_gap_and_restarts() {
    for hardware in WITH_INTERRUPTS {
        let mut machine = Machine::new(hardware, None);
        machine.drain.source.run(2 * RING);
        assert!(!machine.drain.source.model.is_running());
        machine.drain.service(0).unwrap();
        machine.run_promptly(2 * RING);
        let (kept, losses) = machine.finish();
        assert_eq!(
            (kept.len(), losses.len()),
            (2, 1),
            "{hardware:?}: {losses:?}"
        );
        assert_eq!(kept[1], (time(2 * RING) + 1, time(4 * RING)));
    }
}

#[test]
fn hardware_is_restarted_only_once_its_ring_has_been_emptied() {
    let mut machine = Machine::new(IntelPt, None);
    machine.drain.copier.sink.room = PAGE;
    machine.drain.source.run(2 * RING);
    machine.drain.service(0).unwrap();
    machine.pass(CHECKPOINT_INTERVAL);
    assert!(machine.drain.is_waiting(0) && !machine.drain.source.model.is_running());
    assert_eq!(machine.drain.copier.sink.checkpoints, 0);
    machine.drain.copier.sink.room = RING;
    machine.drain.service_backlog().unwrap();
    assert!(machine.drain.is_caught_up() && machine.drain.source.model.is_running());
}

#[test]
fn an_event_that_stops_without_a_word_is_found_when_its_audit_is_due() {
    let mut machine = Machine::new(IntelPt, None);
    machine.run_promptly(PAGE);
    let step = machine.drain.source.model.stop();
    machine.drain.source.follow(step);
    machine.run_promptly(PAGE);
    assert_eq!(machine.drain.poll_at() - machine.now(), MILLISECOND);
    machine.pass(MILLISECOND / 2);
    assert!(!machine.drain.source.model.is_running());
    machine.pass(MILLISECOND / 2);
    machine.run_promptly(PAGE);
    let kept = vec![(1, time(PAGE)), (time(2 * PAGE) + 1, time(3 * PAGE))];
    assert_eq!(machine.finish(), (kept, vec!["untraced"]));
    assert_eq!(machine.drain.copier.ledger.gaps()[0].time, 1_000_000);
}

#[test]
fn a_ring_that_fills_as_it_is_audited_is_one_gap_with_its_own_name() {
    for hardware in WITH_INTERRUPTS {
        let mut machines = [(); 3].map(|()| Machine::new(hardware, None));
        machines[0].drain.source.run(2 * RING);
        machines[0].drain.service(0).unwrap();
        machines[1].drain.source.spurt = 2 * RING;
        machines[1].pass(MILLISECOND);
        machines[2].drain.source.run(2 * RING);
        let [serviced, audited, ended] = machines.map(|mut machine| machine.finish().1);
        assert_eq!([&audited, &ended], [&serviced; 2], "{hardware:?}");
        assert_eq!(serviced, ["truncated"]);
    }
}

#[test]
fn a_truncation_covers_a_silent_stop_after_a_pause_that_no_audit_had_seen() {
    let mut machine = Machine::new(IntelPt, None);
    machine.drain.set_tracing(false).unwrap();
    machine.drain.set_tracing(true).unwrap();
    machine.run_promptly(PAGE);
    let step = machine.drain.source.model.stop();
    machine.drain.source.follow(step);
    machine.run_promptly(PAGE);
    let step = machine.drain.source.model.start();
    machine.drain.source.follow(step);
    machine.drain.source.run(2 * RING);
    assert_eq!(machine.finish().1, ["truncated"]);
    let gap = machine.drain.copier.ledger.gaps().last().unwrap();
    assert!(gap.earliest.0 <= PAGE as u64, "{gap:?}");
}

#[test]
fn one_stale_reading_of_an_events_time_is_no_gap() {
    let mut machine = Machine::new(IntelPt, None);
    machine.run_promptly(PAGE);
    machine.drain.source.staleness.set(time(PAGE));
    machine.pass(MILLISECOND);
    assert_eq!(machine.drain.source.staleness.get(), 0);
    machine.run_promptly(PAGE);
    assert_eq!(machine.finish(), (vec![(1, time(2 * PAGE))], vec![]));
}

#[test]
fn an_event_that_a_fork_kept_on_through_the_stop_gives_up_its_trace() {
    let mut machine = Machine::new(IntelPt, None);
    machine.run_promptly(PAGE);
    let was_tracing = machine.drain.stop().unwrap();
    let step = machine.drain.source.model.start();
    machine.drain.source.follow(step);
    machine.drain.source.run(1024);
    machine.drain.finish(was_tracing).unwrap();
    assert_eq!(
        machine.drain.copier.sink.stretches(),
        [(1, time(PAGE + 1024))]
    );
}

/// Runs a task that makes trace eight times faster than storage takes it.
fn outrun_storage(
    hardware: Hardware,
    mut hold: Option<Hold>,
) -> (Vec<(u64, u64)>, Vec<&'static str>) {
    let (mut machine, mut is_stopped) = (Machine::new(hardware, None), false);
    machine.drain.copier.sink.room = RING;
    while machine.drain.source.ran < time(8 * RING) {
        machine.drain.source.run(if is_stopped { 0 } else { PAGE });
        machine.drain.copier.sink.room += PAGE / 8;
        machine.drain.service_backlog().unwrap();
        let has_woken = std::mem::take(&mut machine.drain.source.has_woken);
        if has_woken {
            machine.drain.service(0).unwrap();
        }
        machine.pass(MILLISECOND);
        let (Some(hold), now) = (&mut hold, machine.now()) else {
            continue;
        };
        if has_woken && hold.woken(now) {
            is_stopped = true;
            hold.stopped(now);
        }
        if let Some(order) = hold.poll(now, machine.drain.is_pressed()) {
            is_stopped = order == Order::Stop;
        }
    }
    machine.finish()
}

#[test]
fn a_held_task_loses_nothing_to_slow_storage_and_a_free_one_does() {
    for hardware in WITH_INTERRUPTS {
        for by_kernel in [true, false] {
            let whole = (vec![(1, time(8 * RING))], vec![]);
            assert_eq!(outrun_storage(hardware, Some(Hold::new(by_kernel))), whole);
        }
        assert!(!outrun_storage(hardware, None).1.is_empty());
    }
}

#[test]
fn a_stop_that_never_comes_is_waited_for_only_until_the_watchdog() {
    let (mut hold, now) = (Hold::new(true), Instant::now());
    assert!(hold.woken(now));
    assert_eq!(
        (hold.poll_at(false), hold.poll_at(true)),
        (Some(now + WATCHDOG), None)
    );
    assert_eq!(hold.poll(now + WATCHDOG / 2, false), None);
    assert_eq!(hold.poll(now + WATCHDOG, true), None);
    assert_eq!(hold.poll(now + WATCHDOG, false), Some(Order::Continue));
    assert_eq!((hold.total, hold.poll_at(false)), (WATCHDOG, None));
}

#[test]
fn holding_is_given_up_only_if_wakeups_bring_little_but_padding() {
    let wakeups_until = |announced: u64| {
        let mut hold = Hold::new(true);
        (1..200).find(|wakeup| hold.gives_up(wakeup * announced, wakeup * 8192))
    };
    assert_eq!((wakeups_until(64), wakeups_until(4096)), (Some(32), None));
}

#[test]
fn snapshots_hold_the_newest_trace_once_with_a_pause_between() {
    let mut machine = Machine::new(TrbeFill, Some(2 * PAGE));
    machine.run_promptly(3 * RING);
    machine.pass(CHECKPOINT_INTERVAL);
    assert!(machine.drain.copier.sink.trace.is_empty());
    machine
        .drain
        .snapshot(&Snapshot::now(Reason::Request))
        .unwrap();
    machine.run_promptly(PAGE);
    machine
        .drain
        .snapshot(&Snapshot::now(Reason::Request))
        .unwrap();
    let kept = vec![(time(3 * RING - 2 * PAGE) + 1, time(3 * RING + PAGE))];
    assert_eq!(machine.finish(), (kept, vec![]));
    let [pause] = machine.drain.copier.ledger.gaps() else {
        panic!("{:?}", machine.drain.copier.ledger);
    };
    assert_eq!(
        (pause.kind, pause.position.0),
        (GapKind::Pause, 3 * RING as u64)
    );
}

#[test]
fn an_overflow_of_the_data_ring_is_one_gap_though_its_first_lost_record_tells_of_only_part() {
    let mut machine = Machine::new(IntelPt, None);
    let cpu = &mut machine.drain.source;
    cpu.dropped_records = 12;
    cpu.write_record(kind::LOST, Lost { id: 0, lost: 5 }.as_bytes());
    machine.drain.service(0).unwrap();
    (machine.drain.source).write_record(kind::LOST, Lost { id: 0, lost: 7 }.as_bytes());
    assert_eq!(machine.finish().1, ["lost_records"]);
    assert_eq!(machine.drain.copier.ledger.amount(GapKind::LostRecords), 12);
}

#[test]
fn the_restart_after_lost_records_is_a_gap_within_the_snapshot() {
    let mut machine = Machine::new(Spe, Some(RING));
    machine.run_promptly(PAGE);
    let lost = Lost { id: 0, lost: 5 };
    (machine.drain.source).write_record(kind::LOST, lost.as_bytes());
    machine.drain.service(0).unwrap();
    machine.run_promptly(PAGE);
    machine
        .drain
        .snapshot(&Snapshot::now(Reason::Request))
        .unwrap();
    assert_eq!(machine.finish().1, ["lost_records", "restart"]);
    let restart = machine.drain.copier.ledger.gaps()[1];
    assert!((restart.earliest.0..=restart.latest.0).contains(&(PAGE as u64)));
}

#[test]
fn a_cpu_that_returns_is_traced_again_after_one_gap() {
    let mut machine = Machine::new(IntelPt, None);
    machine.run_promptly(RING + 1024);
    let cpu = &mut machine.drain.source;
    let step = cpu.model.stop();
    cpu.follow(step);
    (cpu.has_left, cpu.is_online) = (true, false);
    for _ in 0..3 {
        assert_eq!(machine.pass(CHECKPOINT_INTERVAL), [0; 0]);
    }
    machine.drain.source.is_online = true;
    assert_eq!(machine.pass(CHECKPOINT_INTERVAL), [0]);
    machine.run_promptly(RING);
    assert_eq!(
        machine.finish(),
        (vec![(1, time(2 * RING + 1024))], vec!["cpu_offline"])
    );
    // The new ring's trace follows the old one's in the file, and does not seem to continue it.
    let positions = machine.drain.copier.sink.trace.keys();
    assert_eq!(
        positions.copied().find(|&at| at >= RING as u64 + 1024),
        Some(RING as u64 + 1040)
    );
}

#[test]
fn a_shared_sink_is_flushed_when_half_full_and_watched_as_fast_as_it_fills() {
    const SINK: u64 = 64 << 10;
    let start = Instant::now();
    let mut schedule = FlushSchedule::new(None, 1 << 20, Some(SINK), start);
    let mut look = |held, after: Duration| {
        let is_needed =
            schedule.is_needed([SinkLevel::Holds(held, SINK)].into_iter(), 0, start + after);
        schedule.rest(start + after);
        (
            is_needed,
            (schedule.due.unwrap() - start - after).as_micros(),
        )
    };
    assert_eq!(look(0, MILLISECOND), (false, 1000));
    assert_eq!(look(SINK / 2, 2 * MILLISECOND), (true, 500));
}
