//! The loop of a recording: stops of the thread, signals to us, and checkpoints.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use aux_base::Result;
use aux_command::{Caught, Child, Received};
use aux_core::TimeConv;
use aux_drain::{CHECKPOINT_INTERVAL, Copier};
use aux_perfdata::description::Description;
use aux_perfdata::sink::Sink;
use rustix::process::{Signal, kill_process};

use crate::event;
use crate::packets::Encoder;
use crate::rings::{RingMemory, Rings};
use crate::stepper::{Counts, Stepper};
use crate::tracee::{Stop, Tracee};

/// SIGCHLD ends a nap early, unless another thread of a host program takes it. So naps
/// start short, and double.
const FIRST_NAP: Duration = Duration::from_millis(1);

/// How long a thread gets to stop so that we can let go of it. One in `vfork` may never.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Session {
    memory: RingMemory,
    time: TimeConv,
    follower: Follower,
}

struct Follower {
    stepper: Stepper,
    child: Child,
    signal: Option<Received>,
    is_asked_to_stop: bool,
    /// When we decided to end the recording before the command.
    cut_short: Option<Instant>,
    next_checkpoint: Instant,
    nap: Duration,
    nap_ends: Instant,
}

impl Session {
    /// Follows `child` from its exec. `sizes` are those of the data ring, the AUX ring and its
    /// watermark, and `tsc` is a reading of that counter.
    pub fn attach(child: Child, sizes: [usize; 3], tsc: u64, now: Instant) -> Result<Self> {
        let (clock, time) = event::clock(tsc);
        Ok(Self {
            memory: RingMemory::new(sizes, child.pid.as_raw_pid(), time)?,
            time,
            follower: Follower {
                stepper: Stepper::new(Tracee::seize(child.pid)?, Encoder::new(clock)),
                child,
                signal: None,
                is_asked_to_stop: false,
                cut_short: None,
                next_checkpoint: now + CHECKPOINT_INTERVAL,
                nap: FIRST_NAP,
                nap_ends: now,
            },
        })
    }

    /// What the file says of the event `name`, on a machine with these CPUs.
    pub fn description(&self, name: String, online_cpus: Vec<u32>) -> Description {
        event::description(name, online_cpus, self.time)
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.follower.child
    }

    /// The signal that ended the recording.
    pub fn signal(&self) -> Option<i32> {
        self.follower.signal.map(|received| received.signal)
    }

    pub fn was_cut_short(&self) -> bool {
        self.follower.cut_short.is_some()
    }

    /// Whether the command has ended, or we have let go of it.
    pub fn has_ended(&self) -> bool {
        self.follower.has_ended()
    }

    /// Has the next polls let go of the command.
    pub fn stop(&mut self) {
        self.follower.is_asked_to_stop = true;
    }

    /// When to poll, unless a signal comes first.
    pub fn poll_at(&self) -> Instant {
        self.follower.nap_ends
    }

    /// Steps the thread until it may run for long, or a checkpoint is due.
    pub fn poll(&mut self, signals: &Caught, copier: &mut Copier<impl Sink>) -> Result<()> {
        let followed = (self.memory).fill(copier, |rings| self.follower.follow(signals, rings));
        if followed.is_err() {
            self.follower.cut_short.get_or_insert_with(Instant::now);
        }
        followed
    }

    /// Hands over the last of the trace.
    pub fn finish(&mut self, copier: &mut Copier<impl Sink>) -> Result<()> {
        let Follower {
            stepper,
            child,
            signal,
            cut_short,
            ..
        } = &mut self.follower;
        if cut_short.is_some() {
            // Now, since the output may keep us waiting.
            child.ask_to_end(*signal);
        }
        self.memory.fill(copier, |rings| {
            rings.publish(&mut stepper.encoder, &mut stepper.news);
            if child.status.is_some() {
                rings.publish_exit(&mut stepper.encoder);
            }
            rings.checkpoint(&mut stepper.encoder);
            child.confirm_exec()
        })
    }

    /// What the trace is, and what it lacks.
    pub fn notes(&self) -> Vec<String> {
        let Counts {
            traced,
            left_out,
            strayed,
            offspring,
        } = self.follower.stepper.counts;
        let mut notes = vec![format!(
            "a software trace, made under ptrace: {traced} instructions of the command's first thread"
        )];
        for (count, what) in [
            (offspring, "threads and children that ran untraced"),
            (
                left_out,
                "instructions left out because no file holds them, as with JIT code",
            ),
            (
                strayed,
                "times that the thread slipped past the stepper and ran unseen",
            ),
        ] {
            notes.extend((count > 0).then(|| format!("{what}: {count}")));
        }
        if !self.follower.stepper.has_debug_registers() {
            notes.push(
                "the kernel granted no hardware breakpoint, so stepping was several times slower"
                    .into(),
            );
        }
        notes
    }
}

impl Follower {
    fn has_ended(&self) -> bool {
        self.child.status.is_some() || self.cut_short.is_some() && !self.stepper.is_attached()
    }

    fn follow(&mut self, signals: &Caught, rings: &mut Rings<impl Sink>) -> Result<()> {
        self.heed_requests(signals, rings.copier.sink.must_stop());
        while !self.has_ended() {
            let stop = self.stepper.wait(self.stepper.stops_soon())?;
            let is_running = stop.is_none();
            if let Some(stop) = stop {
                if let Stop::Ended(status) = stop {
                    self.child.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                self.stepper.answer(stop)?;
                rings.publish(&mut self.stepper.encoder, &mut self.stepper.news);
                self.nap = FIRST_NAP;
            }
            let now = Instant::now();
            if now >= self.next_checkpoint {
                rings.checkpoint(&mut self.stepper.encoder);
                (self.next_checkpoint, self.nap_ends) = (Instant::now() + CHECKPOINT_INTERVAL, now);
                break;
            }
            if is_running {
                self.nap_ends = now + self.nap;
                self.nap = CHECKPOINT_INTERVAL.min(self.nap * 2);
                break;
            }
        }
        Ok(())
    }

    /// Starts to let go if a signal, the caller, the size limit or a failed write ends the recording.
    fn heed_requests(&mut self, signals: &Caught, must_stop: bool) {
        while signals.others.next().is_some() {}
        self.signal = signals.endings.request().map(|request| request.first);
        if self.child.status.is_none()
            && (self.signal.is_some() || self.is_asked_to_stop || must_stop)
        {
            self.stepper.leave();
            if self.cut_short.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                let _ = kill_process(self.child.pid, Signal::KILL);
            }
        }
    }
}
