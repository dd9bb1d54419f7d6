//! A recording that its caller holds. `step//` stands in for hardware.
#![cfg(target_arch = "x86_64")]

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use aux_linux::{Command, Ending, ErrorKind, Recorder, Recording};

/// Returns once the recording of a command that never ends has trace.
fn under_way(path: &Path) -> Recording {
    let recorder = Recorder::new().event("step//").output(path);
    let mut recording = recorder.start(["sh", "-c", "while :; do :; done"]).unwrap();
    while recording.progress().trace_bytes == 0 {
        assert!(recording.poll(Instant::now()));
        recording.wait();
    }
    recording
}

#[test]
fn it_ends_on_command_and_takes_its_command_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut recording = under_way(&folder.path().join("perf.data"));
    recording.command(Command::Stop);
    while recording.poll(Instant::now()) {
        recording.wait();
    }
    let summary = recording.finish().unwrap();
    assert_eq!((summary.ending(), summary.losses()), (Ending::Stopped, 0));
    assert!(summary.status().is_some_and(|status| !status.success()));
}

#[test]
fn dropping_it_completes_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    drop(under_way(&path));
    let file = linux_perf_data::PerfFileReader::parse_file(std::fs::File::open(path).unwrap());
    assert_eq!(
        file.unwrap().perf_file.event_attributes()[0].name(),
        Some("step//")
    );
}

#[test]
fn errors_name_no_flag_and_keep_the_systems_own() {
    let error = Recorder::new()
        .event("step//")
        .period(Some(9))
        .run(["true"])
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "step// does not take `Recorder::period`: it does not sample"
    );
    let error = Recorder::new()
        .event("step//")
        .run(["/no/such/program"])
        .unwrap_err();
    let cause = error
        .source()
        .unwrap()
        .downcast_ref::<std::io::Error>()
        .unwrap();
    assert_eq!(
        (error.kind(), cause.kind()),
        (ErrorKind::CommandNotFound, std::io::ErrorKind::NotFound)
    );
}
