//! A guest program: `reopen COUNT SIZES` opens, uses and drops that many tracers.
//! It prints what the process holds before, while the last one is open, and after.

use std::fs;

use aux_linux::Tracer;

/// Descriptors, mappings and pinned KiB.
fn holdings() -> String {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
    let mappings = fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .count();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmPin:");
    format!("{descriptors} {mappings} {}", words.nth(1).unwrap())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [count, sizes] = &args[..] else {
        return Err("usage: reopen COUNT SIZES".into());
    };
    println!("{}", holdings());
    for left in (0..count.parse::<u32>()?).rev() {
        let mut tracer = Tracer::open_default(sizes.parse()?)?;
        tracer.enable()?;
        // Half are dropped while they are still tracing.
        if left % 2 == 0 {
            tracer.disable()?;
            drop(tracer.take()?);
        }
        if left == 0 {
            println!("{}", holdings());
        }
    }
    println!("{}", holdings());
    Ok(())
}
