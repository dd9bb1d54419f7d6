//! What a process's descriptor remembers of it.

use std::os::fd::OwnedFd;

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// The first version of the kernel's `pidfd_info`.
#[derive(Default)]
#[repr(C)]
struct Info {
    mask: u64,
    _cgroup: u64,
    _ids: [u32; 11],
    exit_code: i32,
}

const GET_INFO: Opcode = opcode::read_write::<Info>(0xff, 11);
const INFO_EXIT: u64 = 1 << 3;

/// The wait status of a process that has been reaped, from Linux 6.15.
pub fn exit_status(pidfd: &OwnedFd) -> Option<i32> {
    let mut info = Info {
        mask: INFO_EXIT,
        ..Info::default()
    };
    // SAFETY: the request reads and writes as many bytes as its number says, which is one `Info`.
    unsafe { ioctl(pidfd, Updater::<GET_INFO, Info>::new(&mut info)) }.ok()?;
    (info.mask & INFO_EXIT != 0).then_some(info.exit_code)
}
