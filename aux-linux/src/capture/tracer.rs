//! Tracing the calling thread, with the bytes handed straight to the caller.

use aux_base::{Context, lazy_memory};
use aux_core::monitor::{Action, Finding, Monitor};
use aux_core::record::{Body, Records};
use aux_core::{Driver, GapKind, Grant, Width};
use aux_drain::Unread;
use memmap2::MmapMut;
use rustix::process::Pid;
use rustix::thread::gettid;

use super::{Capture, Request, Subjects, Template};
use crate::host::Sysfs;
use crate::plan::{Machine, RingSizes};
use crate::pmu::{self, Scope};
use crate::sys::event::Event;
use crate::sys::mapping::Rings;
use crate::sys::unforked::{Unforked, Witness};
use crate::{Error, ErrorKind, Notice, Result};

/// What follows PT's sync packet to make a PSB+ with tracing off: MODE.Exec and PSBEND.
const SYNC_END: [u8; 4] = [
    0x99,
    if cfg!(target_pointer_width = "64") {
        1
    } else {
        2
    },
    0x02,
    0x23,
];

/// Traces the thread that opened it.
///
/// After [`open`](Self::open) it allocates nothing and has no thread or signal handler.
/// A cycle of [`enable`](Self::enable), [`disable`](Self::disable) and [`take`](Self::take)
/// makes two system calls, and more only after a loss. The ring must hold all the trace between two takes.
///
/// It belongs to the process that opened it. In a forked child its methods fail, a [`Trace`] is
/// empty, and dropping either is harmless.
///
/// ```no_run
/// use aux_linux::{Tracer, plan::RingSizes};
///
/// let mut tracer = Tracer::open("intel_pt//u", RingSizes::default())?;
/// tracer.enable()?;
/// println!("this is traced");
/// tracer.disable()?;
/// let trace = tracer.take()?;
/// std::fs::write("trace.bin", trace.slices().concat())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Tracer {
    rings: Unforked<Rings>,
    event: Event,
    notes: Vec<String>,
    thread: Pid,
    thread_has_exited: bool,
    monitor: Monitor,
    /// For hardware that does not synchronise at each enable: packets that do, and after them
    /// room for the part of a take that comes before the ring's wrap.
    preamble: Option<(usize, MmapMut)>,
}

/// Trace on loan from the ring. Dropping it frees the space.
#[must_use]
pub struct Trace<'t> {
    grant: Grant<'t, 'static>,
    /// If not empty, it goes first, and holds all of the grant but its last slice.
    start: &'t [u8],
    monitor: &'t mut Monitor,
    whole: bool,
    witness: Witness<'t>,
}

impl Tracer {
    /// Opens `event`, in perf's syntax, and maps its rings. Tracing starts out off.
    ///
    /// # Errors
    ///
    /// The message says what is wrong with the event or the machine, and what to change.
    pub fn open(event: &str, sizes: RingSizes) -> Result<Self> {
        Self::open_or_default(Some(event), sizes)
    }

    /// Opens this machine's trace PMU, whichever it is, for user space.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub fn open_default(sizes: RingSizes) -> Result<Self> {
        Self::open_or_default(None, sizes)
    }

    fn open_or_default(event: Option<&str>, sizes: RingSizes) -> Result<Self> {
        let sysfs = Sysfs::root();
        let scope = Scope {
            cpus: &sysfs.online_cpus()?,
            per_cpu: false,
            period: None,
        };
        let configured = pmu::configure(&sysfs, event, scope)?;
        let (driver, first) = (configured.driver, &configured.events[0]);
        let request = Request {
            templates: vec![Template::new(
                first.attr,
                &first.name,
                Some(first.cpus.clone()),
                false,
            )],
            driver,
            per_cpu: false,
            overwrite: false,
            filter: None,
            has_sinks: configured.advice.has_sinks,
        };
        let plan = Machine::current()?.plan(driver, 1, sizes, false)?;
        let Capture {
            mut pairs, plan, ..
        } = Capture::open(&request, plan, &Subjects::calling_thread())?;
        let mut pair = pairs.remove(0);
        let rings = pair
            .rings
            .expect("a capture has at least one pair with trace");
        let notes = configured.notes.iter().chain(plan.notes());
        let mut notes = Vec::from_iter(notes.map(|note| Notice::from(note.clone()).to_string()));
        if configured.events.len() > 1 {
            notes.push(format!(
                "only the CPUs of {} are traced; keep the thread on them",
                first.pmu
            ));
        }
        let head = rings.aux.as_ref().map(|aux| aux.position());
        Ok(Self {
            rings: Unforked::new(rings).context("reserve memory")?,
            event: pair.events.remove(0).event,
            notes,
            thread: gettid(),
            thread_has_exited: false,
            monitor: Monitor::new(driver, head.unwrap_or_default()),
            preamble: preamble(driver, plan.aux_bytes())?,
        })
    }

    /// What a person should know about the event and the rings, such as CPUs that are not traced.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Starts tracing, or starts it again after a loss.
    pub fn enable(&mut self) -> Result<()> {
        self.rings.get().ok_or_else(forked)?;
        if self.monitor.action() != Action::Continue {
            self.restart().context("restart tracing")?;
        }
        self.event.enable().context("enable tracing")
    }

    /// A start on a full ring leaves the kernel a request to disable the event, which only
    /// stopping it while it runs uses up. It is sure to run if its own thread enables it.
    fn restart(&mut self) -> rustix::io::Result<()> {
        self.event.disable()?;
        let mut head = || self.rings.get().map(|(rings, _)| rings.head());
        let before = head();
        self.event.enable()?;
        self.event.disable()?;
        if gettid() == self.thread || head() != before {
            let head = self.monitor.announced();
            self.monitor.disabled();
            self.monitor.enabled(head, &mut drop);
        }
        Ok(())
    }

    /// Stops tracing, which makes all the trace so far available.
    pub fn disable(&mut self) -> Result<()> {
        self.rings.get().ok_or_else(forked)?;
        self.event.disable().context("disable tracing")
    }

    /// The trace that has arrived since the last take. It makes no system call, unless there is none.
    ///
    /// Each take decodes by itself: Intel PT gets a PSB+ in front where the hardware wrote none.
    /// Once trace is lost, tracing stays off and no take is whole until the next
    /// [`enable`](Self::enable).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidData`] if the kernel published an impossible head. The unread
    /// trace is given up, and the tracer can be used again.
    pub fn take(&mut self) -> Result<Trace<'_>> {
        let invalid = |what: &dyn ToString| Error::new(ErrorKind::InvalidData, what.to_string());
        let (rings, witness) = self.rings.get().ok_or_else(forked)?;
        let data = &mut rings.data;
        let aux = rings
            .aux
            .as_mut()
            .ok_or_else(|| invalid(&"the ring has no tail"))?;
        let (monitor, mut lost) = (&mut self.monitor, false);
        let mut report =
            |finding| lost |= matches!(finding, Finding::Gap(kind, ..) if kind.is_loss());
        if let Some(overrun) = data.grant().err().or(aux.grant().err()) {
            data.skip_to_head();
            monitor.broken(GapKind::Overrun, aux.skip_to_head(), 0, &mut report);
            return Err(invalid(&overrun));
        }
        let mut records = data.grant().map_err(|overrun| invalid(&overrun))?;
        let announced = monitor.announced();
        for record in Records::new(records.slices()) {
            match record.map(|record| record.body()) {
                Ok(Body::Aux(segment)) => {
                    let start = aux.position().unwrap_near(segment.offset, Width::NATIVE);
                    monitor.segment(start, segment.size, segment.flags, &mut report);
                }
                Ok(Body::Lost(_)) | Err(_) => monitor.records_lost(0, &mut report),
                Ok(_) => {}
            }
        }
        monitor.release_records(&mut records, usize::MAX, announced);
        let mut grant = aux.grant().map_err(|overrun| invalid(&overrun))?;
        monitor.release_trace(&mut grant, 0);
        self.thread_has_exited |= grant.is_empty() && self.event.tasks_have_exited();
        let running = monitor.action() == Action::Continue && !self.thread_has_exited;
        let start = match &mut self.preamble {
            Some((len, memory)) => synchronised(grant.slices(), *len, memory),
            None => &[],
        };
        Ok(Trace {
            grant,
            start,
            monitor,
            whole: running && !lost,
            witness,
        })
    }
}

fn forked() -> Error {
    Error::usage("this tracer belongs to the process that opened it; open another after a fork")
}

fn preamble(driver: Driver, ring_bytes: usize) -> Result<Option<(usize, MmapMut)>> {
    let Some(packet) = driver.sync_packet() else {
        return Ok(None);
    };
    let packets = [&packet[..], &SYNC_END].concat();
    let mut memory = lazy_memory(packets.len() + ring_bytes).context("reserve memory")?;
    memory[..packets.len()].copy_from_slice(&packets);
    Ok(Some((packets.len(), memory)))
}

/// What must go before the last of `trace`'s slices; nothing if it starts with a sync packet.
/// `memory` starts with a preamble of `len` bytes.
fn synchronised<'m>([first, second]: [&[u8]; 2], len: usize, memory: &'m mut [u8]) -> &'m [u8] {
    let packet = &memory[..len - SYNC_END.len()];
    if first.is_empty() || first.iter().chain(second).take(packet.len()).eq(packet) {
        return &[];
    }
    let copied = if second.is_empty() { &[] } else { first };
    memory[len..][..copied.len()].copy_from_slice(copied);
    &memory[..len + copied.len()]
}

impl Trace<'_> {
    /// The bytes, oldest first, in two pieces.
    pub fn slices(&self) -> [&[u8]; 2] {
        if self.witness.has_forked() {
            return [&[]; 2];
        }
        match (self.start, self.grant.slices()) {
            ([], slices) => slices,
            (start, [last, []] | [_, last]) => [start, last],
        }
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.slices().iter().map(|slice| slice.len()).sum()
    }

    /// Whether no trace arrived.
    pub fn is_empty(&self) -> bool {
        self.grant.is_empty() || self.witness.has_forked()
    }

    /// Whether the ring lost nothing since the last take, and the thread is still there to trace.
    /// A loss inside the CPU shows only in the trace itself.
    pub fn is_whole(&self) -> bool {
        self.whole && !self.witness.has_forked()
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        if !self.witness.has_forked() {
            self.monitor.release_trace(&mut self.grant, usize::MAX);
        }
    }
}
