//! System calls and mappings: the only `unsafe` in this crate.
#![allow(unsafe_code)]

mod confine;
pub(crate) mod cpu;
pub(crate) mod event;
pub(crate) mod guardian;
pub(crate) mod mapping;
pub(crate) mod process;
#[cfg(all(feature = "step", target_arch = "x86_64"))]
pub(crate) mod ptrace;
pub(crate) mod sched;
pub(crate) mod signal;
pub(crate) mod unforked;

use rustix::io::Errno;

/// The result of a libc call that returns -1 and sets `errno`.
fn checked<T: PartialEq + From<i8>>(result: T) -> rustix::io::Result<T> {
    if result == T::from(-1) {
        Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}
