use aux_core::record::Aux;
use aux_core::{AuxFlags, Position, Ring};

use crate::trace::{consume, produce};

#[test]
fn reader_is_woken_as_the_head_passes_each_multiple_of_the_watermark() {
    for (asked, watermark) in [(0, 16), (1, 1), (5, 5), (8, 8), (32, 32), (100, 100)] {
        for start in [0, 7, 31] {
            let mut buffer = [0; 32];
            let mut ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(start));
            let (producer, mut consumer) = ring.split();
            let mut producer = producer.with_watermark(asked);
            for len in (0..=32).chain([1; 40]) {
                let before = producer.position().0;
                let next = (before / watermark + 1) * watermark;
                assert_eq!(producer.begin().unwrap().wakeup(), Position(next));
                let wake = produce(&mut producer, len).wake;
                assert_eq!(wake, before + len as u64 >= next);
                consume(&mut consumer, len);
            }
        }
    }
}

#[test]
fn empty_segment_has_a_record_only_if_it_reports_a_gap() {
    let mut buffer = [0; 16];
    let mut ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(3));
    let (mut producer, _) = ring.split();
    for (flags, recorded, wake) in [
        (AuxFlags::NONE, false, false),
        (AuxFlags::OVERWRITE | AuxFlags::CORESIGHT_RAW, false, false),
        (AuxFlags::PARTIAL, true, false),
        (AuxFlags::COLLISION, true, false),
        (AuxFlags::TRUNCATED | AuxFlags::TRUNCATED, true, true),
    ] {
        let ended = producer.begin().unwrap().end(0, flags).unwrap();
        let record = Aux {
            offset: 3,
            size: 0,
            flags,
        };
        assert_eq!(
            (ended.record, ended.wake),
            (recorded.then_some(record), wake)
        );
    }
}

#[test]
fn padding_moves_the_head_and_wakes_but_is_in_no_record() {
    let mut buffer = [0; 16];
    let mut ring: Ring = Ring::new(&mut buffer).unwrap();
    let (mut producer, mut consumer) = ring.split();
    let mut segment = producer.begin().unwrap();
    assert_eq!((segment.skip(7), segment.skip(1)), (Ok(false), Ok(true)));
    assert_eq!(consumer.grant().unwrap().len(), 8);
    let record = segment.end(2, AuxFlags::NONE).unwrap().record.unwrap();
    assert_eq!((record.offset, record.size), (8, 2));
}

#[test]
fn segment_sees_the_tail_only_as_it_begins() {
    let mut buffer = [0; 16];
    let mut ring: Ring = Ring::new(&mut buffer).unwrap();
    let (mut producer, mut consumer) = ring.split();
    produce(&mut producer, 10);
    assert_eq!(producer.begin().unwrap().free(), 5);
    consume(&mut consumer, 10);
    let error = producer.resume().end(7, AuxFlags::NONE).unwrap_err();
    assert_eq!(error.to_string(), "7 bytes do not fit a segment of 6");
    produce(&mut producer, 15);
    assert_eq!(
        producer.begin().err().unwrap().to_string(),
        "the ring is full"
    );
}

#[test]
fn segment_for_a_known_length_looks_at_the_tail_only_when_short_of_room() {
    for (written, wanted, free) in [(10, 5, 5), (10, 6, 15), (14, 0, 1), (15, 0, 15)] {
        let mut buffer = [0; 16];
        let mut ring: Ring = Ring::new(&mut buffer).unwrap();
        let (mut producer, mut consumer) = ring.split();
        produce(&mut producer, written);
        consume(&mut consumer, written);
        assert_eq!(producer.begin_for(wanted).unwrap().free(), free);
    }
}

#[test]
fn write_lands_at_every_offset_and_stops_at_the_end_of_the_room() {
    for start in 0..8 {
        for offset in 0..10 {
            let mut buffer = [0; 8];
            let mut ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(start));
            let (mut producer, _) = ring.split();
            let mut segment = producer.begin().unwrap();
            let written = segment.write(offset, &[1, 2, 3]);
            assert_eq!(written, 8_usize.saturating_sub(offset).min(3));
            let mut expected = [0; 12];
            expected[offset..][..3].copy_from_slice(&[1, 2, 3]);
            assert_eq!(segment.slices().concat(), expected[..8]);
        }
    }
}
