//! A journal on a fake event. The fuzz target `journal` tries them in any order.
#![allow(
    unsafe_code,
    reason = "it reads the fake event as a real mapping is read"
)]

use std::ptr::NonNull;

use aux_core::model::{FakeEvent, Hardware, Mismatch, Setup};
use aux_core::{Consumer, ControlPage, GapKind, Journal, Position, Width};

const RING: usize = 8 * 4096;

struct Rig {
    event: FakeEvent<'static>,
    rings: [Consumer<'static>; 2],
    journal: Journal,
}

impl Rig {
    fn new(setup: Setup) -> Self {
        // At an odd address, as memory from anywhere may be.
        let memory = &mut vec![0xff; setup.memory_bytes() + 1].leak()[1..];
        let (event, driver) = (
            FakeEvent::new(memory, setup).unwrap(),
            setup.hardware.driver(),
        );
        let (start, layout) = (event.mapping(), event.page());
        // SAFETY: the page says where its rings are, their memory is never freed, and nothing else reads them.
        let rings = unsafe {
            let ring = |offset: u64, len: u64| {
                NonNull::slice_from_raw_parts(start.cast::<u8>().add(offset as usize), len as usize)
            };
            let (page, aux) = (
                ControlPage::new(start),
                ring(layout.aux_offset, layout.aux_size),
            );
            [
                page.data_consumer(ring(layout.data_offset, layout.data_size), setup.width),
                page.aux_consumer(aux, setup.width, driver.tail_alignment(4096)),
            ]
        }
        .map(Result::unwrap);
        let journal = Journal::new(driver, rings[1].position());
        Self {
            event,
            rings,
            journal,
        }
    }

    fn run(&mut self, bytes: usize) {
        if self.journal.needs_restart() {
            self.journal.disabled(Position(self.event.page().aux_head));
        }
        self.event.enable();
        self.event.run(bytes);
        self.event.disable();
        self.journal.disabled(Position(self.event.page().aux_head));
    }

    /// The losses.
    fn take(&mut self) -> Vec<GapKind> {
        let [data, aux] = &mut self.rings;
        let mut grant = self.journal.take(data, aux, &mut |_| {}).unwrap();
        assert_eq!(self.event.check(&grant.slices().concat()), Ok(()));
        let kinds = self.journal.gaps().iter().map(|gap| gap.kind);
        let losses = Vec::from_iter(kinds.filter(|kind| kind.is_loss()));
        assert_eq!(self.journal.is_whole(), losses.is_empty());
        self.journal.release(&mut grant);
        losses
    }

    fn cycle(&mut self, bytes: usize) -> Vec<GapKind> {
        self.run(bytes);
        self.take()
    }
}

const ALL: [Hardware; 4] = [
    Hardware::IntelPt,
    Hardware::TrbeFill,
    Hardware::Spe,
    Hardware::Etr,
];

#[test]
fn takes_are_whole_across_2_to_the_32_until_a_loss_and_again_after_two_restarts() {
    for hardware in ALL {
        let mut setup = Setup::new(hardware);
        setup.start = Position((1 << 32) - 8192);
        let mut rig = Rig::new(setup);
        (0..20).for_each(|_| assert_eq!(rig.cycle(5000), []));
        assert_eq!(rig.cycle(2 * RING), [GapKind::Truncated], "{hardware:?}");
        assert_eq!(rig.take(), [GapKind::Untraced], "{hardware:?}");
        assert_eq!(rig.cycle(0), [GapKind::Untraced], "{hardware:?}");
        assert_eq!(rig.cycle(100), [GapKind::Untraced], "{hardware:?}");
        assert_eq!(rig.cycle(100), [], "{hardware:?}");
    }
}

#[test]
fn a_run_after_the_last_take_of_a_doubtful_event_is_not_whole() {
    let mut rig = Rig::new(Setup::new(Hardware::Spe));
    assert_eq!(rig.cycle(2 * RING), [GapKind::Truncated]);
    rig.journal.disabled(Position(rig.event.page().aux_head));
    // It runs, and the kernel switches it off without a word.
    rig.event.enable();
    rig.event.run(100);
    rig.event.disable();
    assert_eq!(rig.take(), [GapKind::Untraced]);
    rig.journal.disabled(Position(rig.event.page().aux_head));
    assert_eq!(rig.take(), [GapKind::Untraced]);
    assert_eq!(rig.cycle(100), []);
}

#[test]
fn a_data_ring_that_overflows_spoils_its_take_though_no_record_says_so() {
    let mut rig = Rig::new(Setup::new(Hardware::Spe));
    (0..200).for_each(|_| rig.run(1));
    assert_eq!(rig.take(), [GapKind::LostRecords]);
    // The LOST record comes only now, and is no second loss.
    assert_eq!(rig.cycle(100), [GapKind::Untraced]);
    assert_eq!(rig.cycle(100), []);
}

#[test]
fn an_impossible_head_is_an_error_and_the_next_take_has_its_gap() {
    let mut rig = Rig::new(Setup::new(Hardware::Spe));
    for _ in 0..2 {
        rig.run(RING - 4096);
        rig.event.set_aux_tail(rig.event.page().aux_head);
    }
    let [data, aux] = &mut rig.rings;
    assert!(rig.journal.take(data, aux, &mut |_| {}).is_err());
    assert!(rig.journal.take(data, aux, &mut |_| {}).unwrap().is_empty());
    assert_eq!(rig.journal.gaps()[0].kind, GapKind::Overrun);
}

#[test]
fn a_snapshot_has_all_that_the_ring_holds_and_the_pauses_in_it() {
    for hardware in ALL {
        let mut setup = Setup::new(hardware);
        setup.overwrite = true;
        let mut rig = Rig::new(setup);
        for (bytes, held, pauses) in [
            (1000, 1000, 0),
            (1000, 2000, 1),
            (0, 2000, 2),
            (0, 2000, 2),
            (2 * RING - 2000, RING, 0),
        ] {
            rig.run(bytes);
            let ring = (Position(rig.event.page().aux_head), rig.event.aux());
            let all = (rig.journal).snapshot(&mut rig.rings[0], ring, RING, true, &mut |_| {});
            let got = all.slices().concat();
            assert_eq!(
                (got.len(), rig.journal.gaps().len()),
                (held, pauses),
                "{hardware:?}"
            );
            assert_eq!(rig.event.check(&got), Ok(()));
        }
    }
}

#[test]
fn the_fake_event_finds_a_snapshot_that_ignores_the_wrap() {
    let mut setup = Setup::new(Hardware::IntelPt);
    setup.overwrite = true;
    let mut rig = Rig::new(setup);
    rig.run(RING + 100);
    let up_to_head = rig.event.aux()[..rig.event.page().aux_head as usize].to_vec();
    let (expected, got) = (RING as u64, 100);
    assert_eq!(
        rig.event.check(&up_to_head),
        Err(Mismatch::Length { expected, got })
    );
    rig.run(RING);
    let unrotated = rig.event.aux().to_vec();
    assert_eq!(rig.event.check(&unrotated), Err(Mismatch::Bytes));
}

#[test]
fn a_32_bit_kernels_head_is_sign_extended() {
    let mut setup = Setup::new(Hardware::Spe);
    (setup.start, setup.width) = (Position((1 << 31) - 4096), Width::Bits32);
    let mut rig = Rig::new(setup);
    assert_eq!(rig.cycle(8192), []);
    assert_eq!(rig.event.page().aux_head, 0xffff_ffff_8000_1000);
}
