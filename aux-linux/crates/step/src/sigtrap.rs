//! Keeps what the command chose for SIGTRAP, which our own traps would undo.
//!
//! If the signal is blocked or ignored when a trap comes, the kernel unblocks it and resets its
//! action. We put both back before the command can tell: at its next system call or signal.

use std::cell::Cell;
use std::rc::Rc;

use rustix::io::Result;
use rustix::process::Pid;

use crate::ptrace::{self, Registers};
use aux_command::signal_thread;

const BIT: u64 = 1 << (libc::SIGTRAP - 1);
/// Below the stack pointer, this much may be in use.
const RED_ZONE: u64 = 128;
/// Has a breakpoint on the next instruction pass.
const RESUME_FLAG: u64 = 1 << 16;
const SYSCALL_BYTES: u64 = 2;

/// The kernel's `sigaction`: handler, flags, restorer and mask.
pub(super) type Action = [u64; 4];

/// One thread's.
#[derive(Default)]
pub(super) struct Sigtrap {
    /// These two are its process's.
    action: Rc<Cell<Action>>,
    action_is_lost: Rc<Cell<bool>>,
    /// What the call that is under way will make the action, if it succeeds.
    pub requested: Option<Action>,
    blocked: bool,
    mask_is_lost: bool,
    /// Whether one was sent while it was meant to be blocked.
    withheld: bool,
}

impl Sigtrap {
    /// For a program that has just begun.
    pub fn inherited(ignored: bool) -> Self {
        Self {
            action: Rc::new([ignored.into(), 0, 0, 0].into()),
            ..Self::default()
        }
    }

    /// For another thread of the process.
    pub fn shared(&self) -> Self {
        Self {
            action: self.action.clone(),
            action_is_lost: self.action_is_lost.clone(),
            ..Self::default()
        }
    }

    /// For a child of the process. Another thread's trap may have come just before the fork.
    pub fn copied(&self) -> Self {
        Self {
            action: Rc::new(self.action.get().into()),
            action_is_lost: Rc::new((self.handler() != libc::SIG_DFL).into()),
            ..Self::default()
        }
    }

    fn handler(&self) -> libc::sighandler_t {
        self.action.get()[0] as _
    }

    /// The address of the action that a system call sets for SIGTRAP.
    pub fn action_in(call: &Registers) -> Option<u64> {
        let sets =
            call.orig_rax == libc::SYS_rt_sigaction as u64 && call.rdi == libc::SIGTRAP as u64;
        Some(call.rsi).filter(|&address| sets && address != 0)
    }

    /// A system call has returned `result`, or a handler has begun: either may change the mask.
    pub fn update(&mut self, pid: Pid, result: u64) -> Result<()> {
        if let Some(action) = self.requested.take().filter(|_| result == 0) {
            self.action.set(action);
        }
        self.blocked = self.mask_is_lost || ptrace::change_mask(pid, |mask| mask)? & BIT != 0;
        Ok(())
    }

    /// A trap has come, or else a SIGTRAP that a process `sent`. True if that one must not be delivered.
    pub fn note(&mut self, sent: bool) -> bool {
        let is_forced = self.blocked || self.handler() == libc::SIG_IGN;
        self.mask_is_lost |= self.blocked;
        (self.action_is_lost).update(|lost| lost || is_forced && self.handler() != libc::SIG_DFL);
        self.withheld |= sent && self.blocked;
        sent && is_forced
    }

    pub fn restore_mask(&mut self, process: Pid, pid: Pid) -> Result<()> {
        if std::mem::take(&mut self.mask_is_lost) {
            ptrace::change_mask(pid, |mask| mask | BIT)?;
        }
        if std::mem::take(&mut self.withheld) {
            signal_thread(process, pid.as_raw_pid() as u32, libc::SIGTRAP);
        }
        Ok(())
    }

    /// At the entry to a system call, turns it into one that restores the action, if that is lost.
    /// Gives the registers that at its exit will make the thread repeat the call that it meant.
    pub fn divert(&mut self, pid: Pid, call: &Registers) -> Result<Option<Registers>> {
        if !self.action_is_lost.take() {
            return Ok(None);
        }
        let address = call.rsp.wrapping_sub(RED_ZONE + size_of::<Action>() as u64);
        for (word, offset) in self.action.get().into_iter().zip((0..).step_by(8)) {
            ptrace::write_word(pid, address.wrapping_add(offset), word)?;
        }
        let restoring = Registers {
            orig_rax: libc::SYS_rt_sigaction as u64,
            rdi: libc::SIGTRAP as u64,
            rsi: address,
            rdx: 0,
            r10: size_of::<u64>() as u64,
            ..*call
        };
        ptrace::set_registers(pid, &restoring)?;
        Ok(Some(Registers {
            rip: call.rip - SYSCALL_BYTES,
            rax: call.orig_rax,
            eflags: call.eflags | RESUME_FLAG,
            ..*call
        }))
    }
}
