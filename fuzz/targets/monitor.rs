//! The loss rule, told anything in any order. No loss goes unreported, no reach comes before a
//! gap, and a restart always ends a hole.
#![no_main]

use aux_core::monitor::{Action, Finding, Monitor};
use aux_core::{AuxFlags, Driver, GapKind, Position};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

fn run(input: &mut Unstructured) -> Result<()> {
    let driver = *input.choose(&[Driver::IntelPt, Driver::Trbe, Driver::Etr, Driver::Spe])?;
    let mut head = Position(0_u64.wrapping_sub(input.arbitrary::<u8>()?.into()));
    let (mut monitor, mut losses) = (Monitor::new(driver, head), Vec::<[Position; 2]>::new());
    for _ in 0..input.len().min(64) {
        let report = &mut |finding| match finding {
            Finding::Gap(GapKind::Collision, ..) => {}
            Finding::Gap(_, at, _) => losses.push([at; 2]),
            Finding::Reaches(at) => {
                let [first, last] = losses.last_mut().expect("a reach of no gap");
                *first = if at.is_before(*first) { at } else { *first };
                *last = if last.is_before(at) { at } else { *last };
            }
        };
        let (amount, mut has_lost) = (u64::from(input.arbitrary::<u8>()? % 16), false);
        match input.int_in_range(0..=5)? {
            0 | 1 => {
                let flags = AuxFlags(input.int_in_range(0..=15)? & !AuxFlags::OVERWRITE.0);
                monitor.segment(head, amount, flags, report);
                head = head.advance(amount);
                has_lost = GapKind::reported_by(flags).any(GapKind::is_loss);
                assert!(
                    !flags.contains(AuxFlags::TRUNCATED) || monitor.action() != Action::Continue
                );
            }
            2 => {
                monitor.records_counted(amount, report);
                has_lost = amount > 0;
            }
            3 => {
                monitor.disabled();
                monitor.enabled(head, report);
                assert_eq!(monitor.action(), Action::Continue);
            }
            4 => {
                let nanos = amount as i64 * 60_000;
                has_lost = monitor.audit(nanos..=nanos + 10, head, report).is_gt();
            }
            _ => monitor.disabled(),
        }
        let covers =
            |[first, last]: &[Position; 2]| !head.is_before(*first) && !last.is_before(head);
        assert!(!has_lost || losses.iter().any(covers));
    }
    Ok(())
}
