//! A timer interrupt fills a ring and the main loop drains it, on a core without 64-bit
//! atomics, while the ring's 32-bit counters wrap.
#![no_std]
#![no_main]

mod ring;

use core::cell::RefCell;

use aux_core::{Consumer, Overrun, Position, Producer};
use cortex_m::interrupt::{self, Mutex};
use cortex_m_rt::{entry, exception};
use semihosting::process::exit;

const TOTAL: u64 = 128 << 10;
const START: Position = Position((1 << 32) - TOTAL / 2);

/// Hands the producer to the interrupt, which then owns it and takes no lock.
static HANDOVER: Mutex<RefCell<Option<Producer>>> = Mutex::new(RefCell::new(None));

/// The trace: a pattern that no whole number of laps repeats.
fn byte_at(position: Position) -> u8 {
    (position.since(START) as u32 % 251) as u8
}

#[exception]
fn SysTick() {
    static mut PRODUCER: Option<Producer<'static>> = None;
    let Some(producer) = PRODUCER else {
        *PRODUCER = interrupt::free(|token| HANDOVER.borrow(token).take());
        return;
    };
    let position = producer.position();
    let burst: [u8; 100] = core::array::from_fn(|n| byte_at(position.advance(n as u64)));
    let left = TOTAL - position.since(START);
    ring::write(producer, &burst[..burst.len().min(left as usize)]);
}

/// Returns how many bytes were wrong.
fn receive(consumer: &mut Consumer) -> Result<u32, Overrun> {
    // Fall behind once, to show that a full ring is not taken for an empty one.
    while !ring::is_full(consumer)? {
        cortex_m::asm::wfi();
    }
    defmt::println!("full with {} bytes", consumer.grant()?.len());

    let (mut position, mut wrong) = (START, 0);
    while position.since(START) < TOTAL {
        cortex_m::asm::wfi();
        ring::drain(consumer, &mut |bytes| {
            for &byte in bytes {
                wrong += u32::from(byte != byte_at(position));
                position = position.advance(1);
            }
        })?;
    }
    Ok(wrong)
}

#[entry]
fn main() -> ! {
    let (producer, mut consumer) = defmt::unwrap!(ring::create(START));
    interrupt::free(|token| HANDOVER.borrow(token).replace(Some(producer)));
    defmt::println!("start at {:#x}", consumer.position());

    firmware::start_ticks();
    let wrong = defmt::unwrap!(receive(&mut consumer));
    defmt::println!("end at {:#x}, {} bytes wrong", consumer.position(), wrong);
    exit(i32::from(wrong != 0))
}
