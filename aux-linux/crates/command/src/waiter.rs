//! One `epoll` for all that a recording waits for.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use aux_base::{Context, Result};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

/// What can be ready.
#[derive(Clone, Copy)]
pub enum Ready {
    Signals,
    /// The store has made room.
    Room,
    Control,
    Exec,
    Warden,
    Triggers,
    Pair(usize),
    /// The ring of samples beside that pair.
    Samples(usize),
}

const MOST_AT_ONCE: usize = 64;
const OTHERS: [Ready; 6] = [
    Ready::Signals,
    Ready::Room,
    Ready::Control,
    Ready::Exec,
    Ready::Warden,
    Ready::Triggers,
];

pub struct Waiter {
    epoll: OwnedFd,
    /// What the last wait found, latest first.
    found: Vec<usize>,
}

impl Waiter {
    pub fn new() -> Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).context("make an epoll")?,
            found: Vec::with_capacity(MOST_AT_ONCE),
        })
    }

    pub fn watch(&self, fd: impl AsFd, what: Ready) -> Result<()> {
        let (token, mode) = match what {
            Ready::Signals => (0, EventFlags::empty()),
            Ready::Room => (1, EventFlags::ET),
            Ready::Control => (2, EventFlags::empty()),
            Ready::Exec => (3, EventFlags::ONESHOT),
            Ready::Warden => (4, EventFlags::empty()),
            Ready::Triggers => (5, EventFlags::empty()),
            // An event whose task has exited is always ready, yet still passes on its ring's wakeups.
            Ready::Pair(pair) => (OTHERS.len() + 2 * pair, EventFlags::ET),
            Ready::Samples(pair) => (OTHERS.len() + 2 * pair + 1, EventFlags::ET),
        };
        match epoll::add(
            &self.epoll,
            fd,
            EventData::new_u64(token as u64),
            EventFlags::IN | mode,
        ) {
            Err(Errno::EXIST) => Ok(()),
            added => added.context("wait on a descriptor"),
        }
    }

    /// False if it was not being watched.
    pub fn forget(&self, fd: impl AsFd) -> bool {
        epoll::delete(&self.epoll, fd).is_ok()
    }

    /// Does nothing while an earlier wait's findings are left.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.found.is_empty() {
            let mut room = [MaybeUninit::uninit(); MOST_AT_ONCE];
            match epoll::wait(&self.epoll, &mut room, timeout.try_into().ok().as_ref()) {
                Ok((events, _)) => {
                    (self.found).extend(events.iter().rev().map(|event| event.data.u64() as usize))
                }
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno).context("wait for trace"),
            }
        }
        Ok(())
    }

    pub fn take_ready(&mut self) -> Option<Ready> {
        let token = self.found.pop()?;
        Some(match token.checked_sub(OTHERS.len()) {
            None => OTHERS[token],
            Some(ring) if ring % 2 == 0 => Ready::Pair(ring / 2),
            Some(ring) => Ready::Samples(ring / 2),
        })
    }
}

impl AsFd for Waiter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
