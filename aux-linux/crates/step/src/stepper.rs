//! Answers each stop of the thread: notes what ran since the last one, and sends it on.

use std::{io, mem};

use rustix::io::Errno;

use super::code::{Code, Fetched, Mapping};
use super::instruction::Flow;
use super::leg::{Leg, Place};
use super::packets::Encoder;
use super::sigtrap::Sigtrap;
use super::tracee::{Stop, Tracee};
use crate::ptrace::{self, Registers, Resume};
use aux_base::Context;
use aux_base::{Error, ErrorKind, Result};
use aux_perfdata::procfs;

/// The code segment of 32-bit programs.
const USER32_CS: u64 = 0x23;

/// The kernel's private `ERESTART*` results. With no handler to run, it backs up over the
/// two bytes of the system call and makes it again.
const RESTART_RESULTS: [i64; 4] = [-512, -513, -514, -516];

/// What a decoder must learn before it reads further trace.
pub(super) enum News {
    Named {
        name: Vec<u8>,
        by_exec: bool,
    },
    Mapped(Mapping),
    /// Instructions ran that the trace lacks.
    Gap,
    /// The thread started its first thread or child, which we do not follow.
    Offspring,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    /// Instructions in the trace.
    pub traced: u64,
    /// Instructions that ran, but that no file holds for a decoder.
    pub left_out: u64,
    /// Times that the thread left the path that we knew, and ran unseen.
    pub strayed: u64,
    /// Threads and processes that the traced thread started.
    pub offspring: u64,
}

/// What the thread was last sent to do.
enum Motion {
    /// Nothing that we trace: it has yet to exec, or we have let go.
    Untraced,
    Leg {
        leg: Leg,
        on_file: bool,
    },
    Step {
        from: u64,
        fetched: Option<Fetched>,
    },
    IntoHandler,
    InSyscall,
}

/// Why a stop could not be answered.
enum Failure {
    /// SIGKILL took the thread out of its stop. The next one says so.
    Killed,
    Other(Error),
}

type Answer<T = ()> = Result<T, Failure>;

pub(super) struct Stepper {
    pub encoder: Encoder,
    pub news: Vec<News>,
    pub counts: Counts,
    tracee: Tracee,
    /// `None` before the first exec.
    code: Option<Code>,
    motion: Motion,
    /// How many instructions had been traced when one was last left out.
    last_gap: Option<u64>,
    sigtrap: Sigtrap,
    /// While the thread makes a system call of ours: the registers that it goes on with.
    diverted: Option<Registers>,
    suspended: bool,
    leaving: bool,
    attached: bool,
}

impl Stepper {
    /// Trace starts when `tracee` next execs.
    pub fn new(tracee: Tracee, encoder: Encoder) -> Self {
        Self {
            encoder,
            news: Vec::new(),
            counts: Counts::default(),
            tracee,
            code: None,
            motion: Motion::Untraced,
            last_gap: None,
            sigtrap: Sigtrap::default(),
            diverted: None,
            suspended: false,
            leaving: false,
            attached: true,
        }
    }

    /// Whether the next stop is only some instructions away.
    pub fn stops_soon(&self) -> bool {
        !self.suspended && !matches!(self.motion, Motion::Untraced | Motion::InSyscall)
    }

    pub fn is_attached(&self) -> bool {
        self.attached
    }

    pub fn has_debug_registers(&self) -> bool {
        self.tracee.has_debug_registers()
    }

    /// Ends the trace at the next stop, which this hastens, and lets the thread run free.
    pub fn leave(&mut self) {
        if self.attached && !mem::replace(&mut self.leaving, true) {
            // It fails only if the thread is gone, which the next stop reports.
            let _ = ptrace::interrupt(self.tracee.pid());
        }
    }

    /// The thread's next stop. Unless `block`, only one that has already happened.
    pub fn wait(&mut self, block: bool) -> Result<Option<Stop>> {
        self.tracee.wait(block).context("wait for the command")
    }

    /// Answers `stop`. After an error the trace is whole up to there, and the thread runs free.
    pub fn answer(&mut self, stop: Stop) -> Result<()> {
        self.suspended = false;
        let answer = match stop {
            Stop::Syscall => self.at_syscall(),
            Stop::Signal(signal) => self.at_signal(signal),
            Stop::Exec => self.at_exec(),
            Stop::Notice { suspended } => self.at_notice(suspended),
            Stop::Exiting => self.settle_and_detach(),
            Stop::Ended(_) => {
                self.end_trace();
                Ok(())
            }
        };
        match answer {
            Ok(()) | Err(Failure::Killed) => Ok(()),
            Err(Failure::Other(error)) => {
                let _ = self.detach(0);
                Err(error)
            }
        }
    }

    fn at_exec(&mut self) -> Answer {
        let code = Code::open(self.tracee.pid());
        self.code =
            Some(code.context("read the command's memory, which needs a readable program")?);
        self.note_name(true);
        self.sigtrap = Sigtrap::inherited(self.tracee.ignores(libc::SIGTRAP));
        self.enter_syscall()
    }

    fn at_syscall(&mut self) -> Answer {
        let (pid, registers) = (self.tracee.pid(), self.tracee.registers()?);
        if let Some(rewound) = self.diverted.take() {
            ptrace::set_registers(pid, &rewound)?;
            return Ok(self.tracee.resume(Resume::ToSyscall, 0)?);
        }
        if !matches!(self.motion, Motion::InSyscall) {
            self.sigtrap.restore_mask(pid)?;
            self.diverted = self.sigtrap.divert(pid, &registers)?;
            if self.diverted.is_some() {
                return Ok(self.tracee.resume(Resume::ToSyscall, 0)?);
            }
            let both = Sigtrap::action_in(&registers).zip(self.code.as_ref());
            self.sigtrap.requested = both.and_then(|(address, code)| code.read(address));
        }
        match mem::replace(&mut self.motion, Motion::Untraced) {
            Motion::InSyscall => return self.leave_syscall(&registers),
            Motion::Leg { leg, on_file } => {
                self.note_leg(&leg, leg.progress_at_syscall(registers.rip), on_file);
            }
            _ => self.note_stray(),
        }
        self.enter_syscall()
    }

    fn enter_syscall(&mut self) -> Answer {
        if self.leaving {
            return self.detach(0);
        }
        self.go(Motion::InSyscall, Resume::ToSyscall, 0)
    }

    fn leave_syscall(&mut self, registers: &Registers) -> Answer {
        match registers.orig_rax as i64 {
            libc::SYS_clone | libc::SYS_clone3 | libc::SYS_fork | libc::SYS_vfork
                if registers.rax as i64 > 0 =>
            {
                self.news
                    .extend((self.counts.offspring == 0).then_some(News::Offspring));
                self.counts.offspring += 1;
            }
            libc::SYS_prctl if registers.rdi == libc::PR_SET_NAME as u64 => {
                self.note_name(false);
            }
            _ => {}
        }
        self.sigtrap.update(self.tracee.pid(), registers.rax)?;
        // After every call, since it may have waited for another thread to map code.
        self.refresh_mappings()?;
        self.send_on(registers, 0)
    }

    fn at_signal(&mut self, signal: i32) -> Answer {
        if self.code.is_none() {
            return Ok(self.tracee.resume(Resume::Freely, signal)?);
        }
        let trap = match signal {
            libc::SIGTRAP => Some(ptrace::signal_code(self.tracee.pid())?),
            _ => None,
        };
        // The kernel announces a handler's first instruction with the code SIGTRAP.
        let in_handler = trap == Some(libc::SIGTRAP) && matches!(self.motion, Motion::IntoHandler);
        let withheld = match trap {
            _ if in_handler => self.sigtrap.update(self.tracee.pid(), 0).map(|()| true)?,
            Some(libc::TRAP_HWBKPT | libc::TRAP_TRACE) => !self.sigtrap.note(false),
            Some(code) => self.sigtrap.note(code <= 0),
            None => false,
        };
        let registers = self.tracee.registers()?;
        self.settle(place(&registers), trap);
        if !withheld {
            // A handler's frame saves the mask.
            self.sigtrap.restore_mask(self.tracee.pid())?;
        }
        self.send_on(&registers, if withheld { 0 } else { signal })
    }

    fn at_notice(&mut self, suspended: bool) -> Answer {
        // A trap of ours that is still on its way would kill a thread that we had let go.
        if self.leaving && !self.tracee.has_pending_trap() {
            return self.settle_and_detach();
        }
        self.suspended = suspended && !self.leaving;
        Ok(self.tracee.carry_on(self.suspended)?)
    }

    fn settle_and_detach(&mut self) -> Answer {
        self.settle(place(&self.tracee.registers()?), None);
        self.detach(0)
    }

    fn detach(&mut self, signal: i32) -> Answer {
        self.encoder.pause();
        self.motion = Motion::Untraced;
        self.leaving = true;
        self.tracee.detach(signal)?;
        self.attached = false;
        Ok(())
    }

    fn end_trace(&mut self) {
        self.encoder.pause();
        self.motion = Motion::Untraced;
        self.attached = false;
    }

    /// Notes what ran before a stop at `place`. `trap` is the code of a SIGTRAP.
    fn settle(&mut self, place: Place, trap: Option<i32>) {
        let stepped = trap == Some(libc::TRAP_TRACE);
        match mem::replace(&mut self.motion, Motion::Untraced) {
            Motion::Leg { leg, on_file } => {
                let progress = leg.progress(place, trap == Some(libc::TRAP_HWBKPT));
                self.note_leg(&leg, progress, on_file);
            }
            Motion::Step { from, fetched } => {
                // A step that stays put ran a branch to itself, or one round of a `rep`.
                let loops = fetched.is_some_and(|at| at.instruction.can_lead_to(from));
                if place.address != from || (stepped && loops) {
                    self.note_step(fetched, place.address);
                }
            }
            // Another thread took the handler away, and an instruction ran instead.
            Motion::IntoHandler if matches!(trap, Some(libc::TRAP_TRACE | libc::TRAP_BRKPT)) => {
                self.note_stray();
            }
            Motion::IntoHandler | Motion::InSyscall | Motion::Untraced => {}
        }
    }

    fn note_leg(&mut self, leg: &Leg, progress: Option<usize>, on_file: bool) {
        match progress {
            None => self.note_stray(),
            Some(count) if on_file => {
                for (instruction, next) in leg.steps().take(count) {
                    self.encoder.executed(instruction, next);
                }
                self.counts.traced += count as u64;
            }
            Some(count) => self.note_left_out(count as u64),
        }
    }

    fn note_step(&mut self, fetched: Option<Fetched>, next: u64) {
        match fetched.filter(|at| at.on_file).map(|at| at.instruction) {
            Some(instruction) if instruction.can_lead_to(next) => {
                self.encoder.executed(&instruction, next);
                self.counts.traced += 1;
            }
            Some(_) => self.note_stray(),
            None => self.note_left_out(1),
        }
    }

    fn note_left_out(&mut self, count: u64) {
        self.encoder.pause();
        self.counts.left_out += count;
        // One gap for each stretch between traced instructions.
        if count > 0 && self.last_gap.replace(self.counts.traced) != Some(self.counts.traced) {
            self.news.push(News::Gap);
        }
    }

    fn note_name(&mut self, by_exec: bool) {
        let name = procfs::name(self.tracee.pid().as_raw_pid()).unwrap_or_default();
        self.news.push(News::Named { name, by_exec });
    }

    fn note_stray(&mut self) {
        self.encoder.overflow();
        self.counts.strayed += 1;
        self.news.push(News::Gap);
    }

    fn refresh_mappings(&mut self) -> Answer {
        let Some(code) = &mut self.code else {
            return Ok(());
        };
        for mapping in code.refresh().context("read the command's mappings")? {
            // Trace resumes with a timestamp, which places it after the news.
            self.encoder.pause();
            self.news.push(News::Mapped(mapping));
        }
        Ok(())
    }

    /// Sends the thread as far as we can foresee, delivering `signal` unless that is 0.
    fn send_on(&mut self, registers: &Registers, signal: i32) -> Answer {
        if self.leaving {
            return self.detach(signal);
        }
        if registers.cs == USER32_CS {
            let why = "step// traces only 64-bit code, and the command has entered 32-bit code";
            return Err(Error::new(ErrorKind::Unsupported, why).into());
        }
        if signal != 0 && self.tracee.catches(signal) {
            self.encoder.pause();
            return self.go(Motion::IntoHandler, Resume::OneStep, signal);
        }
        let start = place(registers);
        if !self
            .code
            .as_ref()
            .is_some_and(|code| code.is_mapped(start.address))
        {
            self.refresh_mappings()?;
        }
        let (motion, how) = self.plan(start)?;
        self.go(motion, how, signal)
    }

    fn plan(&mut self, start: Place) -> Answer<(Motion, Resume)> {
        let mut fetch = |address| self.code.as_mut()?.fetch(address);
        if self.tracee.has_debug_registers()
            && let Some(leg) = Leg::plan(start, |address| {
                fetch(address)
                    .filter(|at| at.fixed)
                    .map(|at| at.instruction)
            })
            && leg
                .breakpoint()
                .map_or(Ok(true), |address| self.tracee.break_at(address))?
        {
            return Ok((Motion::Leg { leg, on_file: true }, Resume::ToSyscall));
        }
        let from = start.address;
        Ok(match fetch(from) {
            Some(Fetched {
                instruction,
                on_file,
                ..
            }) if instruction.flow == Flow::Kernel => {
                let leg = Leg::into_kernel(instruction);
                (Motion::Leg { leg, on_file }, Resume::ToSyscall)
            }
            fetched => (Motion::Step { from, fetched }, Resume::OneStep),
        })
    }

    fn go(&mut self, motion: Motion, how: Resume, signal: i32) -> Answer {
        self.tracee.resume(how, signal)?;
        self.motion = motion;
        Ok(())
    }
}

/// Where the thread goes on if no signal handler intervenes.
fn place(registers: &Registers) -> Place {
    let in_syscall = registers.orig_rax as i32 != -1;
    let restarts = in_syscall && RESTART_RESULTS.contains(&(registers.rax as i64));
    Place {
        address: registers.rip.wrapping_sub(if restarts { 2 } else { 0 }),
        flags: registers.eflags,
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        if errno == Errno::SRCH {
            return Self::Killed;
        }
        let message = format!("cannot step the command: {}", io::Error::from(errno));
        Self::Other(Error::new(ErrorKind::Io, message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}
