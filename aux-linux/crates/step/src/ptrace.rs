//! The ptrace requests that step a thread on x86-64.
#![allow(unsafe_code)]

use std::ffi::{c_long, c_uint};
use std::mem::{offset_of, zeroed};

use rustix::io::Result;
use rustix::process::Pid;

use aux_base::checked;
use linux_raw_sys::ptrace::{PTRACE_GETSIGMASK, PTRACE_SETSIGMASK};

pub(crate) type Registers = libc::user_regs_struct;

/// How far a stopped thread is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resume {
    /// To the next signal or event.
    Freely,
    /// As `Freely`, or to the next entry to or exit from a system call.
    ToSyscall,
    /// One instruction, one round of a `rep` prefix, or into a signal's handler.
    OneStep,
    /// Nowhere until job control continues it.
    Listen,
    /// Out of our hands.
    Detach,
}

/// The requests that take numbers and no pointer into this process.
#[derive(Clone, Copy)]
enum Request {
    Seize,
    Interrupt,
    PokeUser,
    PokeData,
    Resume(Resume),
}

fn request(request: Request, pid: Pid, address: usize, data: usize) -> Result<()> {
    let number = match request {
        Request::Seize => libc::PTRACE_SEIZE,
        Request::Interrupt => libc::PTRACE_INTERRUPT,
        Request::PokeUser => libc::PTRACE_POKEUSER,
        Request::PokeData => libc::PTRACE_POKEDATA,
        Request::Resume(Resume::Freely) => libc::PTRACE_CONT,
        Request::Resume(Resume::ToSyscall) => libc::PTRACE_SYSCALL,
        Request::Resume(Resume::OneStep) => libc::PTRACE_SINGLESTEP,
        Request::Resume(Resume::Listen) => libc::PTRACE_LISTEN,
        Request::Resume(Resume::Detach) => libc::PTRACE_DETACH,
    };
    // SAFETY: none of these requests reads or writes this process's memory.
    checked(unsafe { libc::ptrace(number, pid.as_raw_pid(), address, data) }).map(drop)
}

/// # Safety
///
/// `number` is a request that writes one `T`, and all zeros is a valid `T`.
unsafe fn fetch<T>(number: c_uint, pid: Pid) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe {
        let mut value: T = zeroed();
        // The request's type differs between C libraries.
        let result: c_long = libc::ptrace(number as _, pid.as_raw_pid(), 0_usize, &raw mut value);
        checked(result).map(|_| value)
    }
}

/// Becomes the tracer of `pid` without stopping it. It then stops at exec and at exit, marks
/// its system call stops, and dies with us rather than meet a breakpoint alone. With `inherit`,
/// all that holds for the threads and children that it starts.
pub(crate) fn seize(pid: Pid, inherit: bool) -> Result<()> {
    let births = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    let options = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEEXIT
        | libc::PTRACE_O_EXITKILL
        | if inherit { births } else { 0 };
    request(Request::Seize, pid, 0, options as usize)
}

/// Makes a running or listening thread stop.
pub(crate) fn interrupt(pid: Pid) -> Result<()> {
    request(Request::Interrupt, pid, 0, 0)
}

/// Restarts a stopped thread. `signal` is the one that it stopped for, or 0 to discard that.
pub(crate) fn resume(pid: Pid, how: Resume, signal: i32) -> Result<()> {
    request(Request::Resume(how), pid, 0, signal as usize)
}

pub(crate) fn set_debug_register(pid: Pid, index: usize, value: u64) -> Result<()> {
    let offset = offset_of!(libc::user, u_debugreg) + index * size_of::<u64>();
    request(Request::PokeUser, pid, offset, value as usize)
}

pub(crate) fn registers(pid: Pid) -> Result<Registers> {
    // SAFETY: the request writes a `user_regs_struct`, which is all integers.
    unsafe { fetch(libc::PTRACE_GETREGS as _, pid) }
}

/// What goes with the event that the thread stopped for: a thread's id, or an exit status.
pub(crate) fn event_message(pid: Pid) -> Result<i32> {
    // SAFETY: the request writes an unsigned long.
    unsafe { fetch::<libc::c_ulong>(libc::PTRACE_GETEVENTMSG as _, pid) }.map(|word| word as i32)
}

/// The `si_code` of the signal that the thread stopped for.
pub(crate) fn signal_code(pid: Pid) -> Result<i32> {
    // SAFETY: the request writes a `siginfo_t`, which is all integers.
    let info: libc::siginfo_t = unsafe { fetch(libc::PTRACE_GETSIGINFO as _, pid) }?;
    Ok(info.si_code)
}

pub(crate) fn set_registers(pid: Pid, registers: &Registers) -> Result<()> {
    // SAFETY: the request reads a `user_regs_struct`.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETREGS, pid.as_raw_pid(), 0_usize, registers) })
        .map(drop)
}

pub(crate) fn write_word(pid: Pid, address: u64, word: u64) -> Result<()> {
    request(Request::PokeData, pid, address as usize, word as usize)
}

/// The thread's blocked signals, once `change` has been applied to them.
pub(crate) fn change_mask(pid: Pid, change: impl FnOnce(u64) -> u64) -> Result<u64> {
    let exchange = |number: c_uint, mask: &mut u64| {
        // SAFETY: the requests read or write as many bytes as they are told, which is one `u64`.
        checked(unsafe { libc::ptrace(number as _, pid.as_raw_pid(), size_of::<u64>(), mask) })
    };
    let mut before = 0;
    exchange(PTRACE_GETSIGMASK, &mut before)?;
    let mut after = change(before);
    if after != before {
        exchange(PTRACE_SETSIGMASK, &mut after)?;
    }
    Ok(after)
}
