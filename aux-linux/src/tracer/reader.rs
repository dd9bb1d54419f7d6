//! One open event's rings, and the account of what they lose.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use aux_base::{Context, lazy_memory};
use aux_core::{Attr, Driver, Journal};
use memmap2::MmapMut;
use rustix::io::Errno;
use rustix::param::page_size;

use super::restart::Restart;
use super::sideband::Sideband;
use super::trace::{Bytes, Trace};
use crate::plan::{Machine, Plan, RingSizes};
use crate::{Error, ErrorKind, Result};
use aux_sys::event::Event;
use aux_sys::mapping::{AuxRing, MapError, Rings};
use aux_sys::unforked::Unforked;

/// Reads a trace event that you have opened yourself, as a [`Tracer`](super::Tracer) reads its own.
///
/// ```no_run
/// # fn read(event: std::os::fd::OwnedFd) -> aux_linux::Result<()> {
/// use aux_linux::{Reader, aux_core::Driver, plan::RingSizes};
///
/// let mut reader = Reader::map(event, Driver::IntelPt, RingSizes::default())?;
/// reader.enable()?;
/// println!("this is traced");
/// reader.disable()?;
/// println!("{} bytes", reader.take()?.bytes().len());
/// # Ok(()) }
/// ```
pub struct Reader {
    pub(super) rings: Unforked<Rings>,
    pub(super) event: Event,
    pub(super) driver: Driver,
    pub(super) journal: Journal,
    pub(super) restart: Restart,
    pub(super) sideband: Sideband,
    /// Room for a snapshot, or for a take that wraps in a ring that is mapped once.
    pub(super) spare: MmapMut,
    has_exited: bool,
}

impl Reader {
    /// Maps the rings of `event`, which follows one task or one CPU, and which nothing else may map.
    /// Its own attr has set the watermark.
    ///
    /// It sees only what the rings show. It cannot tell that a task has run a privileged program, nor
    /// that each task of an event with `inherit` is traced again after a loss. A `Tracer` can.
    ///
    /// # Errors
    ///
    /// If it is no trace event, if it has rings already, or if they do not fit.
    pub fn map(event: OwnedFd, driver: Driver, sizes: RingSizes) -> Result<Self> {
        // Or two readers of one event could each find it unmapped.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let event = Event::adopt(event)
            .map_err(|errno| Error::usage("the descriptor is no perf event").caused_by(errno))?;
        let plan = Machine::current()?.plan(driver, 1, sizes, false)?;
        let (rings, plan) = plan.map_with(|plan| {
            let aux = AuxRing {
                bytes: plan.aux_bytes(),
                // It suits every driver, so a wrong `driver` cannot cost unread bytes.
                tail_alignment: Some(page_size()),
                mirrored: true,
            };
            match Rings::map(&event, plan.data_bytes(), Some(aux)) {
                Ok(rings) => Ok(Some((rings, plan.clone()))),
                Err(MapError::Data(errno) | MapError::Aux(errno)) => {
                    unmappable(errno).map(|()| None)
                }
            }
        })?;
        Self::new(event, rings, &plan, driver, Restart::OneTask(None), None)
    }

    pub(super) fn new(
        event: Event,
        rings: Rings,
        plan: &Plan,
        driver: Driver,
        restart: Restart,
        attr: Option<Attr>,
    ) -> Result<Self> {
        Ok(Self {
            journal: Journal::new(driver, rings.position()),
            rings: Unforked::new(rings).context("reserve memory")?,
            event,
            driver,
            restart,
            sideband: Sideband::new(plan.data_bytes(), attr),
            spare: lazy_memory(plan.aux_bytes()).context("reserve memory")?,
            has_exited: false,
        })
    }

    /// Starts tracing, or starts it again after a loss.
    #[inline]
    pub fn enable(&mut self) -> Result<()> {
        self.rings.get().ok_or_else(forked)?;
        if self.journal.needs_restart() {
            self.disable()?;
            (self.restart.begin(&self.event, &mut self.journal)).context("restart tracing")?;
        }
        let mut events = [Some(&self.event), self.restart.clock()]
            .into_iter()
            .flatten();
        events.try_for_each(Event::enable).context("enable tracing")
    }

    /// Stops tracing, which makes all the trace so far available.
    #[inline]
    pub fn disable(&mut self) -> Result<()> {
        let (rings, _) = self.rings.get().ok_or_else(forked)?;
        let mut events = [self.restart.clock(), Some(&self.event)]
            .into_iter()
            .flatten();
        (events.try_for_each(Event::disable)).context("disable tracing")?;
        if self.journal.needs_restart() {
            self.journal.disabled(rings.head());
        }
        Ok(())
    }

    /// The trace that has arrived since the last take. It makes no system call, unless there is none.
    ///
    /// Once trace is lost, tracing stays off: [`enable`](Self::enable) it after each take that is not
    /// whole. The kernel may then drop one more stretch without a word. So the next take may not be whole
    /// either, unless the traced thread itself has disabled its `Tracer`, taken, and enabled it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidData`] if the kernel published an impossible head. The unread
    /// trace is given up, and reading can go on.
    #[inline]
    pub fn take(&mut self) -> Result<Trace<'_>> {
        let (rings, witness) = self.rings.get().ok_or_else(forked)?;
        // This swallows a wakeup, so it must come before the take.
        if rings.is_empty() && !self.has_exited {
            self.has_exited = self.event.tasks_have_exited();
        }
        self.sideband.clear();
        let position = rings.position();
        let loan = rings
            .take(&mut self.journal, &mut self.spare, &mut |record| {
                self.sideband.note(record)
            })
            .ok_or_else(overwritten)?
            .map_err(|overrun| Error::new(ErrorKind::InvalidData, overrun.to_string()))?;
        self.sideband.report(&mut self.journal);
        self.restart.audit(&self.event, &mut self.journal);
        Ok(Trace {
            has_exited: self.has_exited && loan.bytes().is_empty(),
            bytes: Bytes::Lent(loan, self.driver, &mut self.journal),
            position,
            sideband: &self.sideband,
            witness,
        })
    }
}

pub(super) fn overwritten() -> Error {
    Error::usage("an overwritten ring gives a `snapshot`, not a `take`")
}

pub(super) fn not_overwritten() -> Error {
    Error::usage("a snapshot needs `TracerBuilder::overwrite`")
}

pub(super) fn forked() -> Error {
    Error::usage("this tracer belongs to the process that opened it; open another after a fork")
}

/// No error if smaller rings may do.
fn unmappable(errno: Errno) -> Result<()> {
    let why = match errno {
        Errno::PERM => return Ok(()),
        Errno::OPNOTSUPP => "its PMU makes no trace",
        Errno::BUSY | Errno::INVAL => "it has rings already, or `inherit` and no CPU",
        _ => return Err(errno).context("map the event's rings"),
    };
    Err(Error::usage(format!("cannot map the event's rings: {why}")).caused_by(errno))
}

impl AsFd for Reader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("driver", &self.driver)
            .field("fd", &self.as_fd())
            .field("gaps", &self.journal.gaps())
            .finish_non_exhaustive()
    }
}
