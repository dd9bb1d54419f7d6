//! Traces a piece of this program and saves the raw trace to `trace.bin`.

use aux_linux::Tracer;
use aux_linux::plan::RingSizes;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut tracer = Tracer::open_default(RingSizes::default())?;
    tracer.notes().iter().for_each(|note| eprintln!("{note}"));
    tracer.enable()?;
    let sum: u64 = (0..2_000_000).map(std::hint::black_box).sum();
    tracer.disable()?;

    let trace = tracer.take()?;
    std::fs::write("trace.bin", trace.slices().concat())?;
    println!(
        "sum {sum}: {} bytes of trace, whole: {}",
        trace.len(),
        trace.is_whole()
    );
    Ok(())
}
