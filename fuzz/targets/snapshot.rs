//! Snapshots against the whole history of a ring. They always hold its newest bytes, never
//! overlap, and hold all that is new unless a lap left no mark.
#![no_main]

use aux_core::snapshot::Rule;
use aux_core::{Driver, Position};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

fn noise(position: u64) -> u8 {
    let mixed = position.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 31).wrapping_mul(mixed) >> 56).max(1) as u8
}

fn run(input: &mut Unstructured) -> Result<()> {
    let driver = *input.choose(&[Driver::IntelPt, Driver::Spe, Driver::Trbe, Driver::Etr])?;
    let counts_bytes = matches!(driver, Driver::Trbe | Driver::Etr);
    let (size, is_32_bit): (u64, bool) = (1 << input.int_in_range(4..=12)?, input.arbitrary()?);
    let (mut rule, mut ring) = (Rule::new(driver), vec![0; size as usize]);
    let (mut written, mut last_end, mut is_distinct) = (0_u64, 0, true);

    for _ in 0..input.len().min(8) {
        let fresh = match input.ratio(1, 8)? {
            true => input.arbitrary::<u32>()?.into(),
            false => input.int_in_range(0..=3 * size)?,
        };
        let (fill, limit): (Option<u8>, Option<u16>) = input.arbitrary()?;
        is_distinct &= fill.is_none();
        written += fresh;
        for position in written - fresh.min(size)..written {
            ring[(position % size) as usize] = fill.unwrap_or_else(|| noise(position));
        }
        let head = match driver {
            _ if counts_bytes && is_32_bit => written as i32 as u64,
            _ if counts_bytes => written,
            Driver::Spe if written > 0 => (written - 1) % size + 1,
            _ => written % size,
        };

        let limit = limit.map_or(usize::MAX, usize::from);
        let snapshot = rule.take(Position(head), &ring, limit);
        let (start, len) = (snapshot.position().0, snapshot.len() as u64);
        let mut oldest_first = ring.clone();
        oldest_first.rotate_left((written % size) as usize);
        assert_eq!(
            snapshot.slices().concat(),
            oldest_first[(size - len) as usize..]
        );
        assert!(start >= last_end && (start + len) % size == written % size);
        assert!(snapshot.len() <= limit && snapshot.is_empty() == (len == 0));
        last_end = start + len;

        let (new, limit) = (fresh.min(size), limit as u64);
        if counts_bytes {
            let expected = if new > limit { limit / 16 * 16 } else { new };
            assert_eq!(
                (last_end, len, snapshot.wrap_is_uncertain()),
                (written, expected, false)
            );
        } else if is_distinct {
            let mut whole = size;
            while driver == Driver::Spe && (written + size - whole) % (size / 2) != 0 {
                whole -= 1;
            }
            let expected = if new == size { whole } else { new };
            let in_doubt = snapshot.wrap_is_uncertain() && len == whole.min(limit);
            assert!(len == expected.min(limit) || in_doubt);
        }
    }
    Ok(())
}
