//! The signals that end a recording, for whichever of its threads looks first.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::sys::signal::{Received, Signals};

/// Signals this close together are one request: `timeout` signals its child, and then its group.
const ECHO: Duration = Duration::from_millis(300);

/// How long a stream's reader may take nothing, once a signal has ended the recording.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Endings {
    signals: Signals,
    request: Mutex<Option<Request>>,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub first: Received,
    since: Instant,
    /// Whether another signal has come since.
    insisted: bool,
}

impl Endings {
    pub fn new(signals: Signals) -> Self {
        Self {
            signals,
            request: Mutex::default(),
        }
    }

    pub fn request(&self) -> Option<Request> {
        let mut request = self.request.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(first) = self.signals.next() {
            let (since, insisted) = (Instant::now(), false);
            let request = request.get_or_insert(Request {
                first,
                since,
                insisted,
            });
            request.insisted |= since - request.since > ECHO;
        }
        *request
    }

    /// Whether to give up on a stream's reader, who has taken nothing for as long as `waited`.
    pub fn ends_wait(&self, waited: Duration) -> bool {
        (self.request()).is_some_and(|request| request.insisted || waited > PATIENCE)
    }
}

impl AsFd for Endings {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
