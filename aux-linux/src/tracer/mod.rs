//! Tracing one task into one ring, with the bytes handed straight to the caller.

mod builder;
mod decoding;
mod pmu;
mod reader;
mod restart;
mod sideband;
#[cfg(all(feature = "step", target_arch = "x86_64"))]
mod step;
mod trace;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::RefUnwindSafe;

use aux_core::{Attr, TimeConv};
use aux_perfdata::procfs;

pub use self::builder::TracerBuilder;
pub use self::decoding::Decoding;
pub use self::reader::Reader;
pub use self::sideband::Mapping;
pub use self::trace::Trace;
use crate::Result;
use crate::plan::RingSizes;

/// Traces one thread: the one that opened it, or any that its [builder](Self::builder) names.
///
/// Once open, it allocates nothing to trace, and has no thread or signal handler.
/// A cycle of [`enable`](Self::enable), [`disable`](Self::disable) and [`take`](Self::take)
/// makes two system calls, and more only after a loss. The ring must hold all the trace between two takes.
///
/// Its descriptor turns readable at each watermark, and when the thread exits. The kernel says
/// that once, so watch it with an edge-triggered `epoll` or with `poll`, and take at each wakeup.
///
/// It belongs to the process that opened it. In a forked child its methods fail, a [`Trace`] is
/// empty, and dropping either is harmless.
///
/// ```no_run
/// let mut tracer = aux_linux::Tracer::builder().event("intel_pt//u").open()?;
/// tracer.enable()?;
/// println!("this is traced");
/// tracer.disable()?;
/// let trace = tracer.take()?;
/// std::fs::write("trace.bin", trace.slices().concat())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Tracer {
    engine: Box<dyn Engine>,
    event: String,
    attr: Attr,
    notes: Vec<String>,
    tid: i32,
}

/// What makes the trace: hardware, or `step//`.
trait Engine: Send + RefUnwindSafe {
    fn enable(&mut self) -> Result<()>;
    fn disable(&mut self) -> Result<()>;
    fn take(&mut self) -> Result<Trace<'_>>;
    fn snapshot(&mut self, bytes: usize) -> Result<Trace<'_>>;
    fn decoding(&self) -> Decoding;
    fn time_conv(&self) -> Option<TimeConv>;
    fn wakeups(&self) -> BorrowedFd<'_>;
}

impl Tracer {
    /// Chooses the event, the thread and the rings.
    pub fn builder() -> TracerBuilder {
        TracerBuilder::default()
    }

    /// Opens `event`, in perf's syntax, on the calling thread.
    ///
    /// # Errors
    ///
    /// As for [`TracerBuilder::open`].
    pub fn open(event: &str, sizes: RingSizes) -> Result<Self> {
        Self::builder().event(event).sizes(sizes).open()
    }

    /// Opens this machine's trace PMU, whichever it is, for the calling thread's user space.
    ///
    /// # Errors
    ///
    /// As for [`TracerBuilder::open`].
    pub fn open_default(sizes: RingSizes) -> Result<Self> {
        Self::builder().sizes(sizes).open()
    }

    /// Starts tracing, or starts it again after a loss.
    #[inline]
    pub fn enable(&mut self) -> Result<()> {
        self.engine.enable()
    }

    /// Stops tracing, which makes all the trace so far available.
    #[inline]
    pub fn disable(&mut self) -> Result<()> {
        self.engine.disable()
    }

    /// The trace that has arrived since the last take, as for [`Reader::take`].
    #[inline]
    pub fn take(&mut self) -> Result<Trace<'_>> {
        self.engine.take()
    }

    /// The newest `bytes` of an [overwritten](TracerBuilder::overwrite) ring, or all that it has.
    /// Tracing pauses while they are copied. They stay in the ring, so the next snapshot may repeat them.
    pub fn snapshot(&mut self, bytes: usize) -> Result<Trace<'_>> {
        self.engine.snapshot(bytes)
    }

    /// What a person should know about the event and the rings, such as CPUs that are not traced.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The event, as the kernel got it.
    pub fn attr(&self) -> &Attr {
        &self.attr
    }

    /// What a decoder must know of the CPU and its clocks. Ask after a take: the kernel gives
    /// CoreSight's trace ids only as tracing starts.
    pub fn decoding(&self) -> Decoding {
        self.engine.decoding()
    }

    /// How to turn the trace's cycle counts into perf's time, where the kernel says.
    pub fn time_conv(&self) -> Option<TimeConv> {
        self.engine.time_conv()
    }

    /// The code that the traced process has mapped now; none once it has exited, or if `/proc`
    /// hides it. What it maps while it is traced also comes with [each take](Trace::mappings).
    pub fn mappings(&self) -> Vec<Mapping> {
        let pid = procfs::lineage(self.tid).map_or(self.tid, |(pid, _)| pid);
        let listed = procfs::executable_mappings(self.tid);
        let mapping = |(body, path): &(_, Vec<u8>)| Mapping {
            pid: pid as u32,
            ..Mapping::new(body, path)
        };
        listed.iter().map(mapping).collect()
    }
}

impl AsFd for Tracer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.engine.wakeups()
    }
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracer")
            .field("event", &self.event)
            .field("tid", &self.tid)
            .finish_non_exhaustive()
    }
}
