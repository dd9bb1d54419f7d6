//! Knowing that tracing is back after a loss.
//!
//! A start on a full ring leaves the kernel a request to disable that task's event. It outlives a
//! restart, and takes effect, with no record, when the event next stops after running.

use aux_core::{GapKind, Journal};
use rustix::io::Result;
use rustix::process::Pid;
use rustix::thread::gettid;

use aux_sys::event::Event;

pub(super) enum Restart {
    /// The journal waits until the event has run and stopped. That is sure to happen at once if
    /// this thread, where it is known, switches the event itself.
    OneTask(Option<Pid>),
    /// Any task may sleep on such a request for ever. So from the first loss on, a second event is
    /// switched with the first, and this is at most how much longer it has run, in nanoseconds.
    Audited(Event, Option<i64>),
}

impl Restart {
    pub fn is_on_traced_thread(&self) -> bool {
        matches!(self, Self::OneTask(Some(thread)) if *thread == gettid())
    }

    /// `event` has just been disabled.
    pub fn begin(&mut self, event: &Event, journal: &mut Journal) -> Result<()> {
        if let Self::Audited(clock, lead) = self {
            lead.get_or_insert_with(|| running(clock) - running(event));
        } else if self.is_on_traced_thread() {
            event.enable()?;
            event.disable()?;
        } else {
            return Ok(());
        }
        journal.trust();
        Ok(())
    }

    /// The event to enable just after the trace event, and to disable just before it.
    #[inline]
    pub fn clock(&self) -> Option<&Event> {
        match self {
            Self::Audited(clock, Some(_)) => Some(clock),
            _ => None,
        }
    }

    /// Notes a gap in the last take if a task has run with its event off.
    #[inline]
    pub fn audit(&mut self, event: &Event, journal: &mut Journal) {
        if let Self::Audited(clock, Some(lead)) = self {
            let [before, ran, after] = [event, clock, event].map(running);
            if ran - after > std::mem::replace(lead, ran - before) {
                journal.note(GapKind::Untraced);
            }
        }
    }
}

fn running(event: &Event) -> i64 {
    event.counts().running_nanos as i64
}
