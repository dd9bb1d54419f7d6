//! What a tracer traces.

use aux_core::{Attr, AttrFlags};
use aux_perfdata::header::TraceHeader;
use aux_perfdata::procfs;
use rustix::process::Pid;
use rustix::thread::{gettid, sched_getaffinity};

use super::pmu::OnPmu;
use super::restart::Restart;
use super::{Reader, Tracer};
use crate::capture::{OpenEvents, Request, Subjects};
use crate::plan::{Machine, RingSizes};
use crate::pmu::{self, Scope, filter};
use crate::{Error, Notice, Result, Setting};
use aux_events::Template;
use aux_host::{Sysfs, open_failed};
use aux_sys::event::Event;

/// The choices for a [`Tracer`]. With none, it traces the calling thread's user space.
///
/// ```no_run
/// let child = std::process::Command::new("./server").spawn()?;
/// let mut tracer = aux_linux::Tracer::builder().pid(child.id()).overwrite(true).open()?;
/// tracer.enable()?;
/// println!("{:02x?}", tracer.snapshot(4096)?.bytes());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TracerBuilder {
    event: Option<String>,
    pub(super) sizes: RingSizes,
    pub(super) pid: Option<u32>,
    cpu: Option<u32>,
    pub(super) inherit: bool,
    pub(super) enable_on_exec: bool,
    pub(super) filters: Vec<String>,
    pub(super) overwrite: bool,
}

impl TracerBuilder {
    /// The event, in perf's syntax. The default is this machine's trace PMU. `step//` needs a [`pid`](Self::pid), and forks a helper.
    pub fn event(mut self, event: &str) -> Self {
        self.event = Some(event.to_owned());
        self
    }

    /// The size of the rings, where the planner's choice will not do.
    pub fn sizes(mut self, sizes: RingSizes) -> Self {
        self.sizes = sizes;
        self
    }

    /// The thread to trace. A process's id names its first thread alone.
    pub fn pid(mut self, pid: u32) -> Self {
        self.pid = Some(pid);
        self
    }

    /// Traces only what runs on this CPU.
    pub fn cpu(mut self, cpu: u32) -> Self {
        self.cpu = Some(cpu);
        self
    }

    /// Traces the threads and children that it starts from now on, too. The kernel allows that only
    /// with a [`cpu`](Self::cpu). Switch tracing between forks: a task that is born during a switch may miss it.
    pub fn inherit(mut self, inherit: bool) -> Self {
        self.inherit = inherit;
        self
    }

    /// Has the kernel switch tracing on at the thread's next `exec`.
    pub fn enable_on_exec(mut self, enable_on_exec: bool) -> Self {
        self.enable_on_exec = enable_on_exec;
        self
    }

    /// Adds address filters, in perf's grammar: `filter main @ ./program`.
    pub fn filter(mut self, filter: &str) -> Self {
        self.filters.push(filter.to_owned());
        self
    }

    /// Has new trace replace the oldest, for [`Tracer::snapshot`]. It excludes [`inherit`](Self::inherit).
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.overwrite = overwrite;
        self
    }

    /// Opens the event and maps its rings. Tracing starts out off.
    ///
    /// # Errors
    ///
    /// The message says what is wrong with the request or the machine, and what to change.
    pub fn open(&self) -> Result<Tracer> {
        #[cfg(all(feature = "step", target_arch = "x86_64"))]
        if let Some(spec) = self
            .event
            .as_deref()
            .map(aux_base::event::EventSpec::parse)
            .transpose()?
            && spec.pmu == "step"
        {
            return super::step::open(self, spec);
        }
        if self.inherit && self.cpu.is_none() {
            return Err(Error::usage(
                "`inherit` needs a `cpu`, as the kernel has no ring for several tasks on several CPUs; \
                 keep the tasks on one, or use `Recorder::capture`",
            ));
        }
        if self.inherit && self.overwrite {
            return Err(Error::usage(
                "with `inherit`, a task that is born during a snapshot could go untraced unseen; \
                 for snapshots of several tasks use `Recorder::capture`",
            ));
        }
        let sysfs = Sysfs::root();
        let subjects = Subjects::thread(self.pid, self.cpu, &sysfs)?;
        let scope = Scope {
            cpus: &subjects.cpus,
            ..Scope::default()
        };
        let mut configured = pmu::configure(&sysfs, self.event.as_deref(), scope)?;
        let mut notes = std::mem::take(&mut configured.notes);
        let tid = self.pid.map_or(gettid().as_raw_pid(), u32::cast_signed);
        let running = Vec::from_iter(Some(tid).filter(|_| !self.enable_on_exec));
        let filter = filter::for_kernel(&self.filters, &configured, Some(&running), &mut notes);
        let (driver, first) = (configured.driver, &configured.events[0]);
        let mut attr = first.attr;
        attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::COMM | AttrFlags::COMM_EXEC;
        // A trailer costs each cycle time, and only CoreSight's records of trace ids need one.
        let has_trace_ids = matches!(configured.header, TraceHeader::CoreSight(_));
        attr.flags.set(AttrFlags::SAMPLE_ID_ALL, has_trace_ids);
        attr.flags.set(AttrFlags::INHERIT, self.inherit);
        (attr.flags).set(AttrFlags::ENABLE_ON_EXEC, self.enable_on_exec);
        let request = Request {
            templates: vec![Template {
                filter: filter.map_err(reworded)?,
                ..Template::new(
                    attr,
                    &first.name,
                    aux_drain::Events::Trace,
                    Some(first.cpus.clone()),
                )
            }],
            driver,
            per_cpu: self.cpu.is_some(),
            overwrite: self.overwrite,
            mirrored: !self.overwrite,
            has_sinks: configured.advice.has_sinks,
        };
        let plan = Machine::current()?.plan(driver, 1, self.sizes, self.overwrite)?;
        let restart = self.restart(tid)?;
        let (event, rings, attr, plan) = OpenEvents::open(&request, plan, &subjects)?.into_only();

        notes.extend(plan.notes().iter().cloned().chain(self.untraced(tid)));
        if configured.events.len() > 1 {
            let pmu = &first.pmu;
            notes.push(format!(
                "only the CPUs of {pmu} are traced; keep the thread on them"
            ));
        }
        Ok(Tracer {
            event: first.name.clone(),
            engine: Box::new(OnPmu {
                reader: Reader::new(event, rings, &plan, driver, restart, Some(attr))?,
                configured,
                is_on: self.enable_on_exec,
                awaits_exec: self.enable_on_exec && self.overwrite,
                ran_on: self.overwrite.then_some(false),
            }),
            attr,
            notes: Vec::from_iter(notes.into_iter().map(|note| worded(&note.into()))),
            tid,
        })
    }

    fn restart(&self, tid: i32) -> Result<Restart> {
        if self.inherit {
            let mut attr = Attr::dummy();
            attr.flags |= AttrFlags::INHERIT;
            let clock = Event::open(&mut attr, Some(tid), self.cpu)
                .map_err(|errno| open_failed(errno, "dummy:u", &attr, Some(tid), self.cpu))?;
            return Ok(Restart::Audited(clock, None));
        }
        Ok(Restart::OneTask(
            Pid::from_raw(tid).filter(|_| self.cpu.is_none()),
        ))
    }

    pub(super) fn other_threads(&self, tid: i32) -> Option<String> {
        let threads = self.pid.map_or(0, |_| procfs::threads(tid).len());
        (threads > 1).then(|| format!("only thread {tid} is traced, of its process's {threads}"))
    }

    /// What the caller may take for traced, and is not.
    fn untraced(&self, tid: i32) -> impl Iterator<Item = String> {
        let may_leave = sched_getaffinity(Pid::from_raw(tid)).is_ok_and(|cpus| cpus.count() > 1);
        let other_cpus =
            |cpu| format!("thread {tid} is traced only on CPU {cpu}, and may run on others");
        (self.other_threads(tid).into_iter()).chain(self.cpu.filter(|_| may_leave).map(other_cpus))
    }
}

pub(super) fn reworded(error: Error) -> Error {
    Error::new(error.kind(), worded(error.message()))
}

fn worded(notice: &Notice) -> String {
    notice.naming(|setting| match setting {
        Setting::Event => "`TracerBuilder::event`",
        Setting::Filter => "`TracerBuilder::filter`",
        other => other.name(),
    })
}
