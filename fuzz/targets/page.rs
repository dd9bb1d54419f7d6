//! A control page and rings that hold anything, against 128-bit arithmetic and a flat
//! copy of the records.
#![no_main]

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use aux_core::record::{Body, Records, kind};
use aux_core::{Consumer, ControlPage, MmapPage, Position, Width};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use zerocopy::{FromZeros, IntoBytes};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

fn run(input: &mut Unstructured) -> Result<()> {
    let (width, range) = *input.choose(&[(Width::Bits32, 1 << 32), (Width::Bits64, 1 << 64)])?;
    let (is_aux, cycles): (bool, u64) = input.arbitrary()?;
    let alignment = if is_aux {
        input.int_in_range(0..=64)?
    } else {
        1
    };
    let size = (1 << input.int_in_range(0..=9)?) + usize::from(input.ratio(1, 16)?);
    let moves: [(i16, u64, bool, u16); 3] = input.arbitrary()?;

    let mut page = MmapPage::new_zeroed();
    input.fill_buffer(&mut page.as_mut_bytes()[..96])?;
    input.fill_buffer(&mut page.as_mut_bytes()[1024..])?;
    // On the heap and exactly this long, so that a sanitizer sees any stray slice.
    let mut ring = vec![0; size];
    input.fill_buffer(&mut ring)?;

    let copy = page.clone();
    let page = &raw mut page;
    // SAFETY: from here on the page is reached only through this pointer. The ring outlives
    // its one consumer and is never written.
    let (mut live, consumer, head, tail) = unsafe {
        let (live, ring) = (
            ControlPage::new(NonNull::new_unchecked(page)),
            NonNull::from(&ring[..]),
        );
        let (consumer, head, tail) = match is_aux {
            true => (
                live.aux_consumer(ring, width, alignment),
                &raw mut (*page).aux_head,
                &raw mut (*page).aux_tail,
            ),
            false => (
                live.data_consumer(ring, width),
                &raw mut (*page).data_head,
                &raw mut (*page).data_tail,
            ),
        };
        (
            live,
            consumer,
            AtomicU64::from_ptr(head),
            AtomicU64::from_ptr(tail),
        )
    };
    live.announce_aux(cycles, cycles);
    assert_eq!(live.aux_head(), Position(copy.aux_head));
    check_time(&live, &copy, cycles);

    let is_sane = size.is_power_of_two() && alignment.is_power_of_two() && 2 * alignment <= size;
    assert_eq!(consumer.is_ok(), is_sane);
    let mut consumer: Consumer = match consumer {
        Ok(consumer) => consumer,
        Err(error) => {
            assert!(error.to_string().contains(&size.to_string()));
            return Ok(());
        }
    };

    let ahead = |to: u64, from: u64| (i128::from(to) - i128::from(from)).rem_euclid(range);
    let mut newest = tail.load(SeqCst);
    for (step, wild, is_wild, release) in moves {
        let (old_tail, read) = (tail.load(SeqCst), consumer.position());
        let new_head = if is_wild {
            wild
        } else {
            newest.wrapping_add_signed(step.into())
        };
        head.store(new_head, SeqCst);
        let possible =
            (ahead(newest, old_tail)..=size as i128).contains(&ahead(new_head, old_tail));
        match consumer.grant() {
            Ok(mut grant) => {
                assert!(possible);
                let from_read = ring.iter().cycle().skip(read.0 as usize % size);
                let flat: Vec<u8> = from_read
                    .take(ahead(new_head, read.0) as usize)
                    .copied()
                    .collect();
                assert_eq!(grant.slices().concat(), flat);
                assert_eq!(grant.is_empty(), flat.is_empty());
                assert_eq!(
                    read.unwrap_near(new_head, width),
                    read.advance(flat.len() as u64)
                );
                check_records(Records::new(grant.slices()), &flat);
                grant.release_first(release.into());
            }
            Err(overrun) => {
                assert!(!possible, "{overrun}");
                assert!(overrun.to_string().contains(&format!("{new_head:#x}")));
                assert_eq!(ahead(consumer.skip_to_head().0, new_head), 0);
            }
        }
        newest = new_head;
        assert!(consumer.position().since(Position(tail.load(SeqCst))) < alignment as u64);
    }
    Ok(())
}

fn check_time(live: &ControlPage, copy: &MmapPage, cycles: u64) {
    assert_eq!(live.time_conv(), copy.time_conv());
    if let Some(conv) = copy.time_conv() {
        let extended = conv
            .cycles
            .wrapping_add(cycles.wrapping_sub(conv.cycles) & conv.mask);
        let product = u128::from(extended) * u128::from(copy.time_mult);
        let scaled = 2_u128
            .checked_pow(copy.time_shift.into())
            .map_or(0, |unit| product / unit);
        assert_eq!(
            conv.nanoseconds(cycles),
            (u128::from(copy.time_zero) + scaled) as u64
        );
    }
}

fn check_records(mut records: Records, mut flat: &[u8]) {
    while !flat.is_empty() {
        let size = flat
            .get(6..8)
            .map_or(0, |size| u16::from_ne_bytes([size[0], size[1]]));
        let found = records.next().unwrap();
        let Some(bytes) = flat.split_off(..size.into()).filter(|_| size >= 8) else {
            assert!(
                found
                    .unwrap_err()
                    .to_string()
                    .contains(&format!("claims {size} bytes"))
            );
            break;
        };
        let record = found.unwrap();
        assert_eq!(record.slices().concat(), bytes);
        assert_eq!(record.contiguous(&mut [0; 512]), Some(bytes));
        assert_eq!(record.header().as_bytes(), &bytes[..8]);
        let (kind, body) = match &record.body() {
            Body::Aux(body) => (kind::AUX, body.as_bytes().to_vec()),
            Body::ItraceStart(body) => (kind::ITRACE_START, body.as_bytes().to_vec()),
            Body::AuxOutputHwId(body) => (kind::AUX_OUTPUT_HW_ID, body.as_bytes().to_vec()),
            Body::Lost(body) => (kind::LOST, body.as_bytes().to_vec()),
            Body::Comm(body) => (kind::COMM, body.as_bytes().to_vec()),
            Body::Fork(body) => (kind::FORK, body.as_bytes().to_vec()),
            Body::Exit(body) => (kind::EXIT, body.as_bytes().to_vec()),
            Body::Mmap2(body) => (kind::MMAP2, body.as_bytes().to_vec()),
            _ => continue,
        };
        assert!(record.header().kind == kind && bytes[8..].starts_with(&body));
    }
    assert!(records.next().is_none());
}
