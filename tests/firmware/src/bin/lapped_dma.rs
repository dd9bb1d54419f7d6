//! Reads a circular DMA buffer, and is lapped once on purpose. A timer interrupt stands in for
//! the channel, and writes numbered words.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use aux_core::dma::{DmaConsumer, Registers};
use cortex_m::asm::{dsb, wfi};
use cortex_m_rt::{entry, exception};

const SIZE: usize = 256;
const CACHE_LINE: usize = 32;

#[repr(align(32))]
struct Buffer([AtomicU8; SIZE]);

static BUFFER: Buffer = Buffer([const { AtomicU8::new(0xff) }; SIZE]);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
static WRAPPED: AtomicBool = AtomicBool::new(false);

#[exception]
fn SysTick() {
    let written = WRITTEN.load(Relaxed);
    let word = (written as u32 / 4).to_le_bytes();
    for (cell, byte) in BUFFER.0[written % SIZE..].iter().zip(word) {
        cell.store(byte, Relaxed);
    }
    WRITTEN.store(written + 4, Relaxed);
    if (written + 4).is_multiple_of(SIZE) {
        WRAPPED.store(true, Relaxed);
    }
}

struct Channel;

impl Registers for Channel {
    const BURST: usize = 4;

    fn offset(&mut self) -> usize {
        WRITTEN.load(Relaxed) % SIZE
    }

    fn take_wrap(&mut self) -> bool {
        let wrapped = WRAPPED.load(Relaxed);
        if wrapped {
            WRAPPED.store(false, Relaxed);
        }
        wrapped
    }
}

/// Where a part with a data cache invalidates it by address. This one has none.
fn invalidate(start: *const u8, len: usize) {
    defmt::assert!((start.addr() | len).is_multiple_of(CACHE_LINE));
    dsb();
}

#[entry]
fn main() -> ! {
    let consumer = defmt::unwrap!(DmaConsumer::new(&BUFFER.0, Channel));
    let mut consumer = defmt::unwrap!(consumer.with_cache_invalidate(invalidate, CACHE_LINE));
    firmware::start_ticks();

    let (mut next, mut skipped, mut wrong, mut has_slept) = (0, 0, 0_u32, false);
    let (mut room, mut after_gap) = ([0; 64], false);
    while next < 1000 {
        wfi();
        if next > 100 && !core::mem::replace(&mut has_slept, true) {
            let until = WRITTEN.load(Relaxed) + 2 * SIZE + 40;
            while WRITTEN.load(Relaxed) < until {
                wfi();
            }
        }
        let copied = consumer.read(&mut room);
        after_gap |= copied.gap.is_some();
        for word in copied.bytes.as_chunks().0 {
            // A word is the next one, or after a gap a later one. It is never an old one.
            let word = u32::from_le_bytes(*word);
            wrong += u32::from(word < next || word > next && !after_gap);
            skipped += word.saturating_sub(next);
            (next, after_gap) = (word.saturating_add(1), false);
        }
    }
    defmt::println!("lapped: {}, {} words wrong", skipped > 0, wrong);
    semihosting::process::exit(0)
}
