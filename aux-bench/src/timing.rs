//! Clocks, and the order in which rivals run.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap()
}

/// Runs the rivals in turn, `count` times, so that noise falls on all alike.
pub fn rounds<T, const N: usize>(
    count: usize,
    mut rivals: [&mut dyn FnMut() -> T; N],
) -> Vec<[T; N]> {
    let round = |_| rivals.each_mut().map(|rival| rival());
    (0..count).map(round).collect()
}

pub fn median(results: impl Iterator<Item = f64>) -> f64 {
    let mut results = Vec::from_iter(results);
    results.sort_by(f64::total_cmp);
    results[results.len() / 2]
}

/// Each rival's median over `count` rounds.
pub fn medians<const N: usize>(count: usize, rivals: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let rounds = rounds(count, rivals);
    std::array::from_fn(|rival| median(rounds.iter().map(|round| round[rival])))
}

/// Prints the head of a Markdown table.
pub fn table(columns: &[&str]) {
    println!(
        "\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}
