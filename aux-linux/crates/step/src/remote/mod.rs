//! `step//` for a `Tracer`: a helper process does the stepping, and answers requests on a socket.
//!
//! It cannot be a thread. The caller's own wait for its child would then take the child's stops.

mod fork;
mod helper;

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use aux_base::{Context, Error, ErrorKind, Result};
use aux_core::{Gap, GapKind, Position, TimeConv};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::filter::Filters;

/// Whom to trace, and how.
pub struct Attachment {
    pub tid: u32,
    pub inherit: bool,
    pub enable_on_exec: bool,
    pub filters: Filters,
    pub ring_bytes: usize,
    /// `None` if new trace replaces the oldest.
    pub watermark: Option<usize>,
}

/// The requests. Each is sent with a number.
const ENABLE: u64 = 0;
const DISABLE: u64 = 1;
const TAKE: u64 = 2;
const SNAPSHOT: u64 = 3;
const QUIT: u64 = 4;

const ERROR_KINDS: [ErrorKind; 4] = [
    ErrorKind::Io,
    ErrorKind::Usage,
    ErrorKind::Permission,
    ErrorKind::Unsupported,
];

/// The start of each answer.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Answer {
    position: u64,
    lead: usize,
    has_exited: u64,
    /// A place in [`ERROR_KINDS`].
    error_kind: usize,
    /// Those of what follows: trace, records, gaps and an error's text.
    lens: [usize; 4],
}

/// A gap as it is sent: its kind's place in [`GapKind::ALL`], its position and its amount.
type SentGap = [u64; 3];

/// A take or a snapshot.
#[derive(Default)]
pub struct Take {
    /// It starts with a sync packet.
    pub trace: Vec<u8>,
    /// How much of that is older than what was asked for, and where the rest lies.
    pub lead: usize,
    pub position: Position,
    /// Those of new mappings.
    pub records: Vec<u8>,
    pub gaps: Vec<Gap>,
    /// Whether every thread has gone, and earlier takes had all their trace.
    pub has_exited: bool,
}

/// Dropping it frees the traced threads.
pub struct Remote {
    helper: Pid,
    socket: UnixStream,
    last: Take,
    /// From the trace's timestamps to nanoseconds since it began.
    pub time: TimeConv,
}

impl Remote {
    /// Tracing starts out off. The descriptor turns readable at the watermark, and when all threads have exited.
    pub fn attach(attachment: Attachment) -> Result<(Self, OwnedFd)> {
        let (socket, theirs) = UnixStream::pair().context("make a socket")?;
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let wakeups = eventfd(0, flags).context("make an eventfd")?;
        let serve = || helper::serve(attachment, &theirs, wakeups.as_fd());
        let helper = fork::helper([theirs.as_fd(), wakeups.as_fd()], serve).context("fork")?;
        drop(theirs);
        let mut remote = Self {
            helper,
            socket,
            last: Take::default(),
            time: TimeConv {
                zero: 0,
                ..crate::event::time_from_now()
            },
        };
        remote.hear().map(drop)?;
        Ok((remote, wakeups))
    }

    pub fn set_tracing(&mut self, on: bool) -> Result<()> {
        self.ask([if on { ENABLE } else { DISABLE }, 0]).map(drop)
    }

    /// What has come since the last take.
    pub fn take(&mut self) -> Result<&Take> {
        self.ask([TAKE, 0])
    }

    /// The newest `bytes`, which stay for the next snapshot.
    pub fn snapshot(&mut self, bytes: usize) -> Result<&Take> {
        self.ask([SNAPSHOT, bytes as u64])
    }

    fn ask(&mut self, request: [u64; 2]) -> Result<&Take> {
        (self.socket.write_all(request.as_bytes())).context("reach the process that steps")?;
        self.hear()
    }

    fn hear(&mut self) -> Result<&Take> {
        let (answer, [trace, records, gaps, error]) =
            self.read().context("hear from the process that steps")?;
        if !error.is_empty() {
            let message = String::from_utf8_lossy(&error);
            return Err(Error::new(ERROR_KINDS[answer.error_kind], message));
        }
        let gaps = gaps
            .chunks(size_of::<SentGap>())
            .flat_map(SentGap::read_from_bytes);
        let gap = |[kind, at, amount]: SentGap| {
            Gap::new(GapKind::ALL[kind as usize], None, Position(at), 0).of(amount)
        };
        self.last = Take {
            trace,
            lead: answer.lead,
            position: Position(answer.position),
            records,
            gaps: gaps.map(gap).collect(),
            has_exited: answer.has_exited != 0,
        };
        Ok(&self.last)
    }

    fn read(&mut self) -> io::Result<(Answer, [Vec<u8>; 4])> {
        let mut answer = Answer::new_zeroed();
        self.socket.read_exact(answer.as_mut_bytes())?;
        let mut parts = answer.lens.map(|len| vec![0; len]);
        (parts.iter_mut()).try_for_each(|part| self.socket.read_exact(part))?;
        Ok((answer, parts))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        // A forked child of ours may keep the socket open.
        let _ = self.socket.write_all([QUIT, 0].as_bytes());
        let _ = retry_on_intr(|| waitpid(Some(self.helper), WaitOptions::empty()));
    }
}
