//! The commands that read a recording.

#[derive(clap::Subcommand)]
pub(super) enum Command {}

pub(super) fn run(command: Command) -> crate::Result<u8> {
    match command {}
}
