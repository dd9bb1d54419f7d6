//! A recording from the software source. What only trace hardware can do is refused by name.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use aux_base::event::EventSpec;
use aux_base::mention::*;
use aux_command::{Caught, Child, Orders, Ready, Waiter};
use aux_core::Driver;
use aux_drain::Copier;
use aux_perfdata::sink::Sink;
use aux_step::{Filters, Keep, Plan};
use aux_store::output::is_standard_output;

use super::recording::{Notices, Session, Store, open_output};
use super::tally::Tally;
use super::{Command, Ending, Recorder, Summary};
use crate::plan::Machine;
use crate::{Error, Reason, Result, Snapshot};

pub(super) struct StepSession {
    stepper: aux_step::Session,
    copier: Copier<Store>,
    waiter: Waiter,
    orders: Orders,
    ending: Option<Ending>,
    tally: Tally,
    event: String,
    notices: Notices,
    recorder: Recorder,
    /// Dropped last.
    signals: Caught,
}

pub(super) fn start(
    events: Vec<EventSpec>,
    mut recorder: Recorder,
    command: &[OsString],
    notices: Notices,
) -> Result<StepSession> {
    let Ok([spec]) = <[EventSpec; 1]>::try_from(events) else {
        return Err(Error::usage(format!(
            "step// is no event of the kernel's, so {EVENT} can name no other beside it"
        )));
    };
    aux_step::check_event(&spec)?;
    aux_step::check_options(&recorder.options)?;
    check(&recorder, !command.is_empty())?;
    // There is one ring, whatever the threads.
    recorder.no_inherit |= std::mem::take(&mut recorder.per_thread);
    let rings = Machine::plan_in_memory(recorder.sizes, recorder.snapshots.is_some())?;
    let (data, aux) = (rings.data_bytes(), rings.aux_bytes());
    let plan = Plan {
        keep: match recorder.snapshots {
            Some(snapshots) => Keep::Newest(snapshots.bytes.map_or(aux, |bytes| bytes as usize)),
            None => Keep::All([data, aux, rings.watermark_bytes() as usize]),
        },
        filters: Filters::parse(&recorder.filters)?,
        #[cfg(feature = "flight")]
        wishes: recorder.wishes.clone(),
        #[cfg(not(feature = "flight"))]
        wishes: Default::default(),
        on_death: recorder.snapshots.is_some_and(|wanted| wanted.on_failure),
        inherit: !recorder.no_inherit,
        starts_off: recorder.schedule.is_some(),
    };

    let (signals, waiter) = (Caught::catch(recorder.owns_process, false)?, Waiter::new()?);
    let mut orders = Orders::open(recorder.control.as_deref())?;
    waiter.watch(&signals.others, Ready::Signals)?;
    waiter.watch(&*signals.endings, Ready::Signals)?;
    orders.watch(&waiter)?;
    let piped = is_standard_output(&recorder.store.output);
    let fork = || Child::fork(command, None, &signals.inheritance, piped);
    let stepper = aux_step::Session::launch(plan, fork, Instant::now())?;
    let description = stepper.description(spec.name.clone());
    let copier = open_output(
        &recorder,
        description,
        Driver::IntelPt,
        aux_step::chunk_reference,
        recorder.favour(),
        &signals,
    )?;
    stepper.child.start()?;
    orders.start_schedule(recorder.schedule.as_deref(), Instant::now());
    Ok(StepSession {
        stepper,
        copier,
        waiter,
        orders,
        ending: None,
        tally: Tally::for_recorder(&recorder),
        event: spec.name,
        notices,
        recorder,
        signals,
    })
}

impl StepSession {
    fn take_snapshots(&mut self, due: impl IntoIterator<Item = Snapshot>) -> Result<()> {
        for snapshot in due {
            // The signal that ends us may kill the command too, and that is one snapshot.
            if snapshot.reason != Reason::Death
                || snapshot.signal.map(Ending::Signal) != self.ending
            {
                self.stepper.snapshot(&snapshot, &mut self.copier);
                self.tally.add(snapshot);
                self.switch_if_due()?;
            }
        }
        Ok(())
    }

    fn switch_if_due(&mut self) -> Result<()> {
        #[cfg(feature = "flight")]
        if self.ending.is_none() && self.copier.sink.is_due(Instant::now()) {
            self.stepper.settle(&mut self.copier)?;
            self.copier.sink.switch();
        }
        Ok(())
    }
}

impl Session for StepSession {
    fn poll(&mut self, now: Instant) -> Result<()> {
        self.waiter.wait(Default::default())?;
        while let Some(ready) = self.waiter.take_ready() {
            if matches!(ready, Ready::Control) {
                self.orders.receive(&self.waiter);
            }
        }
        while let Some(received) = self.signals.others.next() {
            if received.signal == libc::SIGUSR2 {
                self.command(self.recorder.on_sigusr2())?;
            }
        }
        while let Some(request) = (self.orders.scheduled(now)).or_else(|| self.orders.asked()) {
            self.obey(request)?;
        }
        let due = self.stepper.poll(&mut self.copier)?;
        let signal = self.signals.endings.request();
        self.ending = (signal.map(|request| Ending::Signal(request.first.signal))).or(self.ending);
        self.take_snapshots(due)?;
        if self.stepper.child.has_ended() {
            self.ending.get_or_insert(Ending::Finished);
        } else if self.copier.sink.must_stop() {
            self.ending.get_or_insert(Ending::Stopped);
        }
        self.switch_if_due()
    }

    fn poll_at(&mut self) -> Instant {
        let others = self.orders.poll_at().into_iter();
        #[cfg(feature = "flight")]
        let others = others.chain(self.copier.sink.poll_at());
        others.fold(self.stepper.poll_at(), Instant::min)
    }

    fn wait(&mut self) -> Result<()> {
        let timeout = self.poll_at().saturating_duration_since(Instant::now());
        self.waiter.wait(timeout)
    }

    fn command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Enable => self.stepper.set_tracing(true),
            Command::Disable => self.stepper.set_tracing(false),
            Command::Snapshot if self.recorder.snapshots.is_none() => self.notices.lack_snapshots(),
            Command::Snapshot => self.take_snapshots([Snapshot::now(Reason::Request)])?,
            Command::Stop => self.ending = Some(Ending::Stopped),
            #[cfg(feature = "flight")]
            Command::SwitchOutput => {
                super::flight::ask_to_switch(&mut self.copier.sink, &mut self.notices)
            }
        }
        self.switch_if_due()
    }

    fn notices(&mut self) -> &mut Notices {
        &mut self.notices
    }

    fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    fn copier(&self) -> &Copier<Store> {
        &self.copier
    }

    fn finish(mut self: Box<Self>, failure: Option<Error>) -> Result<Summary> {
        let ending = *self.ending.get_or_insert(Ending::Stopped);
        let finished = self.stepper.release().and_then(|due| {
            if !self.stepper.child.has_ended() {
                // Now, since the output may keep us waiting.
                let cause = self.signals.endings.request();
                (self.stepper.child).ask_to_end(cause.map(|request| request.first));
            }
            self.take_snapshots(due)?;
            let (child, death) = (Some(&self.stepper.child), self.stepper.death());
            let last =
                (self.tally).conclude(&self.recorder, ending, child, death, &mut self.copier.sink);
            self.take_snapshots(last)?;
            self.stepper.settle(&mut self.copier)
        });
        let failure = (self.stepper.child.confirm_exec().err())
            .or(failure)
            .or(finished.err());
        let (missed, notes) = self.stepper.account();
        self.tally.skipped = missed.skipped;
        (self.notices.kept).extend(notes.into_iter().map(Into::into));
        let summary = Summary::of(self.copier, failure, self.event, ending, self.notices.kept);
        self.stepper.child.terminate(&self.signals);
        let mut summary = summary?;
        summary.tally = self.tally;
        summary.note_command(&self.stepper.child);
        Ok(summary)
    }
}

impl AsFd for StepSession {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.as_fd()
    }
}

/// Passes if `step//` can do all that `recorder` asks.
fn check(recorder: &Recorder, has_command: bool) -> Result<()> {
    let own_command = "it traces only a command that it starts";
    let (settings, why) = if recorder.target.is_attached() {
        (format!("{PROCESSES}, {THREADS} or {USER}"), own_command)
    } else if !has_command {
        return Err(Error::usage(
            "step// needs a command to trace, such as `uname`",
        ));
    } else if recorder.target.is_cpu_wide() {
        (format!("{ALL_CPUS} or {CPUS}"), own_command)
    } else if recorder.period.is_some() {
        (PERIOD.into(), "it does not sample")
    } else if recorder.store.kernel_image {
        (KERNEL_IMAGE.into(), "it sees only user space")
    } else if recorder.flush_interval.is_some() {
        (FLUSH_INTERVAL.into(), "it has no sink to flush")
    } else if recorder.priority.is_some_and(|priority| priority > 0) {
        (PRIORITY.into(), "the command waits for the recorder")
    } else {
        #[cfg(feature = "flight")]
        super::flight::refuse_conflicts(recorder)?;
        return super::setup::refuse_conflicts(recorder, has_command);
    };
    Err(Error::usage(format!(
        "step// does not take {settings}: {why}"
    )))
}
