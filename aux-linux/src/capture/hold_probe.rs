//! Whether the kernel can stop a command for us.

use aux_command::Signals;
use aux_core::{Attr, AttrFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use aux_sys::event::{Event, Owner};
use aux_sys::mapping::Rings;

/// Whether the kernel sends an event's signal on every wakeup, and not only for samples, so that
/// it can hold a command in lossless mode. The probe is a wakeup from renaming this thread to its own name.
pub fn kernel_can_hold() -> bool {
    let probe = || {
        let signals = Signals::catch(&[libc::SIGURG])?;
        let mut attr = Attr::dummy();
        attr.wakeup_watermark = 1;
        attr.flags.set(AttrFlags::COMM | AttrFlags::WATERMARK, true);
        let event = Event::open(&mut attr, Some(0), None)?;
        let _ring =
            Rings::map(&event, rustix::param::page_size(), None).map_err(|_| Errno::NOMEM)?;
        event.signal_on_wakeup(
            Owner::Thread(rustix::thread::gettid().as_raw_pid()),
            libc::SIGURG,
        )?;
        event.enable()?;
        rustix::thread::set_name(&rustix::thread::name()?)?;
        let soon = Timespec {
            tv_sec: 0,
            tv_nsec: 20_000_000,
        };
        poll(&mut [PollFd::new(&signals, PollFlags::IN)], Some(&soon))
    };
    probe() == Ok(1)
}
