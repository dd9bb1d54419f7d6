//! An open perf event and its ioctls.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use linux_raw_sys::general::{F_OWNER_PGRP, F_OWNER_PID, F_OWNER_TID, F_SETOWN_EX, F_SETSIG};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::ioctl::{Getter, IntegerSetter, Opcode, ioctl, opcode};
use zerocopy::IntoBytes;

use aux_base::checked;
use aux_core::Attr;

const ENABLE: Opcode = opcode::none(b'$', 0);
const DISABLE: Opcode = opcode::none(b'$', 1);
const SET_OUTPUT: Opcode = opcode::none(b'$', 5);
// These are numbered for a pointer, so they differ between 32 and 64 bits.
const SET_FILTER: Opcode = opcode::write::<usize>(b'$', 6);
const ID: Opcode = opcode::read::<usize>(b'$', 7);
const MODIFY_ATTRIBUTES: Opcode = opcode::write::<usize>(b'$', 11);

const FLAG_PID_CGROUP: libc::c_ulong = 1 << 2;
const FLAG_FD_CLOEXEC: libc::c_ulong = 1 << 3;
/// The bit of `read_format` that puts one more word after the value.
pub const FORMAT_TIME_ENABLED: u64 = 1;

/// Whom an event's wakeups signal.
#[derive(Clone, Copy)]
pub enum Owner {
    Thread(i32),
    Process(i32),
    Group(i32),
}

/// What the kernel has counted for an event and the copies that tasks inherited.
pub struct Counts {
    pub value: u64,
    pub running_nanos: u64,
    /// Those that the data ring has dropped; `None` if the kernel does not count them.
    pub lost_records: Option<u64>,
}

pub struct Event {
    fd: OwnedFd,
    reads_time_enabled: bool,
}

impl Event {
    /// Opens `attr` for a task on any CPU, for a task on one CPU, or for all tasks on one CPU.
    /// `attr` stops asking for what this kernel turns out to be too old for.
    pub fn open(attr: &mut Attr, tid: Option<i32>, cpu: Option<u32>) -> Result<Self> {
        Self::open_within(attr, tid, cpu, None, None)
    }

    /// The same, in the group of `leader`, and on a CPU only for the tasks of `cgroup`.
    pub fn open_within(
        attr: &mut Attr,
        tid: Option<i32>,
        cpu: Option<u32>,
        leader: Option<&Self>,
        cgroup: Option<BorrowedFd>,
    ) -> Result<Self> {
        let (whom, flags) = match cgroup {
            Some(folder) => (folder.as_raw_fd(), FLAG_FD_CLOEXEC | FLAG_PID_CGROUP),
            None => (tid.unwrap_or(-1), FLAG_FD_CLOEXEC),
        };
        let cpu = cpu.map_or(-1, u32::cast_signed);
        let leader = leader.map_or(-1, |leader| leader.fd.as_raw_fd());
        let open = |mut attr: Attr| {
            // SAFETY: the kernel reads `attr.size` bytes, and at most writes that field back.
            let fd = checked(unsafe {
                libc::syscall(
                    libc::SYS_perf_event_open,
                    &raw mut attr,
                    whom,
                    cpu,
                    leader,
                    flags,
                )
            })?;
            Ok(Self {
                // SAFETY: the call returned a new descriptor that nothing else owns.
                fd: unsafe { OwnedFd::from_raw_fd(fd as i32) },
                reads_time_enabled: attr.read_format & FORMAT_TIME_ENABLED != 0,
            })
        };
        let mut asked = *attr;
        loop {
            match open(asked) {
                Err(Errno::INVAL) => asked = asked.for_older_kernel().ok_or(Errno::INVAL)?,
                opened => return opened.inspect(|_| *attr = asked),
            }
        }
    }

    /// An error unless `fd` is a perf event's.
    pub fn adopt(fd: OwnedFd) -> Result<Self> {
        let event = Self {
            fd,
            reads_time_enabled: false,
        };
        event.id().map(|_| event)
    }

    /// This swallows a pending wakeup. An event with no ring always says so.
    pub fn tasks_have_exited(&self) -> bool {
        let mut fds = [PollFd::new(self, PollFlags::IN)];
        poll(&mut fds, Some(&Timespec::default())).is_ok()
            && fds[0].revents().contains(PollFlags::HUP)
    }

    #[inline]
    pub fn enable(&self) -> Result<()> {
        // SAFETY: this request takes flags by value.
        unsafe { ioctl(self, IntegerSetter::<ENABLE>::new_usize(0)) }
    }

    /// When this returns, the hardware has stopped and its head is published.
    #[inline]
    pub fn disable(&self) -> Result<()> {
        // SAFETY: this request takes flags by value.
        unsafe { ioctl(self, IntegerSetter::<DISABLE>::new_usize(0)) }
    }

    /// Sends this event's output to the rings that `owner` has mapped.
    pub fn set_output(&self, owner: &Self) -> Result<()> {
        let fd = owner.fd.as_raw_fd() as usize;
        // SAFETY: this request takes a descriptor by value.
        unsafe { ioctl(self, IntegerSetter::<SET_OUTPUT>::new_usize(fd)) }
    }

    pub fn set_filter(&self, filter: &CStr) -> Result<()> {
        let text = filter.as_ptr().cast_mut().cast();
        // SAFETY: this request only reads a NUL-terminated string, which outlives it.
        unsafe { ioctl(self, IntegerSetter::<SET_FILTER>::new_pointer(text)) }
    }

    /// Moves a breakpoint and its inherited copies. `attr` may differ only in its address and in
    /// whether it is disabled.
    pub fn modify(&self, mut attr: Attr) -> Result<()> {
        let attr = (&raw mut attr).cast();
        // SAFETY: the kernel reads `attr.size` bytes, and at most writes that field back.
        unsafe { ioctl(self, IntegerSetter::<MODIFY_ATTRIBUTES>::new_pointer(attr)) }
    }

    /// The number that this event's records carry.
    pub fn id(&self) -> Result<u64> {
        // SAFETY: this request writes one u64, whatever its number says.
        unsafe { ioctl(self, Getter::<ID, u64>::new()) }
    }

    pub fn counts(&self) -> Counts {
        let (mut words, extra) = ([0_u64; 5], usize::from(self.reads_time_enabled));
        let read = rustix::io::read(self, words.as_mut_bytes());
        Counts {
            value: words[0],
            running_nanos: words[1 + extra],
            lost_records: Some(words[3 + extra]).filter(|_| read == Ok(8 * (4 + extra))),
        }
    }

    /// Has the kernel send `signal` to `owner` at each of this event's wakeups.
    pub fn signal_on_wakeup(&self, owner: Owner, signal: i32) -> Result<()> {
        let fd = self.fd.as_raw_fd();
        let kind_and_id = match owner {
            Owner::Thread(tid) => [F_OWNER_TID.cast_signed(), tid],
            Owner::Process(pid) => [F_OWNER_PID.cast_signed(), pid],
            Owner::Group(pgid) => [F_OWNER_PGRP.cast_signed(), pgid],
        };
        // SAFETY: F_SETOWN_EX reads an `f_owner_ex`, which is two ints; the others take an int.
        unsafe {
            checked(libc::fcntl(
                fd,
                F_SETOWN_EX.cast_signed(),
                &raw const kind_and_id,
            ))?;
            checked(libc::fcntl(fd, F_SETSIG.cast_signed(), signal))?;
            checked(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
        }
        Ok(())
    }

    pub fn signal_no_more(&self) -> Result<()> {
        rustix::fs::fcntl_setfl(self, rustix::fs::OFlags::empty())
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
