//! Tracing the calling thread, with the bytes handed straight to the caller.

use aux_core::record::{Body, Records};
use aux_core::{AuxFlags, GapKind, Grant};

use crate::error::Context;
use crate::plan::{Machine, RingSizes};
use crate::pmu::{self, Scope, Sysfs};
use crate::sys::event::Event;
use crate::sys::mapping::Rings;
use crate::{Error, ErrorKind, Result, diagnosis};

/// Traces the thread that opened it.
///
/// After [`open`](Self::open) it allocates nothing and has no thread or signal handler.
/// A cycle of [`enable`](Self::enable), [`disable`](Self::disable) and [`take`](Self::take)
/// makes two system calls. The ring must hold all the trace between two takes.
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
    rings: Rings,
    event: Event,
    notes: Vec<String>,
}

/// Trace on loan from the ring. Dropping it frees the space.
#[must_use]
pub struct Trace<'t> {
    grant: Grant<'t, 'static>,
    whole: bool,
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
        let (driver, unit) = (configured.driver, &configured.units[0]);
        let plan = Machine::current()?.plan(driver, 1, sizes, false)?;
        let (plan, (rings, event)) = plan.map_with(|plan| {
            let mut attr = unit.attr;
            attr.aux_watermark = plan.watermark_bytes();
            let event = Event::open(&mut attr, Some(0), None)
                .map_err(|errno| diagnosis::open_failed(errno, &unit.name, &attr, Some(0), None))?;
            match Rings::map(&event, plan, driver, false) {
                Ok(rings) => Ok(Some((rings, event))),
                Err(error) => {
                    diagnosis::map_failed(error, plan, driver, None, &[]).map_or(Ok(None), Err)
                }
            }
        })?;
        let mut notes = [&configured.notes, plan.notes()].concat();
        if configured.units.len() > 1 {
            notes.push(format!(
                "only the CPUs of {} are traced; keep the thread on them",
                unit.pmu
            ));
        }
        Ok(Self {
            rings,
            event,
            notes,
        })
    }

    /// What a person should know about the event and the rings, such as CPUs that are not traced.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Starts tracing. After a [`disable`](Self::disable), this also recovers from a full ring.
    pub fn enable(&mut self) -> Result<()> {
        self.event.enable().context("enable tracing")
    }

    /// Stops tracing, which makes all the trace so far available.
    pub fn disable(&mut self) -> Result<()> {
        self.event.disable().context("disable tracing")
    }

    /// The trace that has arrived since the last take. It makes no system call.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidData`] if the kernel published an impossible head. The unread
    /// trace is given up, and the tracer can be used again.
    pub fn take(&mut self) -> Result<Trace<'_>> {
        let invalid = |what: &dyn ToString| Error::new(ErrorKind::InvalidData, what.to_string());
        let data = &mut self.rings.data.consumer;
        let aux = self
            .rings
            .aux
            .as_mut()
            .ok_or_else(|| invalid(&"the ring has no tail"))?;
        if let Some(overrun) = data.grant().err().or(aux.grant().err()) {
            data.skip_to_head();
            aux.skip_to_head();
            return Err(invalid(&overrun));
        }
        let size = data.size();
        let records = data.grant().map_err(|overrun| invalid(&overrun))?;
        let has_loss = |flags: AuxFlags| GapKind::reported_by(flags).any(GapKind::is_loss);
        // A data ring with no room for another record may have dropped word of a loss.
        let whole = size - records.len() > LARGEST_RECORD
            && Records::new(records.slices()).all(|record| {
                match record.map(|record| record.body()) {
                    Ok(Body::Aux(aux)) => !has_loss(aux.flags),
                    Ok(body) => !matches!(body, Body::Lost(_)),
                    Err(_) => false,
                }
            });
        records.release();
        let grant = aux.grant().map_err(|overrun| invalid(&overrun))?;
        let whole = whole && !grant.ring_is_full();
        Ok(Trace { grant, whole })
    }
}

/// Of those that a trace event writes, with a LOST record before it.
const LARGEST_RECORD: usize = 128;

impl Trace<'_> {
    /// The bytes, oldest first. The second slice follows the ring's wrap.
    pub fn slices(&self) -> [&[u8]; 2] {
        self.grant.slices()
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.grant.len()
    }

    /// Whether no trace arrived.
    pub fn is_empty(&self) -> bool {
        self.grant.is_empty()
    }

    /// Whether the ring lost nothing since the last take. A loss inside the CPU
    /// shows only in the trace itself.
    pub fn is_whole(&self) -> bool {
        self.whole
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        self.grant.release_first(usize::MAX);
    }
}
