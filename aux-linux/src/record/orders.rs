//! The commands that come by the clock, and through the control channel.

use std::time::Instant;

use aux_command::{Control, Request};

use super::recording::Notices;
use super::waiter::{Ready, Waiter};
use super::{Command, Recorder};
use crate::Result;

pub(super) struct Orders {
    control: Option<Control>,
    /// Whether the last command is yet to be acknowledged.
    owes_answer: bool,
    /// The switches that are left, latest first.
    schedule: Vec<(Instant, Command)>,
}

impl Orders {
    pub fn open(recorder: &Recorder) -> Result<Self> {
        Ok(Self {
            control: recorder.control.as_deref().map(Control::open).transpose()?,
            owes_answer: false,
            schedule: Vec::new(),
        })
    }

    pub fn start_schedule(&mut self, recorder: &Recorder, now: Instant) {
        let times = recorder.schedule.iter().flatten().map(|time| now + *time);
        self.schedule =
            Vec::from_iter(times.zip([Command::Enable, Command::Disable].into_iter().cycle()));
        self.schedule.reverse();
    }

    pub fn poll_at(&self) -> Option<Instant> {
        self.schedule.last().map(|(due, _)| *due)
    }

    pub fn scheduled(&mut self, now: Instant) -> Option<Command> {
        (self.schedule.pop_if(|(due, _)| *due <= now)).map(|(_, command)| command)
    }

    pub fn watch(&self, waiter: &Waiter) -> Result<()> {
        (self.control.iter()).try_for_each(|control| waiter.watch(control, Ready::Control))
    }

    /// Call it when the channel is readable, and then take all that was [`asked`](Self::asked).
    pub fn receive(&mut self, waiter: &Waiter) {
        if let Some(control) = &mut self.control
            && !control.receive()
        {
            waiter.forget(&*control);
        }
    }

    /// The next command from the channel. The last must have been carried out.
    pub fn asked(&mut self, notices: &mut Notices) -> Option<Command> {
        let control = self.control.as_mut()?;
        loop {
            if std::mem::take(&mut self.owes_answer) {
                control.acknowledge();
            }
            let request = control.next_request()?;
            self.owes_answer = true;
            match request {
                Request::Enable => return Some(Command::Enable),
                Request::Disable => return Some(Command::Disable),
                Request::Snapshot => return Some(Command::Snapshot),
                Request::Stop => return Some(Command::Stop),
                Request::Ping => {}
                Request::Unknown(text) => notices.tell(format!(
                    "unknown control command {text:?}; the choices are enable, disable, snapshot, stop and ping"
                )),
            }
        }
    }
}
