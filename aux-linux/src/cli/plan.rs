//! `aux-linux plan`.

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> crate::Result<u8> {
    Err(crate::Error::usage("this build has no planner"))
}
