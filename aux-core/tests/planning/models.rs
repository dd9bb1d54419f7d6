//! What each model writes, against a plain queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64};

use aux_core::model::{Config, Hardware, Model, Step};
use aux_core::{AuxFlags, Consumer, Counter, Position, Ring};
use proptest::prelude::*;

use crate::{any_hardware, seeded};

const PAGE: usize = 128;
const BARRIER_WORD: [u8; 4] = 0x7fff_ffff_u32.to_le_bytes();

#[derive(Clone, Copy, Debug)]
enum Action {
    Trace(usize),
    Stop,
    Start,
    Read(usize),
}

fn any_action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => (0..6 * PAGE).prop_map(Action::Trace),
        1 => Just(Action::Stop),
        2 => Just(Action::Start),
        2 => (0..8 * PAGE).prop_map(Action::Read),
    ]
}

/// What the ring should hold, worked out from the bytes taken and the records alone.
struct Oracle {
    hardware: Hardware,
    /// Taken by the hardware and not yet in a record.
    pending: Vec<u8>,
    /// From the read position to the end of the last record.
    expected: VecDeque<u8>,
    read: Position,
}

impl Oracle {
    fn pad_to(&mut self, len: usize) {
        if len > self.expected.len() {
            let padding = match self.hardware {
                Hardware::Spe => 0,
                Hardware::TrbeFill | Hardware::TrbeWrap => 0x70,
                other => panic!("{other:?} does not pad"),
            };
            self.expected.resize(len, padding);
        }
    }

    fn note(&mut self, step: &Step) {
        assert!(!step.would_overwrite);
        self.pending.extend(std::iter::repeat_n(0, step.padding));
        for record in step.records() {
            let start = record.offset.wrapping_sub(self.read.0) as u32 as usize;
            assert!(start >= self.expected.len(), "records overlap");
            self.pad_to(start);
            let truncated = record.flags.contains(AuxFlags::TRUNCATED);
            assert!(step.wake || !truncated);
            if self.hardware == Hardware::Etr && truncated {
                self.pending
                    .drain(..self.pending.len() - record.size as usize);
                for word in self.pending.chunks_mut(4).take(4) {
                    word.copy_from_slice(&BARRIER_WORD);
                }
            }
            assert_eq!(record.size as usize, self.pending.len());
            self.expected.extend(self.pending.drain(..));
        }
    }

    fn read<C: Counter>(&mut self, consumer: &mut Consumer<'_, C>, most: usize) {
        let mut grant = consumer.grant().unwrap();
        self.pad_to(grant.len());
        assert_eq!(self.expected, grant.slices().concat());
        let len = most.min(grant.len());
        grant.release_first(len);
        self.expected.drain(..len);
        self.read = self.read.advance(len as u64);
    }
}

fn check_against_a_queue<C: Counter>(config: Config, size: usize, start: u64, actions: &[Action]) {
    let mut buffer = vec![0xee; size];
    let ring = Ring::<C>::new(&mut buffer)
        .unwrap()
        .starting_at(Position(start));
    let mut ring = ring
        .with_tail_alignment(config.hardware.driver().tail_alignment(PAGE))
        .unwrap();
    let (producer, mut consumer) = ring.split();
    let mut model = Model::new(config, producer).unwrap();
    let mut oracle = Oracle {
        hardware: config.hardware,
        pending: Vec::new(),
        expected: VecDeque::new(),
        read: Position(start),
    };
    let mut source = (0..251).cycle();
    for &action in [Action::Start]
        .iter()
        .chain(actions)
        .chain(&[Action::Stop, Action::Read(size)])
    {
        match action {
            Action::Start => oracle.note(&model.start()),
            Action::Stop => oracle.note(&model.stop()),
            Action::Read(most) => oracle.read(&mut consumer, most),
            Action::Trace(len) => {
                let bytes: Vec<u8> = source.by_ref().take(len).collect();
                let was_running = model.is_running();
                let step = model.trace(&bytes);
                assert_eq!(step.taken > 0, was_running && len > 0);
                assert!(
                    step.wake || model.is_running() == was_running,
                    "it stopped unannounced"
                );
                oracle.pending.extend(&bytes[..step.taken]);
                oracle.note(&step);
            }
        }
    }
    assert!(oracle.pending.is_empty() && oracle.expected.is_empty());
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_bytes_read_are_the_bytes_taken_across_counter_wraps(
        hardware in prop_oneof![5 => any_hardware(), 1 => Just(Hardware::IntelPtSingleEntry)],
        order in 1..5u32,
        watermark in prop_oneof![(0..3u32).prop_map(|order| PAGE << order), 0..8 * PAGE],
        (alignment_order, skid) in (0..8u32, 0..2 * PAGE),
        pages_before_wrap in 0..20u64,
        actions in prop::collection::vec(any_action(), 0..60),
    ) {
        let mut config = Config::new(hardware, PAGE, watermark);
        (config.alignment, config.skid) = (1 << alignment_order, skid);
        let before = pages_before_wrap * PAGE as u64;
        check_against_a_queue::<AtomicU32>(config, PAGE << order, (1 << 32) - before - PAGE as u64, &actions);
        check_against_a_queue::<AtomicU64>(config, PAGE << order, 0u64.wrapping_sub(before), &actions);
    }
}

fn with_model<T>(
    config: Config,
    tail_alignment: usize,
    test: impl FnOnce(Model, Consumer) -> T,
) -> T {
    let mut buffer = [0xee; 8 * PAGE];
    let mut ring: Ring = Ring::new(&mut buffer)
        .unwrap()
        .with_tail_alignment(tail_alignment)
        .unwrap();
    let (producer, consumer) = ring.split();
    let mut model = Model::new(config, producer).unwrap();
    assert!(model.start().records().is_empty());
    test(model, consumer)
}

fn sizes_and_flags(step: &Step) -> Vec<(usize, AuxFlags)> {
    step.records()
        .iter()
        .map(|record| (record.size as usize, record.flags))
        .collect()
}

#[test]
fn pt_would_overwrite_unread_trace_only_after_an_unaligned_tail() {
    let restart = |tail_alignment| {
        with_model(
            Config::new(Hardware::IntelPt, PAGE, PAGE),
            tail_alignment,
            |mut pt, mut consumer| {
                let _ = pt.trace(&[1; PAGE]);
                consumer.grant().unwrap().release_first(10);
                while pt.is_running() && consumer.grant().unwrap().len() + 10 < 7 * PAGE {
                    let _ = pt.trace(&[1; PAGE]);
                }
                let _ = (pt.trace(&[1; 20]), pt.stop());
                pt.start().would_overwrite
            },
        )
    };
    assert!(restart(1));
    assert!(!restart(PAGE));
}

#[test]
fn a_full_ring_wakes_the_reader_without_a_record() {
    with_model(
        Config::new(Hardware::IntelPt, PAGE, 8 * PAGE),
        PAGE,
        |mut pt, mut consumer| {
            assert_eq!(
                sizes_and_flags(&pt.trace(&[1; 9 * PAGE])),
                [(8 * PAGE, AuxFlags::TRUNCATED)]
            );
            let refused = pt.start();
            assert!(refused.wake && refused.records().is_empty() && !pt.is_running());
            consumer.grant().unwrap().release();
            assert!(!pt.start().wake && pt.is_running());
        },
    );
}

#[test]
fn trbe_in_fill_mode_survives_a_half_with_an_extra_pause() {
    with_model(
        Config::new(Hardware::TrbeFill, PAGE, 4 * PAGE),
        1,
        |mut trbe, mut consumer| {
            for pages in [4, 3, 1] {
                let step = trbe.trace(&[1; 8 * PAGE]);
                assert_eq!(
                    sizes_and_flags(&step),
                    [(pages * PAGE, AuxFlags::COLLISION | AuxFlags::CORESIGHT_RAW)]
                );
                if step.wake {
                    consumer.grant().unwrap().release();
                }
            }
        },
    );
}

#[test]
fn spe_out_of_room_pads_the_rest_and_truncates_an_empty_record() {
    with_model(
        Config::new(Hardware::Spe, PAGE, 8 * PAGE),
        1,
        |mut spe, mut consumer| {
            let step = spe.trace(&[1; 8 * PAGE]);
            assert_eq!(
                sizes_and_flags(&step),
                [(7 * PAGE, AuxFlags::NONE), (0, AuxFlags::TRUNCATED)]
            );
            assert_eq!(
                consumer.grant().unwrap().slices()[0][7 * PAGE..],
                [0; PAGE - 1]
            );
        },
    );
}

#[test]
fn a_run_too_short_to_start_becomes_padding() {
    for (hardware, padding) in [(Hardware::TrbeFill, 0x70), (Hardware::Spe, 0)] {
        with_model(
            Config::new(hardware, PAGE, PAGE),
            1,
            |mut model, mut consumer| {
                let _ = (model.trace(&[1; PAGE - 63]), model.stop());
                assert!(model.start().wake);
                assert_eq!(
                    consumer.grant().unwrap().slices()[0][PAGE - 63..],
                    [padding; 63]
                );
            },
        );
    }
}

#[test]
fn etr_delivers_nothing_until_it_stops() {
    with_model(
        Config::new(Hardware::Etr, PAGE, PAGE),
        1,
        |mut etr, mut consumer| {
            assert!(!etr.trace(&[1; 20 * PAGE]).wake);
            assert!(consumer.grant().unwrap().is_empty());
            assert_eq!(
                sizes_and_flags(&etr.stop()),
                [(8 * PAGE - 16, AuxFlags::TRUNCATED)]
            );
        },
    );
}

#[test]
fn impossible_parameters_are_refused_by_name() {
    let refused = |change: fn(&mut Config)| {
        let mut config = Config::new(Hardware::Spe, PAGE, 0);
        change(&mut config);
        let mut buffer = [0; 8 * PAGE];
        let mut ring: Ring = Ring::new(&mut buffer).unwrap();
        Model::new(config, ring.split().0)
            .err()
            .inspect(|error| {
                assert!(
                    error
                        .to_string()
                        .contains(&format!("{} of {} bytes", error.field, error.bytes))
                )
            })
            .map(|error| error.field)
    };
    assert_eq!(refused(|_| ()), None);
    assert_eq!(refused(|config| config.page = 100), Some("page"));
    assert_eq!(refused(|config| config.page = 16 * PAGE), Some("page"));
    assert_eq!(
        refused(|config| config.max_chunk = PAGE / 2),
        Some("max_chunk")
    );
    assert_eq!(refused(|config| config.alignment = 0), Some("alignment"));
}
