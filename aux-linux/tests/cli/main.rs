//! The program as a user meets it, with no trace hardware.

mod advice;
mod bench;
mod decode_files;
mod decode_step;
mod extract;
mod foreign;
mod inspect;
mod manuals;
mod perfs_flags;
mod plan;
mod repair;
mod show;
mod step;
mod step_control;
mod step_tracer;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use aux_test_support::folder::Folder;
use aux_test_support::host;

/// `AUX_BINARY` names another, such as an earlier release.
fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let other = std::env::var_os("AUX_BINARY");
        other.map_or(env!("CARGO_BIN_EXE_aux-linux").into(), PathBuf::from)
    });
    &BINARY
}

/// A shell leaves SIGINT ignored in a job that it starts in the background, as it may these tests.
fn aux_linux() -> Command {
    let mut command = Command::new("env");
    command.arg("--default-signal=INT").arg(binary());
    command
}

fn folder_with(recording: &[u8]) -> Folder {
    Folder::with(binary(), recording)
}

/// The same for a public capture, if they are at hand.
fn folder_with_capture(name: &str) -> Option<Folder> {
    Some(folder_with(&std::fs::read(host::capture(name)?).unwrap()))
}
