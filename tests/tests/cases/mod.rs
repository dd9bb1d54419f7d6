//! Cases that the x86 and Arm labs share.
#![allow(missing_docs, reason = "the names say it")]

pub mod dice;
pub mod flight;
pub mod kernel;
pub mod loss;
pub mod models;
pub mod modes;
pub mod parity;
pub mod readers;
pub mod recipes;
mod recorded;
pub mod schedules;
pub mod show;
pub mod snapshots;
pub mod takes;

use aux_test_support::lab::{Counters, Guest};

pub use recorded::Recorded;

/// A shell command after which tracepoints can be named.
pub const TRACEFS: &str =
    "test -e /sys/kernel/tracing/events || mount -t tracefs none /sys/kernel/tracing";

/// Makes the cgroup `a`. Until some controller is switched on, perf's is not in any.
pub const CGROUP: &str =
    "mkdir cg; mount -t cgroup2 none cg; echo +pids >cg/cgroup.subtree_control; mkdir -p cg/a";

/// A shell loop that waits for `condition`.
pub fn until(condition: &str) -> String {
    format!("until {condition}; do usleep 5000; done")
}

/// Records `spin` with `flags` until the module has replayed its whole file.
pub fn replay_script(flags: &str) -> String {
    let replayed = until("grep -q 'replay_left 0' /sys/module/aux_lab/parameters/counters");
    format!("RECORD {flags} -- spin & {replayed}; killall spin; wait $!; [ $? = 143 ]")
}

/// A shell command that saves the hardware's counters in the file `name`.
pub fn save_counters(name: &str) -> String {
    format!("cat /sys/module/aux_lab/parameters/counters >{name}")
}

/// What [`save_counters`] saved.
pub fn saved_counters(guest: &mut Guest, name: &str) -> Counters {
    Counters::parse(&String::from_utf8(guest.get(name)).unwrap())
}
