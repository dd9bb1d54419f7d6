//! An interrupt logs into a ring in a `static`, and the main loop reads it.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use aux_core::{AuxFlags, Producer, StaticRing};
use cortex_m_rt::{entry, exception};

static LOG: StaticRing<256> = StaticRing::new();

#[exception]
fn SysTick() {
    static mut PRODUCER: Option<Producer<'static>> = None;
    let producer = PRODUCER.get_or_insert_with(|| defmt::unwrap!(LOG.producer()));
    if let Ok(mut segment) = producer.begin() {
        let count = segment.position().0 as u8;
        let written = segment.write(0, &[count]);
        defmt::unwrap!(segment.end(written, AuxFlags::NONE));
    }
}

#[entry]
fn main() -> ! {
    let mut consumer = defmt::unwrap!(LOG.consumer());
    firmware::start_ticks();
    let (mut count, mut wrong) = (0_u32, 0_u32);
    while count < 1000 {
        cortex_m::asm::wfi();
        let grant = defmt::unwrap!(consumer.grant());
        for &byte in grant.slices().into_iter().flatten() {
            wrong += u32::from(byte != count as u8);
            count += 1;
        }
        grant.release();
    }
    let is_taken = LOG.consumer().is_none() && LOG.producer().is_none();
    defmt::println!("{} bytes wrong, each end given once: {}", wrong, is_taken);
    semihosting::process::exit(0)
}
