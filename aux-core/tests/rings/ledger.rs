use std::collections::HashSet;

use aux_core::{AuxFlags, Driver, Gap, GapKind, Ledger, Position};

fn gap(kind: GapKind, time: u64) -> Gap {
    Gap::new(kind, Some(1), Position(10 * time), time)
}

#[test]
fn each_kind_is_counted_apart_and_collisions_and_pauses_are_no_loss() {
    let mut ledger = Ledger::<0>::new();
    for (times, &kind) in (1..).zip(GapKind::ALL) {
        (0..times).for_each(|time| ledger.log(gap(kind, time).of(3)));
    }
    for (times, &kind) in (1..).zip(GapKind::ALL) {
        assert_eq!(
            (ledger.count(kind), ledger.amount(kind)),
            (times, 3 * times)
        );
    }
    let all: u64 = (1..=GapKind::ALL.len() as u64).sum();
    let harmless = ledger.count(GapKind::Collision) + ledger.count(GapKind::Pause);
    assert_eq!(ledger.losses(), all - harmless);
    assert_eq!(ledger.gaps(), []);
}

#[test]
fn routine_gaps_leave_room_for_a_rare_one() {
    let mut ledger = Ledger::<8>::new();
    for kind in [GapKind::Collision, GapKind::FlushPause, GapKind::Overrun] {
        (0..1000).for_each(|time| ledger.log(gap(kind, time)));
    }
    let first = |kind, count| (0..count).map(move |time| gap(kind, time));
    let listed = first(GapKind::Collision, 4)
        .chain(first(GapKind::FlushPause, 2))
        .chain(first(GapKind::Overrun, 1));
    assert_eq!(ledger.gaps(), listed.collect::<Vec<_>>());
}

#[test]
fn amounts_saturate() {
    let mut ledger = Ledger::<2>::default();
    (0..2).for_each(|time| ledger.log(gap(GapKind::Overrun, time).of(u64::MAX)));
    assert_eq!(ledger.amount(GapKind::Overrun), u64::MAX);
}

#[test]
fn flags_report_their_own_gaps_only() {
    let reported = |flags| GapKind::reported_by(flags).collect::<Vec<_>>();
    assert_eq!(reported(AuxFlags::OVERWRITE | AuxFlags::CORESIGHT_RAW), []);
    assert_eq!(reported(AuxFlags::COLLISION), [GapKind::Collision]);
    let data_loss = AuxFlags::TRUNCATED | AuxFlags::PARTIAL;
    assert_eq!(reported(data_loss), [GapKind::Truncated, GapKind::Partial]);
}

#[test]
fn names_are_the_kinds_in_snake_case() {
    let names: HashSet<_> = GapKind::ALL.iter().map(|kind| kind.name()).collect();
    assert_eq!(names.len(), GapKind::ALL.len());
    for kind in GapKind::ALL {
        assert_eq!(
            kind.name().replace('_', ""),
            format!("{kind:?}").to_lowercase()
        );
    }
}

#[test]
fn only_shared_sinks_are_flushed_and_only_coresight_pairs_records() {
    let drivers = [Driver::IntelPt, Driver::Spe, Driver::Trbe, Driver::Etr];
    assert_eq!(
        drivers.map(Driver::needs_flush),
        [false, false, false, true]
    );
    assert_eq!(
        drivers.map(Driver::pairs_records),
        [false, false, true, true]
    );
}
