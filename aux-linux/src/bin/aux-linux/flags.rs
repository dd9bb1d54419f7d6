//! The library's messages, with our flags for the settings that they mention.

use aux_linux::{Notice, Setting};

pub(super) fn worded(notice: &Notice) -> String {
    notice.naming(|setting| match setting {
        Setting::Event => "-e",
        Setting::Period => "-c",
        Setting::RingSizes => "-m",
        Setting::Filter => "--filter",
        Setting::Processes => "-p",
        Setting::Threads => "-t",
        Setting::AllCpus => "-a",
        Setting::Cpus => "-C",
        Setting::PerThread => "--per-thread",
        Setting::Output => "-o",
        Setting::MaxSize => "--max-size",
        Setting::Bundle => "--bundle",
        Setting::NoBuildIds => "-B",
        Setting::Lossless => "--lossless",
        Setting::Staging => "--staging",
        Setting::Priority => "-r",
        Setting::FlushInterval => "--flush-interval",
        Setting::Snapshots => "-S",
        Setting::SnapshotAtExit => "-Se",
        Setting::SnapshotOnFailure => "--snapshot-on-failure",
        Setting::SnapshotRequest => "SIGUSR2",
        Setting::Schedule => "-D",
        Setting::Control => "--control",
        Setting::SnapshotOn => "--snapshot-on",
        Setting::SlowerThan => "--slower-than",
        Setting::NoPtrace => "--no-ptrace",
        Setting::NoCache => "-N",
        Setting::SwitchOutput => "--switch-output",
        Setting::SwitchMaxFiles => "--switch-max-files",
        Setting::TimestampFilename => "--timestamp-filename",
        other => other.name(),
    })
}
