//! Recording a command, running tasks or whole CPUs to a perf.data.

mod capturing;
mod emptiness;
#[cfg(feature = "flight")]
mod flight;
mod recorder;
mod recording;
mod running;
mod session;
mod setup;
#[cfg(all(feature = "step", target_arch = "x86_64"))]
mod step;
mod summary;
mod tally;

pub use capturing::{Capture, Origin, Sink};
pub use recorder::{Recorder, Snapshots};
pub use recording::{Command, Progress, Recording};
pub use summary::{Ending, Hardware, Summary};
