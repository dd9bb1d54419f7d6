//! Tests two readers on a fake event, and finds the faults of the one that masks its positions.

use aux_core::model::{FakeEvent, Hardware, Mismatch, Setup};
use aux_core::{Position, Width};

type Reader = fn(&FakeEvent) -> Vec<u8>;

/// A common mistake: it compares offsets in the ring, where it should subtract positions.
fn masked(event: &FakeEvent) -> Vec<u8> {
    let (page, ring) = (event.page(), event.aux());
    let [tail, head] = [page.aux_tail, page.aux_head].map(|at| at as usize % ring.len());
    event.set_aux_tail(page.aux_head);
    ring[tail.min(head)..tail.max(head)].to_vec()
}

/// It subtracts in 32 bits, which suits every kernel while the ring is under 4 GiB.
fn sound(event: &FakeEvent) -> Vec<u8> {
    let (page, ring) = (event.page(), event.aux());
    let len = page.aux_head.wrapping_sub(page.aux_tail) as u32;
    event.set_aux_tail(page.aux_head);
    let from_tail = ring
        .iter()
        .cycle()
        .skip(page.aux_tail as usize % ring.len());
    from_tail.take(len as usize).copied().collect()
}

/// Traces each of `runs` in a ring of 32 KiB, and reads after each.
fn try_on(reader: Reader, start: u64, runs: &[usize]) -> Result<(), Mismatch> {
    let mut setup = Setup::new(Hardware::IntelPt);
    (setup.start, setup.width) = (Position(start), Width::Bits32);
    let mut memory = vec![0; setup.memory_bytes()];
    let mut event = FakeEvent::new(&mut memory, setup).expect("the sizes are powers of two");
    runs.iter().try_for_each(|&bytes| {
        event.enable();
        event.run(bytes);
        event.disable();
        let got = reader(&event);
        event.check(&got)
    })
}

const CASES: [(&str, u64, &[usize]); 4] = [
    ("a short run", 0, &[8192]),
    ("a full ring", 0, &[40_000]),
    ("a read that wraps", 0, &[24_576, 16_384]),
    ("a head that passes 2^32", (1 << 32) - 8192, &[16_384]),
];

fn main() {
    for (case, start, runs) in CASES {
        for (name, reader) in [("masked", masked as Reader), ("sound", sound)] {
            match try_on(reader, start, runs) {
                Ok(()) => println!("{name}, {case}: every byte"),
                Err(mismatch) => println!("{name}, {case}: {mismatch}"),
            }
        }
    }
}

#[test]
fn only_the_masked_reader_takes_a_full_ring_for_empty_and_misreads_a_wrap() {
    let verdicts = |reader| CASES.map(|(_, start, runs)| try_on(reader, start, runs));
    assert_eq!(verdicts(sound), [Ok(()); 4]);
    let [short, full, wrapped, _] = verdicts(masked);
    assert_eq!((short, wrapped), (Ok(()), Err(Mismatch::Bytes)));
    let (expected, got) = (32 << 10, 0);
    assert_eq!(full, Err(Mismatch::Length { expected, got }));
}
