use aux_core::snapshot::{Rule, Snapshot};
use aux_core::{Driver, Position};

use crate::trace;

const SIZE: usize = 8192;
const ALL: usize = usize::MAX;

/// Hardware that overwrites its ring, and the rule that reads it.
struct Recorder {
    driver: Driver,
    rule: Rule,
    ring: Vec<u8>,
    written: Vec<u8>,
}

impl Recorder {
    fn new(driver: Driver, size: usize) -> Self {
        Self {
            driver,
            rule: Rule::new(driver),
            ring: vec![0; size],
            written: Vec::new(),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> &mut Self {
        let size = self.ring.len();
        for &byte in bytes {
            self.ring[self.written.len() % size] = byte;
            self.written.push(byte);
        }
        self
    }

    fn trace(&mut self, len: usize) -> &mut Self {
        self.write(&trace::at(Position(self.written.len() as u64), len))
    }

    fn take(&mut self, limit: usize) -> Snapshot<'_> {
        let (total, size) = (self.written.len(), self.ring.len());
        let head = match self.driver {
            Driver::IntelPt => total % size,
            Driver::Spe if total > 0 => (total - 1) % size + 1,
            _ => total,
        };
        self.rule.take(Position(head as u64), &self.ring, limit)
    }

    /// Checks that a snapshot is the newest bytes; gives its position, length and doubt.
    #[track_caller]
    fn check(&mut self, limit: usize) -> (usize, usize, bool) {
        let snapshot = self.take(limit);
        let bytes = snapshot.slices().concat();
        assert_eq!(snapshot.len(), bytes.len());
        assert_eq!(snapshot.is_empty(), bytes.is_empty());
        let position = snapshot.position().0 as usize;
        let seen = (position, bytes.len(), snapshot.wrap_is_uncertain());
        let unwritten = vec![0; if seen.2 { self.ring.len() } else { 0 }];
        let history = [&unwritten[..], &self.written].concat();
        assert!(history.ends_with(&bytes), "wrong bytes in {seen:?}");
        seen
    }
}

const DRIVERS: [Driver; 4] = [Driver::IntelPt, Driver::Spe, Driver::Trbe, Driver::Etr];

#[test]
fn ring_that_has_not_wrapped_gives_only_what_was_traced() {
    for driver in DRIVERS {
        let mut recorder = Recorder::new(driver, SIZE);
        assert_eq!(recorder.check(ALL), (0, 0, false));
        assert_eq!(recorder.trace(300).check(ALL), (0, 300, false));
        assert_eq!(recorder.trace(50).check(ALL), (300, 50, false));
    }
}

#[test]
fn snapshot_after_a_wrap_is_not_repeated() {
    for driver in DRIVERS {
        let mut recorder = Recorder::new(driver, SIZE);
        let end = SIZE + SIZE / 2;
        assert_eq!(recorder.trace(end).check(ALL), (SIZE / 2, SIZE, false));
        assert_eq!(recorder.trace(100).check(ALL), (end, 100, false));
        assert_eq!(recorder.check(ALL), (end + 100, 0, false));
    }
}

#[test]
fn whole_lap_between_snapshots_is_not_taken_for_none() {
    for driver in DRIVERS {
        let mut recorder = Recorder::new(driver, SIZE);
        for lap in 0..3 {
            assert_eq!(recorder.trace(SIZE).check(ALL), (lap * SIZE, SIZE, false));
        }
    }
}

#[test]
fn pt_gives_the_new_bytes_for_every_pair_of_lengths() {
    const SIZE: usize = 64;
    for first in 1..2 * SIZE {
        for second in 0..2 * SIZE {
            let mut pt = Recorder::new(Driver::IntelPt, SIZE);
            let (_, len, _) = pt.trace(first).check(ALL);
            assert_eq!(len, first.min(SIZE));
            let (position, len, uncertain) = pt.trace(second).check(ALL);
            if uncertain {
                // Too little is left of the first snapshot to compare.
                assert!(second % SIZE > SIZE - 16, "{first} then {second}");
                assert_eq!(len, SIZE);
                assert!(position >= first);
            } else {
                assert_eq!(len, second.min(SIZE), "{first} then {second}");
                assert_eq!(position + len, first + second);
            }
        }
    }
}

#[test]
fn lap_that_ends_in_zeros_is_found() {
    let mut pt = Recorder::new(Driver::IntelPt, SIZE);
    pt.trace(SIZE - 4096).write(&[0; 4096]).trace(300);
    assert_eq!(pt.check(ALL), (300, SIZE, false));
}

#[test]
fn zeros_that_could_be_padding_leave_the_wrap_uncertain() {
    for (zeros, uncertain) in [(1, true), (2048, true), (2049, false)] {
        let mut pt = Recorder::new(Driver::IntelPt, SIZE);
        let len = SIZE - zeros;
        assert_eq!(pt.trace(len).check(ALL), (0, len, uncertain));
    }
    let mut pt = Recorder::new(Driver::IntelPt, SIZE);
    pt.trace(SIZE - 512).write(&[0; 512]).trace(SIZE - 100);
    assert_eq!(pt.check(ALL), (0, SIZE - 100, true));
}

#[test]
fn uniform_trace_is_given_whole_and_uncertain() {
    let mut pt = Recorder::new(Driver::IntelPt, SIZE);
    assert_eq!(pt.write(&[0xfe; SIZE]).check(ALL), (0, SIZE, false));
    assert_eq!(pt.write(&[0xfe; 8]).check(ALL), (SIZE + 8, SIZE, true));
}

#[test]
fn lap_of_a_loop_is_found_by_one_byte_64_kib_back() {
    const SIZE: usize = 256 << 10;
    let mut lap: Vec<u8> = (1..=4).cycle().take(SIZE).collect();
    let mut pt = Recorder::new(Driver::IntelPt, SIZE);
    assert_eq!(pt.write(&lap).check(ALL), (0, SIZE, false));
    lap[SIZE - (64 << 10)] = 9;
    assert_eq!(pt.write(&lap).check(ALL), (SIZE, SIZE, false));
}

#[test]
fn lap_is_found_when_it_only_reorders_bytes() {
    let mut pt = Recorder::new(Driver::IntelPt, 16);
    assert_eq!(pt.write(b"abcdefghijklmnop").check(ALL), (0, 16, false));
    assert_eq!(pt.write(b"bacdefghijklmnop").check(ALL), (16, 16, false));
}

#[test]
fn lap_is_found_when_it_changes_any_one_bit() {
    for bit in 0..16 * 8 {
        let (mut pt, mut lap) = (Recorder::new(Driver::IntelPt, 16), *b"abcdefghijklmnop");
        pt.write(&lap).check(ALL);
        lap[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(pt.write(&lap).check(ALL), (16, 16, false));
    }
}

#[test]
fn debug_output_shows_no_trace() {
    let snapshot = Rule::new(Driver::Etr).take(Position(32), &[7; 64], ALL);
    let expected = "Snapshot { position: Position(0), len: 32, wrap_is_uncertain: false, .. }";
    assert_eq!(format!("{snapshot:?}"), expected);
}

#[test]
fn spe_starts_at_a_half_of_the_ring_after_a_lap() {
    const HALF: usize = SIZE / 2;
    for (past, start) in [(1, HALF), (HALF - 1, HALF), (HALF, HALF), (HALF + 1, SIZE)] {
        let mut spe = Recorder::new(Driver::Spe, SIZE);
        let end = SIZE + past;
        assert_eq!(spe.trace(end).check(ALL), (start, end - start, false));
    }
}

#[test]
fn limit_keeps_the_newest_bytes_and_coresight_frames_whole() {
    for (driver, kept) in DRIVERS.into_iter().zip([100, 100, 96, 96]) {
        let mut recorder = Recorder::new(driver, SIZE);
        let end = SIZE + 32;
        assert_eq!(recorder.trace(end).check(100), (end - kept, kept, false));
        assert_eq!(recorder.trace(100).check(100), (end, 100, false));
    }
}

#[test]
fn coresight_positions_are_the_kernels_past_4_gib() {
    let ring = [0; 4096];
    let of_32_bits: fn(u64) -> u64 = |head| head as i32 as u64;
    let of_64_bits: fn(u64) -> u64 = |head| head;
    for (publish, longest) in [(of_32_bits, 0xf000_0000), (of_64_bits, 0x7_0000_0010)] {
        let mut rule = Rule::new(Driver::Etr);
        let mut head = 0;
        for step in [0x7fff_ff00, 0x200, 0, longest, 16].repeat(8) {
            head += step;
            let snapshot = rule.take(Position(publish(head)), &ring, ALL);
            let len = step.min(4096);
            assert_eq!(snapshot.len() as u64, len);
            assert_eq!(snapshot.position(), Position(head - len));
        }
    }
}
