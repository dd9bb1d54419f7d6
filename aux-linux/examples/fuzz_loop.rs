//! A fuzzer's inner loop: one tracer, reused for every input, with no allocation.
//!
//! Usage: `fuzz_loop [RUNS]`

use std::hint::black_box;

use aux_linux::Tracer;
use aux_linux::plan::RingSizes;

/// Stands for the code under test.
fn collatz_steps(mut n: u64) -> u32 {
    let mut steps = 0;
    while n > 1 {
        n = if black_box(n).is_multiple_of(2) {
            n / 2
        } else {
            3 * n + 1
        };
        steps += 1;
    }
    steps
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runs = std::env::args()
        .nth(1)
        .map_or(Ok(1000), |runs| runs.parse())?;
    let mut tracer = Tracer::open_default(RingSizes::default().aux_bytes(256 << 10))?;
    let (mut bytes, mut incomplete) = (0, 0);
    for input in 1..=runs {
        tracer.enable()?;
        for _ in 0..100 {
            black_box(collatz_steps(input));
        }
        tracer.disable()?;

        // A real fuzzer would decode `trace.bytes()` into coverage here, as `fork_server` does.
        let trace = tracer.take()?;
        bytes += trace.len();
        incomplete += u32::from(!trace.is_whole());
    }
    println!("{runs} runs, {bytes} bytes of trace, {incomplete} incomplete");
    Ok(())
}
