//! A recording from the software source. What only trace hardware can do is refused by name.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use aux_base::event::EventSpec;
use aux_base::mention::*;
use aux_command::{Caught, Child};
use aux_core::{Attr, AttrFlags, Driver};
use aux_drain::Copier;
use aux_store::output::is_standard_output;

use super::recording::{Notices, Session, Store, open_output};
use super::waiter::{Ready, Waiter};
use super::{Command, Ending, Recorder, Summary};
use crate::plan::{Machine, Memlock};
use crate::{Error, Result};
use aux_host::Sysfs;
use aux_sys::cpu::timestamp_counter;

pub(super) struct StepSession {
    copier: Copier<Store>,
    stepper: aux_step::Session,
    waiter: Waiter,
    event: String,
    notices: Notices,
    /// Dropped last.
    signals: Caught,
}

pub(super) fn start(
    spec: EventSpec,
    recorder: &Recorder,
    command: &[OsString],
    notices: Notices,
) -> Result<StepSession> {
    check(&spec, recorder, !command.is_empty())?;
    let memlock = Memlock::Lifted("the rings are ordinary memory");
    let machine = Machine {
        memlock,
        ..Machine::current()?
    };
    let plan = machine.draft(Driver::IntelPt, 1, recorder.sizes, false)?;
    let sizes = [
        plan.data_bytes(),
        plan.aux_bytes(),
        plan.watermark_bytes() as usize,
    ];

    let (signals, waiter) = (
        Caught::catch(recorder.owns_process, recorder.lossless)?,
        Waiter::new()?,
    );
    waiter.watch(&signals.others, Ready::Signals)?;
    waiter.watch(&*signals.endings, Ready::Signals)?;
    let piped = is_standard_output(&recorder.store.output);
    let child = Child::fork(command, None, &signals.inheritance, piped)?;
    let mut stepper = aux_step::Session::attach(child, sizes, timestamp_counter(), Instant::now())?;
    let online = Sysfs::root().online_cpus().unwrap_or_else(|_| vec![0]);
    let description = stepper.description(spec.name.clone(), online);
    let copier = open_output(recorder.store.clone(), description, &signals)?;
    stepper.child().start()?;
    Ok(StepSession {
        copier,
        stepper,
        waiter,
        event: spec.name,
        notices,
        signals,
    })
}

impl Session for StepSession {
    fn poll(&mut self, _: Instant) -> Result<()> {
        while self.waiter.next().is_some() {}
        self.stepper.poll(&self.signals, &mut self.copier)
    }

    fn poll_at(&mut self) -> Instant {
        self.stepper.poll_at()
    }

    fn wait(&mut self) -> Result<()> {
        let timeout = self.poll_at().saturating_duration_since(Instant::now());
        self.waiter.wait(timeout)
    }

    fn command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Stop => self.stepper.stop(),
            _ => self
                .notices
                .tell("step// records the whole run, and can only be stopped"),
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.stepper.has_ended()
    }

    fn copier(&self) -> &Copier<Store> {
        &self.copier
    }

    fn finish(mut self: Box<Self>, failure: Option<Error>) -> Result<Summary> {
        let failure = self.stepper.finish(&mut self.copier).err().or(failure);
        let ending = match self.stepper.signal() {
            Some(signal) => Ending::Signal(signal),
            None if self.stepper.was_cut_short() => Ending::Stopped,
            None => Ending::Finished,
        };
        (self.notices.kept).extend(self.stepper.notes().into_iter().map(Into::into));
        let summary = Summary::of(self.copier, failure, self.event, ending, self.notices.kept);
        self.stepper.child().terminate(&self.signals);
        let mut summary = summary?;
        summary.note_command(self.stepper.child());
        Ok(summary)
    }
}

impl AsFd for StepSession {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.as_fd()
    }
}

/// Passes if `step//` can do all that `spec` and `recorder` ask.
fn check(spec: &EventSpec, recorder: &Recorder, has_command: bool) -> Result<()> {
    let sink = spec.sink.as_ref().map(|sink| format!("@{sink}"));
    if let Some(term) = spec.terms.first().map(|(term, _)| term.clone()).or(sink) {
        return Err(Error::usage(format!(
            "step// has no terms; remove {term:?}"
        )));
    }
    let mut attr = Attr::default();
    spec.apply_modifiers(&mut attr);
    let beyond_user = !(attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL)
        && attr.flags.intersects(AttrFlags::EXCLUDE_HV));
    if (spec.names_levels() && beyond_user) || attr.flags.intersects(AttrFlags::EXCLUDE_HOST) {
        return Err(Error::usage(
            "step// sees only user space, so its only modifier is u",
        ));
    }
    let attaches = recorder.target.is_attached();
    if !has_command && !attaches {
        return Err(Error::usage(
            "step// needs a command to trace, such as `uname`",
        ));
    }

    #[cfg(feature = "flight")]
    if let Some(setting) = recorder.flight_setting() {
        return Err(Error::usage(format!(
            "step// does not take {setting}: it records the whole run, to one file"
        )));
    }
    let own_command = "it traces only a command that it starts";
    let whole_run = "it records the whole run";
    let refusals = [
        (attaches, &[PROCESSES, THREADS][..], own_command),
        (
            recorder.target.is_cpu_wide(),
            &[ALL_CPUS, CPUS],
            own_command,
        ),
        (
            recorder.snapshots.is_some(),
            &[SNAPSHOTS, SNAPSHOT_ON_FAILURE],
            whole_run,
        ),
        (recorder.period.is_some(), &[PERIOD], "it does not sample"),
        (recorder.schedule.is_some(), &[SCHEDULE], whole_run),
        (recorder.control.is_some(), &[CONTROL], whole_run),
        (!recorder.filters.is_empty(), &[FILTER], whole_run),
        (
            recorder.flush_interval.is_some(),
            &[FLUSH_INTERVAL],
            "it has no sink to flush",
        ),
        (
            recorder.priority.is_some_and(|priority| priority > 0),
            &[PRIORITY],
            "the command waits for the recorder",
        ),
    ];
    match refusals.into_iter().find(|(asked, ..)| *asked) {
        Some((_, settings, why)) => {
            let settings = Vec::from_iter(settings.iter().map(char::to_string)).join(" or ");
            Err(Error::usage(format!(
                "step// does not take {settings}: {why}"
            )))
        }
        None => Ok(()),
    }
}
