//! One attr, opened once for each ring and thread.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use aux_core::{Attr, AttrFlags};
use aux_drain::Events;
use aux_perfdata::encode::{EventDesc, counted, string};
use aux_sys::event::Event;
use rustix::io::{Errno, Result};
use zerocopy::IntoBytes;

#[derive(Clone)]
pub struct Template {
    /// Its ids are filled in as it is opened.
    pub event: EventDesc,
    pub purpose: Events,
    /// Where it is opened; `None` is everywhere.
    pub cpus: Option<Vec<u32>>,
    /// Whether it sees every task on its CPU.
    pub cpu_wide: bool,
    /// Whether it is in the group of the last template that is not.
    pub is_member: bool,
    /// Whether it follows the same tasks as the trace event, and is never switched off.
    pub times_tasks: bool,
    pub takes_any_precision: bool,
    /// Of addresses, or of a tracepoint's fields.
    pub filter: Option<CString>,
    pub cgroup: Option<Arc<OwnedFd>>,
}

impl Template {
    pub fn new(attr: Attr, name: &str, purpose: Events, cpus: Option<Vec<u32>>) -> Self {
        let (name, ids) = (name.into(), Vec::new());
        Self {
            event: EventDesc { attr, name, ids },
            purpose,
            cpus,
            cpu_wide: false,
            is_member: false,
            times_tasks: false,
            takes_any_precision: false,
            filter: None,
            cgroup: None,
        }
    }

    /// Whether the file needs it: it was opened, and writes something.
    pub fn is_listed(&self) -> bool {
        let records = AttrFlags::MMAP2 | AttrFlags::TEXT_POKE;
        let writes = self.purpose != Events::Sideband || self.event.attr.flags.intersects(records);
        writes && !self.event.ids.is_empty()
    }

    pub fn open(
        &mut self,
        tid: Option<i32>,
        cpu: Option<u32>,
        leader: Option<&Event>,
    ) -> Result<Event> {
        let (attr, cgroup) = (
            &mut self.event.attr,
            self.cgroup.as_deref().map(AsFd::as_fd),
        );
        loop {
            match Event::open_within(attr, tid, cpu, leader, cgroup) {
                Err(Errno::INVAL | Errno::OPNOTSUPP)
                    if self.takes_any_precision
                        && attr
                            .flags
                            .intersects(AttrFlags::PRECISE_1 | AttrFlags::PRECISE_2) =>
                {
                    // One less, in two bits.
                    attr.flags.toggle(AttrFlags::PRECISE_1);
                    if attr.flags.contains(AttrFlags::PRECISE_1) {
                        attr.flags.remove(AttrFlags::PRECISE_2);
                    }
                }
                opened => return opened,
            }
        }
    }
}

/// The GROUP_DESC feature for a file with these events, if they have a group.
pub fn groups(listed: &[&Template]) -> Option<Vec<u8>> {
    let (mut groups, mut first) = (Vec::new(), 0);
    for group in listed.chunk_by(|_, next| next.is_member) {
        let place = [first, group.len() as u32];
        groups.extend(
            (group.len() > 1).then(|| [&string(b"{anon_group}"), place.as_bytes()].concat()),
        );
        first += place[1];
    }
    (!groups.is_empty()).then(|| counted(&groups, &[]))
}
