//! The commands that come by the clock, and through the control channel.

use std::time::{Duration, Instant};

use aux_base::Result;

use crate::control::{Control, Request};
use crate::{Ready, Waiter};

pub struct Orders {
    control: Option<Control>,
    /// Whether the last command is yet to be acknowledged.
    owes_answer: bool,
    /// The switches that are left, latest first.
    schedule: Vec<(Instant, Request)>,
}

impl Orders {
    pub fn open(channel: Option<&str>) -> Result<Self> {
        Ok(Self {
            control: channel.map(Control::open).transpose()?,
            owes_answer: false,
            schedule: Vec::new(),
        })
    }

    /// Tracing is to be switched on and off in turn, at these `times` from `now`.
    pub fn start_schedule(&mut self, times: Option<&[Duration]>, now: Instant) {
        let times = times.into_iter().flatten().map(|time| now + *time);
        self.schedule =
            Vec::from_iter(times.zip([Request::Enable, Request::Disable].into_iter().cycle()));
        self.schedule.reverse();
    }

    pub fn poll_at(&self) -> Option<Instant> {
        self.schedule.last().map(|(due, _)| *due)
    }

    pub fn scheduled(&mut self, now: Instant) -> Option<Request> {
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
    pub fn asked(&mut self) -> Option<Request> {
        let control = self.control.as_mut()?;
        if self.owes_answer {
            control.acknowledge();
        }
        let request = control.next_request();
        self.owes_answer = request.is_some();
        request
    }
}
