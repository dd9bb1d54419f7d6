//! What the examples share.
#![no_std]

use cortex_m::peripheral::syst::SystClkSource;
use defmt_semihosting as _;

/// Starts the `SysTick` interrupt.
pub fn start_ticks() {
    let mut timer = defmt::unwrap!(cortex_m::Peripherals::take()).SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(5_000);
    timer.enable_interrupt();
    timer.enable_counter();
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    semihosting::process::exit(101)
}
