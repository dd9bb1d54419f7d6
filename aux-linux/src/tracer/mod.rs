//! Tracing one task into one ring, with the bytes handed straight to the caller.

mod builder;
mod decoding;
mod reader;
mod restart;
mod sideband;
mod trace;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use aux_base::Context;
use aux_core::record::Record;
use aux_core::{Attr, Position, TimeConv};
use aux_perfdata::procfs;

pub use self::builder::TracerBuilder;
pub use self::decoding::Decoding;
pub use self::reader::Reader;
pub use self::sideband::Mapping;
use self::trace::Bytes;
pub use self::trace::Trace;
use crate::plan::RingSizes;
use crate::pmu::Configured;
use crate::{Error, Result};
use aux_sys::mapping::join;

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
    reader: Reader,
    configured: Configured,
    tid: i32,
    is_on: bool,
    /// In overwrite mode: whether the task could run during the last snapshot.
    ran_on: Option<bool>,
    /// In overwrite mode: whether an exec may yet switch tracing on, even during a snapshot.
    awaits_exec: bool,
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
        self.require_exec()?;
        self.reader.enable().inspect(|()| self.is_on = true)
    }

    /// Stops tracing, which makes all the trace so far available.
    #[inline]
    pub fn disable(&mut self) -> Result<()> {
        self.require_exec()?;
        self.reader.disable().inspect(|()| self.is_on = false)
    }

    /// The trace that has arrived since the last take, as for [`Reader::take`].
    #[inline]
    pub fn take(&mut self) -> Result<Trace<'_>> {
        self.reader.take()
    }

    /// The newest `bytes` of an [overwritten](TracerBuilder::overwrite) ring, or all that it has.
    /// Tracing pauses while they are copied. They stay in the ring, so the next snapshot may repeat them.
    pub fn snapshot(&mut self, bytes: usize) -> Result<Trace<'_>> {
        let unsuited = || Error::usage("a snapshot needs `TracerBuilder::overwrite`");
        let (ran_on, has_begun) = (self.ran_on.ok_or_else(unsuited)?, !self.awaits_exec());
        let Reader {
            rings,
            event,
            journal,
            sideband,
            restart,
            spare,
            ..
        } = &mut self.reader;
        let (rings, witness) = rings.get().ok_or_else(reader::forked)?;
        let (mut position, mut copy) = (Position(0), &[][..]);
        sideband.clear();
        if has_begun {
            let visit = &mut |record: &Record| sideband.note(record);
            let decodable = rings.snapshot(event, journal, bytes, ran_on, visit);
            let decodable = decodable.context("take a snapshot")?;
            (position, copy) = (
                decodable.newest(bytes).position(),
                join(decodable.slices(), spare),
            );
            self.ran_on = Some(self.is_on && !restart.is_on_traced_thread());
            if self.is_on {
                event.enable().context("enable tracing")?;
            }
        }
        sideband.report(journal);
        let (lead, bytes) = copy.split_at(copy.len().saturating_sub(bytes));
        Ok(Trace {
            bytes: Bytes::Copied { lead, bytes },
            position,
            journal,
            sideband,
            has_exited: false,
            witness,
        })
    }

    /// What a person should know about the event and the rings, such as CPUs that are not traced.
    pub fn notes(&self) -> &[String] {
        &self.configured.notes
    }

    /// The event, as the kernel got it.
    pub fn attr(&self) -> &Attr {
        &self.configured.events[0].attr
    }

    /// What a decoder must know of the CPU and its clocks. Ask after a take: the kernel gives
    /// CoreSight's trace ids only as tracing starts.
    pub fn decoding(&self) -> Decoding {
        Decoding::of(&self.configured, self.reader.sideband.trace_ids())
    }

    /// How to turn the trace's cycle counts into perf's time, where the kernel says.
    pub fn time_conv(&self) -> Option<TimeConv> {
        self.reader.rings.peek()?.time_conv()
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

    /// The exec writes the event's first record.
    #[inline]
    fn awaits_exec(&mut self) -> bool {
        self.awaits_exec = self.awaits_exec
            && self
                .reader
                .rings
                .get()
                .is_some_and(|(rings, _)| !rings.has_records());
        self.awaits_exec
    }

    #[inline]
    fn require_exec(&mut self) -> Result<()> {
        match self.awaits_exec() {
            true => Err(Error::usage(
                "with `overwrite` and `enable_on_exec`, tracing cannot be switched before the exec",
            )),
            false => Ok(()),
        }
    }
}

impl AsFd for Tracer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracer")
            .field("event", &self.configured.events[0].name)
            .field("tid", &self.tid)
            .field("reader", &self.reader)
            .finish_non_exhaustive()
    }
}
