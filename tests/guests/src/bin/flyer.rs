//! Records a call and a child's crash with the event that it is given, each to a file of its own,
//! from a loop of its own. Prints the snapshots' reasons, and then the files.

use std::time::Instant;

use aux_linux::{Recorder, Result, Snapshots, Switch};
use rustix::event::{PollFd, PollFlags, poll};

fn main() -> Result<()> {
    let mut snapshots = Snapshots::default();
    snapshots.on_failure = true;
    let mut recording = Recorder::new()
        .event(&std::env::args().nth(1).expect("an event"))
        .snapshots(Some(snapshots))
        .snapshot_on("rare")
        .switch_output(Some(Switch::Signal))
        .start(["sh", "-c", "errand 1 3000; crash 5; true"])?;
    while recording.poll(Instant::now()) {
        let wait = recording
            .poll_at()
            .saturating_duration_since(Instant::now());
        let _ = poll(
            &mut [PollFd::new(&recording, PollFlags::IN)],
            wait.try_into().ok().as_ref(),
        );
    }
    let summary = recording.finish()?;
    println!(
        "{:?}",
        Vec::from_iter(summary.snapshots().iter().map(|snapshot| snapshot.reason))
    );
    summary
        .files()
        .iter()
        .for_each(|path| println!("{}", path.display()));
    Ok(())
}
