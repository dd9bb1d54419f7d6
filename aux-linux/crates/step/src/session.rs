//! A recording of a command: the processor's tape goes to a copier, as a stream or in snapshots.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use aux_base::{Result, Snapshot, counted};
use aux_command::Child;
use aux_drain::{CHECKPOINT_INTERVAL, Copier};
use aux_perfdata::description::Description;
use aux_perfdata::header::Circumstances;
use aux_perfdata::sink::Sink;
use aux_trigger::{Lookout, Missed, Wishes};

use crate::event;
use crate::filter::Filters;
use crate::history::History;
use crate::processor::Processor;
use crate::rings::RingMemory;
use crate::tape::Counts;

/// The longest that a poll keeps its caller from signals and commands.
const SLICE: Duration = Duration::from_millis(10);

/// SIGCHLD ends a nap early, unless another thread of a host program takes it. So naps
/// start short, and double.
const FIRST_NAP: Duration = Duration::from_micros(200);

/// What to record.
pub struct Plan {
    pub keep: Keep,
    pub filters: Filters,
    pub wishes: Wishes,
    pub on_death: bool,
    /// Whether new threads and children are traced too.
    pub inherit: bool,
    pub starts_off: bool,
}

pub enum Keep {
    /// All the trace, through a data ring and an AUX ring with a watermark, of these sizes.
    All([usize; 3]),
    /// This many bytes, for snapshots.
    Newest(usize),
}

enum Output {
    Stream(RingMemory),
    Snapshots(History),
}

pub struct Session {
    /// Dropped first, which frees the command.
    processor: Processor,
    pub child: Child,
    output: Output,
    next_checkpoint: Instant,
    nap: Duration,
    nap_ends: Instant,
}

impl Session {
    /// Forks a command with `fork`, and follows it from its exec.
    pub fn launch(plan: Plan, fork: impl FnOnce() -> Result<Child>, now: Instant) -> Result<Self> {
        let lookout = Lookout::new(&plan.wishes, plan.on_death)?;
        let output = match plan.keep {
            Keep::All(sizes) => Output::Stream(RingMemory::new(sizes)?),
            Keep::Newest(bytes) => Output::Snapshots(History::new(bytes)),
        };
        let child = fork()?;
        let mut processor = Processor::new(child.pid, plan.inherit, plan.filters, lookout)?;
        processor.traces_from_exec = !plan.starts_off;
        Ok(Self {
            processor,
            child,
            output,
            next_checkpoint: now + CHECKPOINT_INTERVAL,
            nap: FIRST_NAP,
            nap_ends: now,
        })
    }

    /// What the file says of the event `name`.
    pub fn description(&self, name: String) -> Description {
        let circumstances = Circumstances {
            time: Some(self.processor.shared.tape.time),
            snapshot: matches!(self.output, Output::Snapshots(_)),
            filter: self.processor.shared.filters.text.clone(),
            ..Circumstances::default()
        };
        event::description(name, !self.processor.shared.has_strangers, circumstances)
    }

    pub fn set_tracing(&mut self, on: bool) {
        self.processor.set_tracing(on);
    }

    /// When to poll, unless a signal comes first.
    pub fn poll_at(&self) -> Instant {
        self.nap_ends
    }

    /// Steps the threads for a moment, or until they all wait. Gives the snapshots to take now.
    pub fn poll(&mut self, copier: &mut Copier<impl Sink>) -> Result<Vec<Snapshot>> {
        let (began, mut due) = (Instant::now(), Vec::new());
        self.nap_ends = began;
        while due.is_empty() && began.elapsed() < SLICE {
            let is_busy = self.processor.advance()?;
            if let Output::Snapshots(history) = &mut self.output {
                history.absorb(&mut self.processor, copier);
            }
            if !is_busy {
                self.nap_ends = Instant::now() + self.nap;
                self.nap = CHECKPOINT_INTERVAL.min(self.nap * 2);
                break;
            }
            (due, self.nap) = (self.processor.shared.lookout.take_due(), FIRST_NAP);
        }
        self.processor.shared.tether.release();
        let now = self.processor.shared.nanos();
        self.processor.shared.lookout.look_for_stuck_calls(now);
        due.extend(self.processor.shared.lookout.take_due());
        self.check_child();
        if began >= self.next_checkpoint {
            self.next_checkpoint = Instant::now() + CHECKPOINT_INTERVAL;
            self.settle(copier)?;
            copier.sink.checkpoint();
        }
        self.publish(copier).map(|()| due)
    }

    /// While we hold one of its threads, a wait for the child would take that one's stops.
    fn check_child(&mut self) {
        let pid = self.child.pid.as_raw_pid().cast_unsigned();
        if let Some(status) = self.processor.status {
            self.child.status = Some(ExitStatus::from_raw(status));
        } else if !self.processor.holds(pid) {
            self.child.check();
        }
    }

    fn publish(&mut self, copier: &mut Copier<impl Sink>) -> Result<()> {
        match &mut self.output {
            Output::Stream(rings) => {
                rings.publish(&mut self.processor.shared.tape.pieces, copier)?
            }
            Output::Snapshots(history) => history.absorb(&mut self.processor, copier),
        }
        copier.sink.hand_over();
        Ok(())
    }

    /// Hands over all of a stream's packets so far.
    pub fn settle(&mut self, copier: &mut Copier<impl Sink>) -> Result<()> {
        self.processor.shared.tape.cut();
        self.publish(copier)
    }

    /// Does nothing for a stream.
    pub fn snapshot(&mut self, label: &Snapshot, copier: &mut Copier<impl Sink>) {
        if let Output::Snapshots(history) = &mut self.output {
            history.save(label, &mut self.processor, copier);
        }
    }

    /// Lets go of every thread. Gives the snapshots that are still to be taken.
    pub fn release(&mut self) -> Result<Vec<Snapshot>> {
        self.processor.release()?;
        self.check_child();
        Ok(self.processor.shared.lookout.take_due())
    }

    /// The command's death by a signal, with the thread that took it. Or else the last crash of a child.
    pub fn death(&self) -> Option<&Snapshot> {
        self.processor.death.as_ref()
    }

    /// What had no snapshot, and notes on what the trace is and lacks.
    pub fn account(&mut self) -> (Missed, Vec<String>) {
        let Processor {
            shared, given_up, ..
        } = &mut self.processor;
        let Counts {
            traced,
            left_out,
            strayed,
        } = shared.tape.counts;
        let (missed, mut notes) = shared.lookout.close();
        let traced = counted(traced, "instruction");
        notes.insert(0, format!("a software trace, made under ptrace: {traced}"));
        for (count, what) in [
            (
                left_out,
                "instructions left out because no file holds them, as with JIT code",
            ),
            (
                strayed,
                "times that a thread slipped past the stepper and ran unseen",
            ),
        ] {
            notes.extend((count > 0).then(|| format!("{what}: {count}")));
        }
        notes.extend(given_up.take());
        let slow =
            "the kernel granted no hardware breakpoint, so stepping was several times slower";
        notes.extend(shared.lacked_breakpoint.then(|| slow.into()));
        (missed, notes)
    }
}
