//! A driver model, or a bare producer, against a reader and a plain queue: the bytes out
//! are the bytes in, and every place where trace was dropped is in the ledger.
#![no_main]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64};

use aux_core::model::{Config, Hardware, Model, Step};
use aux_core::record::Aux;
use aux_core::{
    AuxFlags, Consumer, Counter, Driver, Gap, GapKind, Ledger, Position, Producer, Ring,
};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

const MAX_OPERATIONS: usize = 64;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let input = &mut Unstructured::new(data);
    let _ = match input.arbitrary() {
        Ok(true) => run::<AtomicU32>(input, 1 << 32),
        _ => run::<AtomicU64>(input, 0),
    };
});

fn run<C: Counter>(input: &mut Unstructured, wrap: u64) -> Result<()> {
    use Hardware::*;
    let hardware =
        [IntelPt, TrbeFill, TrbeWrap, Spe, Etr, IntelPtSingleEntry].get(input.choose_index(7)?);
    let page = 16 << input.int_in_range(0..=3)?;
    let mut buffer = vec![0xee; page << input.int_in_range(1..=4)?];
    let start = wrap.wrapping_sub(page as u64 * input.int_in_range(1..=40)?);
    let alignment = hardware.map_or(1, |hardware| hardware.driver().tail_alignment(page));
    let ring = Ring::<C>::new(&mut buffer)
        .unwrap()
        .starting_at(Position(start));
    let mut ring = ring.with_tail_alignment(alignment).unwrap();
    let (producer, consumer) = ring.split();
    let Some(&hardware) = hardware else {
        return bare(input, producer, consumer);
    };

    let mut config = Config::new(hardware, page, input.int_in_range(0..=producer.size())?);
    config.max_chunk = page << input.int_in_range(0..=4)?;
    config.alignment = 1 << input.int_in_range(0..=8)?;
    config.skid = input.int_in_range(0..=2 * page)?;
    let model = Model::new(config, producer);
    assert_eq!(model.is_ok(), config.alignment <= page);
    if let Ok(model) = model {
        Recording::new(hardware.driver(), model, consumer).run(input)?;
    }
    Ok(())
}

/// Numbered so that neither a lap nor a page repeats.
fn trace(serial: &mut u32, len: usize) -> Vec<u8> {
    let bytes = (*serial..).take(len).map(|n| (n % 251) as u8).collect();
    *serial += len as u32;
    bytes
}

fn bare<C: Counter>(
    input: &mut Unstructured,
    producer: Producer<C>,
    consumer: Consumer<C>,
) -> Result<()> {
    let size = producer.size();
    let hook = |_, len| assert!(len > 0);
    let mut producer = producer.with_cache_clean(hook);
    let mut consumer = consumer.with_cache_invalidate(hook);
    let (mut queue, mut serial) = (VecDeque::<u8>::new(), 0);
    for _ in 0..input.len().min(MAX_OPERATIONS) {
        let (len, room) = (input.int_in_range(0..=size + 1)?, size - queue.len());
        match input.choose_index(4)? {
            0 => {
                let mut grant = consumer.grant().unwrap();
                let oldest: Vec<_> = queue.drain(..len.min(queue.len())).collect();
                assert_eq!(grant.first(len).concat(), oldest);
                grant.release_first(len);
                assert_eq!(queue, grant.slices().concat());
            }
            1 => {
                assert_eq!(consumer.skip_to_head(), producer.position());
                queue.clear();
            }
            operation => {
                let Ok(mut segment) = producer.begin_for(len) else {
                    assert!(room <= 1);
                    continue;
                };
                let bytes = trace(&mut serial, len);
                assert_eq!(segment.write(0, &bytes), len.min(room));
                let (published, most) = match operation {
                    2 => (segment.skip(len).is_ok(), room - 1),
                    _ => (segment.end(len, AuxFlags::NONE).is_ok(), room),
                };
                assert_eq!(published, len <= most);
                queue.extend(bytes.into_iter().filter(|_| published));
            }
        }
        let unread = producer.position().since(consumer.published_tail());
        assert_eq!(unread, queue.len() as u64);
    }
    Ok(())
}

struct Recording<'a, C: Counter> {
    driver: Driver,
    model: Model<'a, C>,
    consumer: Consumer<'a, C>,
    serial: u32,

    // What the reader knows.
    records: Vec<Aux>,
    woken: bool,
    ledger: Ledger<4096>,

    // What is true.
    in_hardware: Vec<u8>,
    unread: VecDeque<u8>,
    head: Position,
    dropped_at: Vec<Position>,
}

impl<'a, C: Counter> Recording<'a, C> {
    fn new(driver: Driver, model: Model<'a, C>, consumer: Consumer<'a, C>) -> Self {
        Self {
            driver,
            model,
            head: consumer.position(),
            consumer,
            serial: 0,
            records: Vec::new(),
            woken: false,
            ledger: Ledger::new(),
            in_hardware: Vec::new(),
            unread: VecDeque::new(),
            dropped_at: Vec::new(),
        }
    }

    fn run(&mut self, input: &mut Unstructured) -> Result<()> {
        let size = self.consumer.size();
        self.drive(Model::start);
        for _ in 0..input.len().min(MAX_OPERATIONS) {
            match input.choose_index(3)? {
                0 => self.offer(input.int_in_range(0..=2 * size)?),
                1 => {
                    self.read(input.int_in_range(0..=size)?);
                    self.drive(Model::start);
                }
                _ => {
                    self.drive(Model::stop);
                    self.drive(Model::start);
                }
            }
            assert!(self.model.is_running() || self.woken, "stopped unannounced");
        }
        self.drive(Model::stop);
        self.read(size);
        assert!(self.in_hardware.is_empty() && self.unread.is_empty());

        let losses = self.ledger.gaps().iter().filter(|gap| gap.kind.is_loss());
        let logged: Vec<_> = losses.map(|gap| gap.position).collect();
        for position in &self.dropped_at {
            assert!(logged.contains(position), "silent loss at {position:?}");
        }
        assert_eq!(self.ledger.losses(), logged.len() as u64);
        Ok(())
    }

    fn offer(&mut self, len: usize) {
        let bytes = trace(&mut self.serial, len);
        let mut rest = &bytes[..];
        while !rest.is_empty() && self.model.is_running() {
            let step = self.model.trace(rest);
            assert!(step.taken > 0);
            self.in_hardware
                .extend(rest.split_off(..step.taken).unwrap());
            self.follow(&step);
        }
        if !rest.is_empty() {
            self.dropped_at.push(self.head);
        }
    }

    fn drive(&mut self, action: fn(&mut Model<'a, C>) -> Step) {
        let step = action(&mut self.model);
        self.follow(&step);
    }

    fn follow(&mut self, step: &Step) {
        assert!(!step.would_overwrite);
        self.in_hardware
            .extend(std::iter::repeat_n(0, step.padding));
        self.woken |= step.wake;
        self.records.extend(step.records());
        for record in step.records() {
            self.pad_to(Position(record.offset));
            self.head = self.head.advance(record.size);
            let discarded = self
                .in_hardware
                .len()
                .checked_sub(record.size as usize)
                .unwrap();
            let mut kept = std::mem::take(&mut self.in_hardware).split_off(discarded);
            if discarded > 0 {
                assert_eq!(self.driver, Driver::Etr);
                self.dropped_at.push(self.head);
                let barrier = 0x7fff_ffff_u32.to_le_bytes().repeat(4);
                kept.iter_mut()
                    .zip(barrier)
                    .for_each(|(byte, with)| *byte = with);
            }
            self.unread.extend(kept);
        }
        let grant = self.consumer.grant().unwrap();
        let head = grant.position().advance(grant.len() as u64);
        self.pad_to(head);
    }

    fn pad_to(&mut self, position: Position) {
        let len = position.since(self.head) as usize;
        let padding = match self.driver {
            Driver::Trbe => 0x70,
            Driver::Spe => 0,
            _ => return assert_eq!(len, 0),
        };
        assert!(len < self.consumer.size());
        self.unread.extend(std::iter::repeat_n(padding, len));
        self.head = position;
    }

    /// A recorder's pass, which may use nothing but the records and the ring.
    fn read(&mut self, most: usize) {
        self.woken = false;
        for record in self.records.drain(..) {
            let end = Position(record.offset).advance(record.size);
            for kind in GapKind::reported_by(record.flags) {
                self.ledger.log(Gap::new(kind, None, end, 0));
            }
        }
        let mut grant = self.consumer.grant().unwrap();
        if grant.ring_is_full() {
            let head = grant.position().advance(grant.len() as u64);
            self.ledger.log(Gap::new(GapKind::RingFull, None, head, 0));
        }
        assert_eq!(self.unread, grant.slices().concat());
        self.unread.drain(..most.min(grant.len()));
        grant.release_first(most);
    }
}
