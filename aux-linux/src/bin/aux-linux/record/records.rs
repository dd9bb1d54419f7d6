//! The flags of `record` that choose what the records say beside the trace.

use aux_core::SampleType as Field;
use aux_linux::{Error, EventOptions, Level, Result};
use clap::{Arg, ArgAction, ArgMatches, Command};

/// A flag with no value: its spellings, its help, and what it does.
type Switch = (
    Option<char>,
    &'static str,
    &'static str,
    fn(&mut EventOptions),
);

/// As in perf. On x86 a sample's cost has parts.
const WEIGHT: Field = match cfg!(target_arch = "x86_64") {
    true => Field::WEIGHT_STRUCT,
    false => Field::WEIGHT,
};

#[rustfmt::skip]
const SWITCHES: &[Switch] = &[
    (Some('T'), "timestamp", "Put times in the records, even with a ring for each thread", |it| it.fields |= Field::TIME),
    (None, "sample-cpu", "Put the CPU in them too", |it| it.fields |= Field::CPU),
    (None, "switch-events", "Record context switches [default: where the decoder needs them]", |it| it.switches = Some(true)),
    (None, "latency", "The same, for `perf report --latency`", |it| it.switches = Some(true)),
    (None, "no-switch-events", "Leave them out", |it| it.switches = Some(false)),
    (Some('d'), "data", "Record the addresses, sources and mappings of data", |it| {
        it.fields |= Field::ADDR | Field::DATA_SRC;
        it.data_mappings = true;
    }),
    (None, "data-mmap", "Only the mappings", |it| it.data_mappings = true),
    (None, "sample-mem-info", "Only the sources", |it| it.fields |= Field::DATA_SRC),
    (None, "phys-data", "Record the physical addresses of data", |it| it.fields |= Field::PHYS_ADDR),
    (None, "data-page-size", "Record the size of the data's page", |it| it.fields |= Field::DATA_PAGE_SIZE),
    (None, "code-page-size", "Record the size of the code's page", |it| it.fields |= Field::CODE_PAGE_SIZE),
    (Some('W'), "weight", "Record each sample's cost", |it| it.fields |= WEIGHT),
    (Some('P'), "period", "Record each sample's period", |it| it.fields |= Field::PERIOD),
    (Some('R'), "raw-samples", "Record each sample's raw fields", |it| it.fields |= Field::RAW | Field::TIME | Field::CPU),
    (None, "transaction", "Record why each sample's transaction ended", |it| it.fields |= Field::TRANSACTION),
    (None, "namespaces", "Record the tasks' namespaces", |it| it.namespaces = true),
    (Some('s'), "stat", "Record each thread's counts of the events beside the trace", |it| it.thread_counts = true),
    (None, "all-user", "Have every event see only user space", |it| it.only = Some(Level::User)),
    (None, "all-kernel", "Have every event see only the kernel", |it| it.only = Some(Level::Kernel)),
    (None, "buildid-mmap", "Put build ids in the records of mappings, even with -B", |it| it.mapping_ids = Some(true)),
    (None, "no-buildid-mmap", "Put inodes there", |it| it.mapping_ids = Some(false)),
    (None, "no-bpf-event", "Leave the BPF programs out of kernel trace", |it| it.no_bpf = true),
];
const CLOCK: &str = "clockid";

/// Of two switches that disagree, the later wins.
pub(super) struct RecordFlags(pub EventOptions);

impl clap::Args for RecordFlags {
    fn augment_args(mut command: Command) -> Command {
        command = command.next_help_heading("Records");
        for &(short, long, help, _) in SWITCHES {
            let flag = Arg::new(long).short(short).long(long).help(help);
            command = command.arg(flag.action(ArgAction::SetTrue));
        }
        let clock = Arg::new(CLOCK).short('k').long(CLOCK).value_name("CLOCK");
        let help =
            "For SPE, the records' clock: monotonic, monotonic_raw, realtime, boottime or tai";
        command.arg(clock.help(help).value_parser(parse_clock))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for RecordFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(EventOptions::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let mut given = Vec::from_iter(SWITCHES.iter().filter(|it| matches.get_flag(it.1)));
        while let Some(first) = (0..given.len()).min_by_key(|&at| matches.index_of(given[at].1)) {
            given.swap_remove(first).3(&mut self.0);
        }
        self.0.clock = matches.get_one(CLOCK).copied();
        Ok(())
    }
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
