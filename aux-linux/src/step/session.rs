//! The loop of a recording: stops of the thread, signals to us, and checkpoints.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, kill_process};

use super::rings::Rings;
use super::stepper::Stepper;
use super::tracee::Stop;
use crate::Result;
use crate::pipeline::CHECKPOINT_INTERVAL;
use crate::record::Ending;
use crate::record::signals::Caught;
use crate::record::workload::Workload;
use crate::sys::signal::Received;

/// SIGCHLD ends a nap early, unless another thread of a host program takes it. So naps
/// start short, and double.
const FIRST_NAP: Duration = Duration::from_millis(1);

/// How long a thread gets to stop so that we can let go of it. One in `vfork` may never.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Session<'s> {
    pub stepper: Stepper,
    workload: Workload,
    signals: &'s Caught,
    signal: Option<Received>,
    /// When we decided to end the recording before the command.
    cut_short: Option<Instant>,
    started: bool,
}

impl<'s> Session<'s> {
    pub fn new(workload: Workload, signals: &'s Caught, stepper: Stepper) -> Self {
        Self {
            stepper,
            workload,
            signals,
            signal: None,
            cut_short: None,
            started: false,
        }
    }

    /// Starts the command, and records until it ends or we have let go of it.
    pub fn run(&mut self, rings: &mut Rings) -> Result<()> {
        self.workload.start()?;
        self.started = true;
        let followed = self.follow(rings);
        if followed.is_err() {
            self.cut_short.get_or_insert_with(Instant::now);
        }
        if self.cut_short.is_some() {
            // Now, since the output may keep us waiting.
            self.workload.ask_to_end(self.signal);
        }
        rings.publish(&mut self.stepper.encoder, &mut self.stepper.news);
        if self.workload.status.is_some() {
            rings.publish_exit(&mut self.stepper.encoder);
        }
        rings.checkpoint(&mut self.stepper.encoder);
        self.workload.confirm_exec().and(followed)
    }

    fn follow(&mut self, rings: &mut Rings) -> Result<()> {
        let mut next_checkpoint = Instant::now() + CHECKPOINT_INTERVAL;
        let mut nap = FIRST_NAP;
        while self.workload.status.is_none()
            && (self.cut_short.is_none() || self.stepper.is_attached())
        {
            if let Some(stop) = self.stepper.wait(self.stepper.stops_soon())? {
                if let Stop::Ended(status) = stop {
                    self.workload.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                self.stepper.answer(stop)?;
                rings.publish(&mut self.stepper.encoder, &mut self.stepper.news);
                nap = FIRST_NAP;
            } else {
                let signals = &mut [
                    PollFd::new(&self.signals.others, PollFlags::IN),
                    PollFd::new(&self.signals.endings, PollFlags::IN),
                ];
                let _ = poll(signals, nap.try_into().ok().as_ref());
                nap = CHECKPOINT_INTERVAL.min(nap * 2);
                self.heed_requests(rings);
            }
            if Instant::now() >= next_checkpoint {
                rings.checkpoint(&mut self.stepper.encoder);
                self.heed_requests(rings);
                next_checkpoint = Instant::now() + CHECKPOINT_INTERVAL;
            }
        }
        Ok(())
    }

    /// Starts to let go if a signal, the size limit or a failed write ends the recording.
    fn heed_requests(&mut self, rings: &Rings) {
        while self.signals.others.next().is_some() {}
        self.signal = self.signals.endings.request().map(|request| request.first);
        if self.workload.status.is_none() && (self.signal.is_some() || rings.drain.must_stop()) {
            self.stepper.leave();
            if self.cut_short.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                let _ = kill_process(self.workload.pid, Signal::KILL);
            }
        }
    }

    /// Ends the command if it outlived the recording. Gives its status, unless it will not end.
    pub fn end_command(&mut self) -> (Ending, Option<ExitStatus>) {
        if self.started {
            self.workload.terminate(self.signals);
        }
        let ending = match (self.signal, self.cut_short) {
            (Some(received), _) => Ending::Signal(received.signal),
            (None, Some(_)) => Ending::Stopped,
            (None, None) => Ending::Finished,
        };
        (ending, self.workload.status)
    }
}
