//! Clocks, and the order in which rivals run.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap()
}

/// Runs the rivals in turn, `rounds` times, so that noise falls on all alike. Returns their medians.
pub fn medians<const N: usize>(
    rounds: usize,
    mut rivals: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds)
        .map(|_| rivals.each_mut().map(|rival| rival()))
        .collect();
    std::array::from_fn(|rival| {
        let mut results: Vec<f64> = rounds.iter().map(|round| round[rival]).collect();
        results.sort_by(f64::total_cmp);
        results[results.len() / 2]
    })
}

/// Prints the head of a Markdown table.
pub fn table(columns: &[&str]) {
    println!(
        "\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}
