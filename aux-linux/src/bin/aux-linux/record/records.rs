//! The flags of `record` that choose what the records say beside the trace.

use aux_core::SampleType;
use aux_linux::{Error, EventOptions, Level, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Records")]
pub(super) struct RecordFlags {
    /// Put times in the records, even with a ring for each thread
    #[arg(short = 'T', long)]
    timestamp: bool,
    /// Put the CPU in the records, even with a ring for each thread
    #[arg(long)]
    sample_cpu: bool,
    /// Record context switches [default: where the decoder needs them]
    #[arg(long, alias = "latency", overrides_with = "no_switch_events")]
    switch_events: bool,
    /// Leave them out
    #[arg(long)]
    no_switch_events: bool,
    /// Record the addresses, sources and mappings of data
    #[arg(short, long)]
    data: bool,
    /// Record the cost of each sample
    #[arg(short = 'W', long)]
    weight: bool,
    /// Record the physical addresses of data
    #[arg(long)]
    phys_data: bool,
    /// Record the tasks' namespaces
    #[arg(long)]
    namespaces: bool,
    /// Record each thread's counts as it exits
    #[arg(short, long)]
    stat: bool,
    /// Have every event see only user space
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Have every event see only the kernel
    #[arg(long)]
    all_kernel: bool,
    /// For SPE, the records' clock: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = parse_clock)]
    clockid: Option<i32>,
    /// Put build ids in the records of mappings, even with -B
    #[arg(long, overrides_with = "no_buildid_mmap")]
    buildid_mmap: bool,
    /// Put inodes there
    #[arg(long)]
    no_buildid_mmap: bool,
    /// Leave the BPF programs out of kernel trace
    #[arg(long)]
    no_bpf_event: bool,
}

impl RecordFlags {
    pub fn options(&self) -> EventOptions {
        let choice = |yes: bool, no: bool| (yes || no).then_some(yes);
        let mut options = EventOptions::default();
        // As in perf. On x86 a sample's cost has parts.
        let weight = match cfg!(target_arch = "x86_64") {
            true => SampleType::WEIGHT_STRUCT,
            false => SampleType::WEIGHT,
        };
        for (field, is_set) in [
            (SampleType::TIME, self.timestamp),
            (SampleType::CPU, self.sample_cpu),
            (SampleType::ADDR | SampleType::DATA_SRC, self.data),
            (SampleType::PHYS_ADDR, self.phys_data),
            (weight, self.weight),
        ] {
            options.fields.set(field, is_set);
        }
        options.switches = choice(self.switch_events, self.no_switch_events);
        options.mapping_ids = choice(self.buildid_mmap, self.no_buildid_mmap);
        (options.data_mappings, options.namespaces) = (self.data, self.namespaces);
        (options.thread_counts, options.no_bpf) = (self.stat, self.no_bpf_event);
        options.only = level(self.all_user, self.all_kernel);
        options.clock = self.clockid;
        options
    }
}

pub(super) fn level(user: bool, kernel: bool) -> Option<Level> {
    (user.then_some(Level::User)).or(kernel.then_some(Level::Kernel))
}

fn parse_clock(text: &str) -> Result<i32> {
    let name = text.trim().to_ascii_lowercase();
    Ok(match name.strip_prefix("clock_").unwrap_or(&name) {
        "realtime" | "real" => libc::CLOCK_REALTIME,
        "monotonic" | "mono" => libc::CLOCK_MONOTONIC,
        "monotonic_raw" | "raw" => libc::CLOCK_MONOTONIC_RAW,
        "boottime" | "boot" => libc::CLOCK_BOOTTIME,
        "tai" => libc::CLOCK_TAI,
        number => number.parse().map_err(|_| {
            Error::usage("the clocks are monotonic, monotonic_raw, realtime, boottime and tai")
        })?,
    })
}
