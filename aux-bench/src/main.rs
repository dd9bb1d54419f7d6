//! Every published figure, measured beside its peer in the same run.

mod chart;
mod data_ring;
mod drain;
mod lab;
mod reading;
mod ring;
mod show;
mod step;
mod threads;
mod timing;
mod triggers;

use std::process::ExitCode;

/// Each suite prints its Markdown tables.
const SUITES: &[(&str, fn())] = &[
    ("lab", lab::defaults),
    ("lab-rings", lab::small_rings),
    ("lab-no-ptrace", lab::without_ptrace),
    ("lab-machines", lab::other_machines),
    ("lab-rate", lab::highest_rates),
    ("lab-cost", lab::costs),
    ("lab-takes", lab::takes),
    ("threads", threads::run),
    ("drain", drain::run),
    ("disk", drain::cpu_to_disk),
    ("ring", ring::run),
    ("data-ring", data_ring::run),
    ("reading", reading::run),
    ("show", show::run),
    ("step", step::run),
    ("triggers", triggers::run),
];

fn main() -> ExitCode {
    let wanted = std::env::args().nth(1);
    match SUITES
        .iter()
        .find(|(name, _)| Some(*name) == wanted.as_deref())
    {
        Some((_, run)) => run(),
        None => {
            let names: Vec<_> = SUITES.iter().map(|(name, _)| *name).collect();
            eprintln!(
                "usage: cargo run --release -p aux-bench -- {}",
                names.join("|")
            );
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
