use aux_core::record::{
    Aux, AuxOutputHwId, Body, Comm, Header, ItraceStart, Lost, Mmap2, Records, Task, kind,
};
use aux_core::{AuxFlags, Position, Ring};

/// A record of `kind` whose fields have the widths given, and the values 1, 2, 3 and so on.
fn record(kind: u32, widths: &[usize]) -> Vec<u8> {
    let size = 8 + widths.iter().sum::<usize>() as u16;
    let mut bytes = [
        &kind.to_ne_bytes()[..],
        &2_u16.to_ne_bytes(),
        &size.to_ne_bytes(),
    ]
    .concat();
    for (value, width) in (1_u32..).zip(widths) {
        match width {
            4 => bytes.extend(value.to_ne_bytes()),
            _ => bytes.extend(u64::from(value).to_ne_bytes()),
        }
    }
    bytes
}

/// Field order and widths are those documented in `linux/perf_event.h`.
fn one_of_each() -> Vec<(Vec<u8>, Body)> {
    let task = Task {
        pid: 1,
        ppid: 2,
        tid: 3,
        ptid: 4,
        time: 5,
    };
    let mmap2 = Mmap2 {
        pid: 1,
        tid: 2,
        addr: 3,
        len: 4,
        pgoff: 5,
        maj: 6,
        min: 7,
        ino: 8,
        ino_generation: 9,
        prot: 10,
        flags: 11,
    };
    let aux = Aux {
        offset: 1,
        size: 2,
        flags: AuxFlags(3),
    };
    let (start, id) = (ItraceStart { pid: 1, tid: 2 }, AuxOutputHwId { hw_id: 1 });
    vec![
        (record(kind::AUX, &[8; 3]), Body::Aux(aux)),
        (
            record(kind::ITRACE_START, &[4; 2]),
            Body::ItraceStart(start),
        ),
        (
            record(kind::AUX_OUTPUT_HW_ID, &[8]),
            Body::AuxOutputHwId(id),
        ),
        (
            record(kind::LOST, &[8; 2]),
            Body::Lost(Lost { id: 1, lost: 2 }),
        ),
        (
            record(kind::COMM, &[4, 4, 8]),
            Body::Comm(Comm { pid: 1, tid: 2 }),
        ),
        (record(kind::FORK, &[4, 4, 4, 4, 8]), Body::Fork(task)),
        (record(kind::EXIT, &[4, 4, 4, 4, 8]), Body::Exit(task)),
        (
            record(kind::MMAP2, &[4, 4, 8, 8, 8, 4, 4, 8, 8, 4, 4, 8]),
            Body::Mmap2(mmap2),
        ),
        (record(kind::SAMPLE, &[]), Body::Other),
        (record(kind::AUX, &[8; 2]), Body::Other),
    ]
}

#[test]
fn records_are_read_whole_wherever_the_ring_wraps() {
    let expected = one_of_each();
    let stream: Vec<u8> = expected
        .iter()
        .flat_map(|(bytes, _)| bytes.clone())
        .collect();
    for start in 0..512 {
        let mut buffer = [0; 512];
        let mut ring: Ring = Ring::new(&mut buffer).unwrap().starting_at(Position(start));
        let (mut producer, mut consumer) = ring.split();
        let mut segment = producer.begin().unwrap();
        let written = segment.write(0, &stream);
        segment.end(written, AuxFlags::NONE).unwrap();

        let grant = consumer.grant().unwrap();
        let records: Vec<_> = Records::new(grant.slices())
            .take(99)
            .map(Result::unwrap)
            .collect();
        assert_eq!(records.len(), expected.len());
        for (record, (bytes, body)) in records.iter().zip(&expected) {
            assert_eq!(record.body(), *body);
            assert_eq!(record.read::<Header>(0), Some(record.header()));
            assert_eq!(record.slices().concat(), *bytes);
            assert_eq!(record.contiguous(&mut [0; 80]), Some(&bytes[..]));
            let last = bytes.len() - 8;
            assert_eq!(record.read::<[u8; 8]>(last).unwrap(), bytes[last..]);
            assert_eq!(record.read::<u64>(last + 1), None);
            assert_eq!(record.read::<u8>(usize::MAX), None);
        }
    }
}

#[test]
fn scratch_is_needed_only_for_a_record_that_straddles_the_wrap() {
    let bytes = record(kind::LOST, &[8; 2]);
    for cut in 0..=bytes.len() {
        let record = Records::new(bytes.split_at(cut).into())
            .next()
            .unwrap()
            .unwrap();
        let in_place = cut == 0 || cut == bytes.len();
        assert_eq!(record.contiguous(&mut [0; 23]).is_some(), in_place);
    }
}

#[test]
fn malformed_record_is_reported_once_and_ends_the_walk() {
    for (claimed, present, reported) in [(0, 24, 0), (7, 24, 7), (25, 24, 25), (24, 7, 0)] {
        let good = record(kind::LOST, &[8; 2]);
        let mut bad = good.clone();
        bad[6..8].copy_from_slice(&u16::to_ne_bytes(claimed));
        let mut records = Records::new([&good, &bad[..present]]);
        assert!(records.next().unwrap().is_ok());
        let error = records.next().unwrap().unwrap_err();
        let message = format!("a record claims {reported} bytes where {present} are left");
        assert_eq!(error.to_string(), message);
        assert!(records.next().is_none());
    }
}
