//! Small rings, one for each CPU, and what their records say.

use aux_base::mention::RING_SIZES;
use aux_base::{Bytes, Error, ErrorKind, Result};
use aux_core::record::{Body, Header, Record, Records, Task, kind};
use aux_core::{Attr, AttrFlags, SampleType};
use aux_perfdata::sideband::MISC_EXEC;
use aux_store::Mapping;
use aux_sys::event::Event;
use aux_sys::mapping::{Rings, Unread};
use rustix::io::Errno;
use rustix::param::page_size;

use crate::{Poller, breakpoint};

/// A ring with less room than this may have dropped a record, and have yet to say so.
const CROWDED: usize = 512;

pub(crate) enum News {
    Fork(Task),
    Exit(Task),
    /// A process, its new name, and whether an exec gave it.
    Name(u32, String, bool),
    Mapped(Mapping, Vec<u8>),
    Hit(Hit),
    /// Some of the first four kinds were dropped.
    Lost,
    /// So many hits were, or 0 if that is yet to be told.
    LostHits(u64),
}

/// A thread has reached a breakpoint.
pub(crate) struct Hit {
    pub pid: u32,
    pub tid: u32,
    pub address: u64,
    /// Only if calls are timed.
    pub stack: Option<breakpoint::Stack>,
}

/// What all our events share, so that they can share rings.
pub(crate) fn base_attr() -> Attr {
    let mut attr = Attr::dummy();
    attr.sample_type = SampleType::TID | SampleType::TIME;
    attr.flags |= AttrFlags::USE_CLOCKID;
    attr.flags -= AttrFlags::DISABLED;
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr
}

pub(crate) struct Inbox {
    /// Each with its CPU, and an event of our own thread that only owns it.
    rings: Vec<(u32, Rings, Event)>,
    bytes: usize,
}

impl Inbox {
    /// Rings of `bytes`, or smaller ones if those do not fit. They wake their reader at once if
    /// `urgent`, and else when half full.
    pub fn open(cpus: &[u32], bytes: usize, urgent: bool) -> Result<Self> {
        let (bytes, mut attr, mut rings) = (bytes.max(page_size()), base_attr(), Vec::new());
        attr.flags |= AttrFlags::DISABLED | AttrFlags::WATERMARK;
        attr.wakeup_watermark = if urgent { 1 } else { bytes as u32 / 2 };
        for &cpu in cpus {
            let opened = Event::open(&mut attr, Some(0), Some(cpu));
            let owner = opened.map_err(|errno| {
                aux_host::open_failed(errno, "dummy:u", &attr, Some(0), Some(cpu))
            })?;
            match Rings::map(&owner, bytes, None) {
                Ok(ring) => rings.push((cpu, ring, owner)),
                Err(_) if bytes > page_size() => {
                    drop(rings);
                    return Self::open(cpus, bytes / 2, urgent);
                }
                Err(_) => {
                    let least = Bytes(2 * bytes as u64);
                    return Err(Error::new(
                        ErrorKind::DoesNotFit,
                        format!(
                            "triggers need another {least} of locked memory for each CPU; raise `ulimit -l`, or lower {RING_SIZES}"
                        ),
                    ));
                }
            }
        }
        Ok(Self { rings, bytes })
    }

    /// Opens `attr` on a thread, for each CPU.
    pub fn connect(&self, attr: &mut Attr, tid: u32) -> Result<Vec<Event>, Errno> {
        let open = |(cpu, _, owner): &(u32, Rings, Event)| {
            let event = Event::open(attr, Some(tid.cast_signed()), Some(*cpu))?;
            event.set_output(owner).map(|()| event)
        };
        self.rings.iter().map(open).collect()
    }

    pub fn cpus(&self) -> usize {
        self.rings.len()
    }

    pub fn listen(&self, poller: &Poller) -> Result<()> {
        (self.rings.iter()).try_for_each(|(.., owner)| poller.watch(owner))
    }

    pub fn mute(&self, poller: &Poller) {
        self.rings
            .iter()
            .for_each(|(.., owner)| poller.forget(owner));
    }

    pub fn discard(&mut self) {
        (self.rings.iter_mut()).for_each(|(_, ring, _)| _ = ring.data.skip_to_head());
    }

    /// Takes every record, each with its time. A loss is told as `lost`, and dated `now` at the latest.
    pub fn read(&mut self, now: u64, lost: fn(u64) -> News, out: &mut Vec<(u64, News)>) {
        let (attr, mut scratch) = (base_attr(), Vec::new());
        for (_, ring, _) in &mut self.rings {
            let Ok(grant) = ring.data.grant() else {
                ring.data.skip_to_head();
                out.push((now, lost(0)));
                continue;
            };
            for record in Records::new(grant.slices()).map_while(Result::ok) {
                out.extend(parse(&record, &attr, lost, &mut scratch));
            }
            let len = grant.len();
            out.extend((len + CROWDED > self.bytes).then_some((now, lost(0))));
            grant.release();
        }
    }
}

fn parse(
    record: &Record,
    attr: &Attr,
    lost: fn(u64) -> News,
    scratch: &mut Vec<u8>,
) -> Option<(u64, News)> {
    const HEADER: usize = size_of::<Header>();
    scratch.resize(record.header().size.into(), 0);
    if record.header().kind == kind::SAMPLE {
        let [address, _, time]: [u64; 3] = record.read(HEADER)?;
        let [pid, tid] = record.read(HEADER + 8)?;
        let stack = breakpoint::Stack::read(record, HEADER + 24);
        return Some((
            time,
            News::Hit(Hit {
                pid,
                tid,
                address,
                stack,
            }),
        ));
    }
    let news = match record.body() {
        Body::Fork(task) => News::Fork(task),
        Body::Exit(task) => News::Exit(task),
        Body::Lost(records) => lost(records.lost),
        Body::Comm(comm) if comm.pid == comm.tid => {
            let name = record.contiguous(scratch)?.get(HEADER + 8..)?;
            let name = String::from_utf8_lossy(name.split(|byte| *byte == 0).next()?);
            News::Name(comm.pid, name.into(), record.header().misc & MISC_EXEC != 0)
        }
        Body::Mmap2(_) => {
            let (mapping, path) = Mapping::parse(record.contiguous(scratch)?)?;
            News::Mapped(mapping, path.into())
        }
        _ => return None,
    };
    Some((record.trailer(attr, SampleType::TIME)?, news))
}
