//! Which processes die of a signal, though we are not their parent.
//!
//! The kernel's process connector tells of each, but only outside containers, and before Linux 6.6
//! only root. Failing that, from Linux 6.15 a descriptor of a process remembers how it ended.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use aux_base::mention::SNAPSHOT_ON_FAILURE;
use aux_base::{Error, ErrorKind, Reason, Result, Snapshot};
use aux_perfdata::procfs;
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::census::{Census, MOURNING};
use crate::{Notes, Poller, monotonic};

/// The connector's number for events of processes, as a group, an index and a value.
const PROCESSES: u32 = 1;
const LISTEN: u32 = 1;
const IGNORE: u32 = 2;
const NONZERO_EXIT: u32 = 0x2000_0000;
const CORE_DUMP: u32 = 0x4000_0000;
const EXIT: u32 = 0x8000_0000;
/// How long the kernel gets for the few instructions between two steps of a death.
const MOMENT: Duration = Duration::from_millis(20);
/// A process tells of its death once for each thread, and again after a core dump. In nanoseconds.
const LONGEST_DUMP: u64 = 600_000_000_000;
const MOST_REMEMBERED: usize = 1024;

/// A netlink header, and the connector's.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Envelope {
    len: u32,
    kind: [u16; 2],
    _sequence_and_port: [u32; 2],
    channel: [u32; 2],
    _sequence_and_answer: [u32; 2],
    body_len: [u16; 2],
}

#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
struct Message {
    envelope: Envelope,
    what: u32,
    _cpu_and_time: [u32; 3],
    /// In the answer to a request, its error.
    tid: u32,
    pid: u32,
    /// Of an exit.
    status: i32,
    _rest: [u32; 3],
}

struct Connector(OwnedFd);

impl Connector {
    fn open() -> Result<Self, Errno> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            flags,
            Some(netlink::CONNECTOR),
        )?;
        net::bind(&socket, &SocketAddrNetlink::new(0, PROCESSES))?;
        let _ = net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20);
        let connector = Self(socket);
        connector.ask(&[LISTEN])?;
        // The answer is there at once. A request from another namespace gets none.
        while connector
            .next()
            .map(|message| (message.what, message.tid))?
            != (0, 0)
        {}
        // Older kernels pass over this, and go on telling of everything.
        connector.ask(&[LISTEN, NONZERO_EXIT | CORE_DUMP])?;
        Ok(connector)
    }

    fn ask(&self, words: &[u32]) -> Result<(), Errno> {
        let envelope = Envelope {
            len: (size_of::<Envelope>() + size_of_val(words)) as u32,
            kind: [libc::NLMSG_DONE as u16, 0],
            channel: [PROCESSES; 2],
            body_len: [size_of_val(words) as u16, 0],
            ..Envelope::default()
        };
        net::send(
            &self.0,
            &[envelope.as_bytes(), words.as_bytes()].concat(),
            SendFlags::empty(),
        )
        .map(drop)
    }

    fn next(&self) -> Result<Message, Errno> {
        let mut message = Message::default();
        net::recv(&self.0, message.as_mut_bytes(), RecvFlags::empty()).map(|_| message)
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        let _ = self.ask(&[IGNORE]);
    }
}

pub(crate) struct Deaths {
    connector: Option<Connector>,
    /// By process: the first thread to tell of its death, and the signal once that is known.
    heard: BTreeMap<u32, (u32, Option<i32>)>,
    /// When each was dealt with, and for how long it may go on telling.
    known: BTreeMap<u32, (u64, u64)>,
}

fn signal_of(status: i32) -> Option<i32> {
    libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status))
}

/// The wait status of a process that is dying, or is yet to be reaped.
fn status_in_proc(pid: u32) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let last = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(last)
        .ok()?
        .split_whitespace()
        .nth(49)?
        .parse()
        .ok()
}

impl Deaths {
    pub fn listen(has_census: bool, poller: &Poller) -> Result<Self> {
        let connector = Connector::open().ok();
        if connector.is_none() && (!has_census || aux_host::kernel_is_before([6, 15])) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "this kernel does not tell {SNAPSHOT_ON_FAILURE} how other processes end; outside a \
                 container that takes root or Linux 6.6, and inside one Linux 6.15 and a target of processes"
                ),
            ));
        }
        connector
            .iter()
            .try_for_each(|connector| poller.watch(&connector.0))?;
        Ok(Self {
            connector,
            heard: BTreeMap::new(),
            known: BTreeMap::new(),
        })
    }

    /// Whether each process must be asked through a descriptor of its own.
    pub fn asks_each(&self) -> bool {
        self.connector.is_none()
    }

    pub fn hear(&mut self, notes: &mut Notes) {
        while let Some(connector) = &self.connector {
            let message = match connector.next() {
                Ok(message) => message,
                Err(Errno::NOBUFS) => {
                    notes.tell(
                        "so many processes ended at once that a death may have gone unseen".into(),
                    );
                    continue;
                }
                Err(_) => return,
            };
            // A core dump comes first, names the thread at fault, and may take long.
            let signal = signal_of(message.status).filter(|_| message.what == EXIT);
            if message.what == CORE_DUMP || signal.is_some() {
                let (_, known) = self.heard.entry(message.pid).or_insert((message.tid, None));
                *known = known.or(signal);
            }
        }
    }

    /// The deaths of traced processes. Without a `census` that is all of them.
    pub fn take(
        &mut self,
        mut census: Option<&mut Census>,
        is_last: bool,
        notes: &mut Notes,
    ) -> Vec<Snapshot> {
        if let Some(census) = census
            .as_deref_mut()
            .filter(|_| is_last || self.asks_each())
        {
            self.ask_the_departed(census, notes);
        }
        let mut deaths = Vec::new();
        for pid in Vec::from_iter(self.heard.keys().copied()) {
            let now = monotonic();
            let found = match census.as_deref_mut() {
                Some(census) => census.member(pid, now).map(|member| {
                    member.is_judged = true;
                    (member.name.clone(), member.since)
                }),
                None => Some((
                    String::from_utf8_lossy(&procfs::name(pid as i32).unwrap_or_default()).into(),
                    0,
                )),
            };
            // A process that is newer than that death only has the same number.
            let is_echo = |since| {
                (self.known.get(&pid))
                    .is_some_and(|&(told, echo)| since <= told && now - told < echo)
            };
            if let Some((name, _)) = found.filter(|(_, since)| !is_echo(*since)) {
                let is_dumping = self.heard[&pid].1.is_none();
                let mut death = Snapshot::now(Reason::Death);
                death.signal = self.await_signal(pid, notes);
                (death.thread, death.name) = (Some((pid, self.heard[&pid].0)), name);
                deaths.push(death);
                self.remember(pid, if is_dumping { LONGEST_DUMP } else { MOURNING });
            }
            self.heard.remove(&pid);
        }
        deaths
    }

    fn remember(&mut self, pid: u32, echo: u64) {
        if self.known.len() == MOST_REMEMBERED {
            let oldest = self.known.values().copied().min();
            self.known.retain(|_, known| Some(*known) != oldest);
        }
        self.known.insert(pid, (monotonic(), echo));
    }

    /// Word of a core dump comes just before the kernel notes the signal.
    fn await_signal(&mut self, pid: u32, notes: &mut Notes) -> Option<i32> {
        let started = Instant::now();
        loop {
            let signal = self.heard[&pid]
                .1
                .or_else(|| signal_of(status_in_proc(pid)?));
            if signal.is_some() || started.elapsed() > MOMENT {
                return signal;
            }
            std::thread::sleep(Duration::from_micros(50));
            self.hear(notes);
        }
    }

    /// Also at the end with a connector, which speaks only once a process has given back its memory.
    fn ask_the_departed(&mut self, census: &mut Census, notes: &mut Notes) {
        let (now, mut may_be_on_its_way) = (monotonic(), false);
        for (pid, member, time) in census
            .departed
            .iter_mut()
            .filter(|(_, member, _)| !member.is_judged)
        {
            member.is_judged = true;
            if self.connector.is_some() && now - *time > MOURNING {
                continue;
            }
            // In this order, since the number may be another's as soon as the descriptor knows.
            let (unreaped, pidfd) = (status_in_proc(*pid), member.pidfd.take());
            let status = pidfd
                .as_ref()
                .and_then(aux_sys::pidfd::exit_status)
                .or(unreaped);
            if let Some(signal) = status.and_then(signal_of) {
                self.heard.entry(*pid).or_insert((*pid, None)).1 = Some(signal);
            } else if status.is_none() && self.asks_each() {
                notes.tell("some processes were gone before we could ask how they ended".into());
            }
            may_be_on_its_way |= status.is_none() && now - *time < MOMENT.as_nanos() as u64;
        }
        if may_be_on_its_way && self.connector.is_some() {
            std::thread::sleep(MOMENT);
            self.hear(notes);
        }
    }
}
