//! A journal on a fake event, whose task runs at any time. Every byte is delivered, no take that
//! lacks trace is whole, and takes are whole again after a restart. A dump shows the same bytes.
#![no_main]

use std::ptr::NonNull;

use aux_core::model::{FakeEvent, Hardware, Mismatch, Setup};
use aux_core::{Consumer, ControlPage, Dump, Journal, Position, Width};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use zerocopy::IntoBytes;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

const RING: usize = 8 * 4096;

struct World<'a> {
    event: FakeEvent<'a>,
    data: Consumer<'a>,
    aux: Consumer<'a>,
    journal: Journal,
    /// Whether the hardware has refused trace since the last take.
    has_lost: bool,
}

impl World<'_> {
    fn run(&mut self, bytes: usize) {
        self.has_lost |= self.event.run(bytes) < bytes;
    }

    fn disable(&mut self) {
        self.event.disable();
        self.journal.disabled(Position(self.event.page().aux_head));
    }

    /// The task runs for `meanwhile` before the release.
    fn take(&mut self, meanwhile: usize) -> bool {
        let page = self.event.page();
        let dumped = Dump::aux(page.as_bytes(), self.event.aux())
            .unwrap()
            .slices()
            .concat();
        let mut grant = (self
            .journal
            .take(&mut self.data, &mut self.aux, &mut |_| {}))
        .unwrap();
        let (got, is_whole) = (grant.slices().concat(), self.journal.is_whole());
        assert!(dumped.ends_with(&got) && dumped.len() - got.len() < 4096);
        assert_eq!(self.event.check(&got), Ok(()));
        assert!(!(std::mem::take(&mut self.has_lost) && is_whole));
        self.has_lost |= self.event.run(meanwhile) < meanwhile;
        self.journal.release(&mut grant);
        is_whole
    }

    fn restart(&mut self) {
        self.disable();
        self.event.enable();
    }
}

fn run(input: &mut Unstructured) -> Result<()> {
    use Hardware::*;
    let mut setup =
        Setup::new(*input.choose(&[IntelPt, IntelPtSingleEntry, TrbeFill, Spe, Etr])?);
    let edge: u64 = *input.choose(&[0, 1 << 31, 1 << 32, 1 << 63])?;
    setup.start = Position(edge.wrapping_sub(4096 * input.int_in_range(0..=16)?));
    setup.overwrite = input.ratio(1, 4)?;
    let mut memory = vec![0; setup.memory_bytes()];
    let event = FakeEvent::new(&mut memory, setup).unwrap();
    let (driver, start) = (setup.hardware.driver(), event.mapping());
    // SAFETY: these are the event's rings, it outlives the consumers, and they are its only ones.
    let (mut data, aux) = unsafe {
        let ring = |offset, len| NonNull::slice_from_raw_parts(start.cast::<u8>().add(offset), len);
        let (page, alignment) = (ControlPage::new(start), driver.tail_alignment(4096));
        let aux = page.aux_consumer(ring(8192, RING), Width::Bits64, alignment);
        let data = page.data_consumer(ring(4096, 4096), Width::Bits64);
        (data.unwrap(), aux.unwrap())
    };
    let mut journal = Journal::new(driver, aux.position());
    if setup.overwrite {
        return snapshots(input, event, &mut data, &mut journal);
    }
    let mut world = World {
        event,
        data,
        aux,
        journal,
        has_lost: false,
    };
    world.event.enable();
    for _ in 0..input.len().min(16) {
        let bytes = usize::from(input.arbitrary::<u16>()?) >> input.int_in_range(0..=8)?;
        match input.int_in_range(0..=4)? {
            0 => world.run(bytes),
            1 => _ = world.take(0),
            2 => _ = world.take(bytes),
            3 => world.restart(),
            _ => (0..bytes % 160).for_each(|_| {
                world.run(1);
                world.restart();
            }),
        }
    }
    let cycles = [(); 5].map(|()| {
        world.run(100);
        world.restart();
        world.take(0)
    });
    assert!(cycles[4], "{:?}", world.journal);
    Ok(())
}

fn snapshots(
    input: &mut Unstructured,
    mut event: FakeEvent,
    data: &mut Consumer,
    journal: &mut Journal,
) -> Result<()> {
    let mut made = 0;
    for _ in 0..input.len().min(6) {
        let [bytes, limit] = input.arbitrary::<[u16; 2]>()?.map(usize::from);
        event.enable();
        made += event.run(bytes);
        event.disable();
        let ring = (Position(event.page().aux_head), event.aux());
        let all = journal.snapshot(data, ring, limit, true, &mut |_| {});
        let (start, got) = (all.position(), all.slices().concat());
        assert!(got.len() >= made.min(limit).min(RING / 2) && journal.is_whole());
        assert!(journal.gaps().iter().all(|gap| start.is_before(gap.latest)));
        // It may have been asked for less than is new.
        let verdict = event.check(&got);
        assert!(verdict.is_ok() || got.len() == limit && verdict != Err(Mismatch::Bytes));
    }
    Ok(())
}
