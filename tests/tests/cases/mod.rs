//! Cases that the x86 and Arm labs share.
#![allow(dead_code, reason = "each lab uses a part")]

pub mod desk;
pub mod loss;
pub mod models;
pub mod modes;
pub mod parity;
mod recorded;
pub mod schedules;
pub mod snapshots;

pub use recorded::Recorded;

/// A shell loop that waits for `condition`.
pub fn until(condition: &str) -> String {
    format!("until {condition}; do usleep 5000; done")
}

/// Records `spin` with `flags` until the module has replayed its whole file.
pub fn replay_script(flags: &str) -> String {
    let replayed = until("grep -q 'replay_left 0' /sys/module/aux_lab/parameters/counters");
    format!("RECORD {flags} -- spin & {replayed}; killall spin; wait $!; [ $? = 143 ]")
}
