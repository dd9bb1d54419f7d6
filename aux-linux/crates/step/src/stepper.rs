//! Answers each stop of one thread: notes what ran since the last one, and sends it on.

use std::cell::RefCell;
use std::rc::Rc;
use std::{io, mem};

use aux_base::{Context, Error, ErrorKind, Result};
use aux_core::GapKind;
use aux_perfdata::procfs;
use aux_trigger::Lookout;
use rustix::io::Errno;
use rustix::process::Pid;

use crate::code::Fetched;
use crate::event::TICK_NANOS;
use crate::filter::Filters;
use crate::instruction::{Flow, Instruction, Target};
use crate::leg::{Leg, Place};
use crate::process::Process;
use crate::ptrace::{self, Registers, Resume};
use crate::sigtrap::Sigtrap;
use crate::tape::{Tape, Task};
use crate::tether::Tether;
use crate::tracee::Tracee;

/// The code segment of 32-bit programs.
const USER32_CS: u64 = 0x23;

/// The kernel's private `ERESTART*` results. With no handler to run, it backs up over the
/// two bytes of the system call and makes it again.
const RESTART_RESULTS: [i64; 4] = [-512, -513, -514, -516];

const MAPPING_CALLS: [i64; 10] = [
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_pkey_mprotect,
    libc::SYS_remap_file_pages,
    libc::SYS_shmat,
    libc::SYS_shmdt,
    libc::SYS_execve,
    libc::SYS_execveat,
];

/// What all steppers work with.
pub(super) struct Shared {
    pub tape: Tape,
    pub lookout: Lookout,
    pub filters: Filters,
    pub tether: Tether,
    /// While it is false, threads run at full speed between system calls.
    pub is_tracing: bool,
    /// Whether each thread is to be let go at its next stop.
    pub is_leaving: bool,
    /// Whether a traced process may have threads that are not, and that map code unseen.
    pub has_strangers: bool,
    pub lacked_breakpoint: bool,
}

impl Shared {
    /// The gap comes now, so that the trace so far is not taken for the program's end.
    pub fn stop_tracing(&mut self) {
        if mem::take(&mut self.is_tracing) {
            self.lookout.forget_calls();
            self.tape.gap(GapKind::Pause, 0);
        }
    }

    pub fn nanos(&self) -> u64 {
        self.tape.ticks() * TICK_NANOS
    }
}

/// What the thread is doing.
enum Motion {
    /// It runs untraced, or is new.
    Free,
    /// It is stopped, and waits for its turn and then this signal.
    Ready(Box<Registers>, i32),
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
    Detached,
}

/// Why a stop could not be answered.
pub(super) enum Failure {
    /// SIGKILL took the thread out of its stop. The next one says so.
    Killed,
    Other(Error),
}

pub(super) type Answer<T = ()> = Result<T, Failure>;

pub(super) struct Stepper {
    pub task: Task,
    pub name: Vec<u8>,
    pub tracee: Tracee,
    /// `None` before a command's exec.
    pub process: Option<Rc<RefCell<Process>>>,
    pub sigtrap: Sigtrap,
    motion: Motion,
    /// While the thread makes a system call of ours: the registers that it goes on with.
    diverted: Option<Registers>,
    suspended: bool,
}

impl Stepper {
    pub fn new(pid: u32, tracee: Tracee, sigtrap: Sigtrap) -> Self {
        let tid = tracee.pid().as_raw_pid();
        Self {
            task: (pid, tid.cast_unsigned()),
            name: procfs::name(tid).unwrap_or_default(),
            tracee,
            process: None,
            sigtrap,
            motion: Motion::Free,
            diverted: None,
            suspended: false,
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.motion, Motion::Ready(..))
    }

    /// Whether the next stop is only some instructions away.
    pub fn stops_soon(&self) -> bool {
        use Motion::*;
        !self.suspended && matches!(self.motion, Leg { .. } | Step { .. } | IntoHandler)
    }

    pub fn is_free(&self) -> bool {
        matches!(self.motion, Motion::Free)
    }

    pub fn is_detached(&self) -> bool {
        matches!(self.motion, Motion::Detached)
    }

    /// Hastens its next stop. That fails only if the thread is gone, which a stop reports too.
    pub fn interrupt(&self) {
        let _ = ptrace::interrupt(self.tracee.pid());
    }

    /// Reads the mappings of a process whose code this thread is about to run for the first time.
    pub fn open_process(&mut self, shared: &mut Shared) -> Answer {
        let process = Process::open(self.leader(), self.tracee.pid(), self.name.clone())?;
        self.process = Some(Rc::new(process.into()));
        self.refresh_mappings(shared)
    }

    fn leader(&self) -> Pid {
        Pid::from_raw(self.task.0.cast_signed()).unwrap_or(self.tracee.pid())
    }

    /// It must be a new stepper, as nothing is left of the last program.
    pub fn at_exec(&mut self, shared: &mut Shared) -> Answer {
        let (pid, tid) = self.task;
        (shared.tape).records(self.task, |records| {
            records.comm(pid, tid, &self.name, true)
        });
        self.open_process(shared)?;
        self.enter_syscall(shared)
    }

    pub fn at_syscall(&mut self, shared: &mut Shared) -> Answer {
        if self.stops_soon() {
            shared.tether.release();
        }
        let (pid, registers) = (self.tracee.pid(), self.tracee.registers()?);
        if let Some(rewound) = self.diverted.take() {
            ptrace::set_registers(pid, &rewound)?;
            return Ok(self.tracee.resume(Resume::ToSyscall, 0)?);
        }
        if matches!(self.motion, Motion::InSyscall) {
            return self.leave_syscall(registers, shared);
        }
        self.restore_mask()?;
        self.diverted = self.sigtrap.divert(pid, &registers)?;
        if self.diverted.is_some() {
            return Ok(self.tracee.resume(Resume::ToSyscall, 0)?);
        }
        self.sigtrap.requested = Sigtrap::action_in(&registers).and_then(|at| self.read(at));
        match mem::replace(&mut self.motion, Motion::InSyscall) {
            Motion::Leg { leg, on_file } => {
                let progress = leg.progress_at_syscall(registers.rip);
                self.note_leg(&leg, progress, on_file, shared);
            }
            Motion::Free => {}
            _ => shared.tape.strayed(),
        }
        self.enter_syscall(shared)
    }

    fn enter_syscall(&mut self, shared: &Shared) -> Answer {
        match shared.is_leaving {
            true => self.detach(0),
            false => self.go(Motion::InSyscall, Resume::ToSyscall, 0),
        }
    }

    fn leave_syscall(&mut self, registers: Registers, shared: &mut Shared) -> Answer {
        let call = registers.orig_rax as i64;
        if call == libc::SYS_prctl && registers.rdi == libc::PR_SET_NAME as u64 {
            self.note_name(shared);
        }
        self.sigtrap.update(self.tracee.pid(), registers.rax)?;
        // Any call may have waited for a stranger to map code.
        if MAPPING_CALLS.contains(&call) || shared.has_strangers && shared.is_tracing {
            self.refresh_mappings(shared)?;
        }
        self.await_turn(registers, 0, shared)
    }

    pub fn at_signal(&mut self, signal: i32, shared: &mut Shared) -> Answer {
        if self.process.is_none() {
            return Ok(self.tracee.resume(Resume::Freely, signal)?);
        }
        let trap = match signal {
            libc::SIGTRAP => Some(ptrace::signal_code(self.tracee.pid())?),
            _ => None,
        };
        if self.is_free() {
            self.catch_up(shared)?;
        }
        // The kernel announces a handler's first instruction with the code SIGTRAP.
        let in_handler = trap == Some(libc::SIGTRAP) && matches!(self.motion, Motion::IntoHandler);
        let withheld = match trap {
            _ if self.is_free() => false,
            _ if in_handler => self.sigtrap.update(self.tracee.pid(), 0).map(|()| true)?,
            Some(libc::TRAP_HWBKPT | libc::TRAP_TRACE) => !self.sigtrap.note(false),
            Some(code) => self.sigtrap.note(code <= 0),
            None => false,
        };
        let registers = self.tracee.registers()?;
        let has_moved = self.settle(place(&registers), trap, shared) || in_handler;
        if has_moved && shared.lookout.watches(self.task.0, registers.rip) {
            let stack = (registers.rsp, self.read(registers.rsp).unwrap_or(0));
            (shared.lookout).arrived(self.task, registers.rip, stack, shared.nanos());
        }
        if !withheld {
            // A handler's frame saves the mask.
            self.restore_mask()?;
        }
        self.await_turn(registers, if withheld { 0 } else { signal }, shared)
    }

    pub fn at_notice(&mut self, suspended: bool, shared: &mut Shared) -> Answer {
        // A trap of ours that is still on its way would kill a thread that we had let go.
        if shared.is_leaving && !self.tracee.has_pending_trap() && self.diverted.is_none() {
            return self.settle_and_detach(shared);
        }
        self.suspended = suspended && !shared.is_leaving;
        if self.is_free() && !self.suspended && self.process.is_some() {
            self.catch_up(shared)?;
            return self.await_turn(self.tracee.registers()?, 0, shared);
        }
        Ok(self.tracee.carry_on(self.suspended)?)
    }

    pub fn settle_and_detach(&mut self, shared: &mut Shared) -> Answer {
        self.settle(place(&self.tracee.registers()?), None, shared);
        self.detach(0)
    }

    pub fn detach(&mut self, signal: i32) -> Answer {
        self.restore_mask()?;
        self.tracee.detach(signal)?;
        self.motion = Motion::Detached;
        Ok(())
    }

    fn restore_mask(&mut self) -> Answer {
        Ok(self
            .sigtrap
            .restore_mask(self.leader(), self.tracee.pid())?)
    }

    /// Learns what changed while the thread ran free.
    fn catch_up(&mut self, shared: &mut Shared) -> Answer {
        self.sigtrap.update(self.tracee.pid(), 0)?;
        self.refresh_mappings(shared)
    }

    /// Notes what ran before a stop at `place`, and says if anything did. `trap` is the code of a SIGTRAP.
    fn settle(&mut self, place: Place, trap: Option<i32>, shared: &mut Shared) -> bool {
        let began = shared.tape.ticks();
        match mem::replace(&mut self.motion, Motion::InSyscall) {
            Motion::Leg { leg, on_file } => {
                let progress = leg.progress(place, trap == Some(libc::TRAP_HWBKPT));
                self.note_leg(&leg, progress, on_file, shared);
            }
            Motion::Step { from, fetched } => {
                // A step that stays put ran a branch to itself, or one round of a `rep`.
                let loops = fetched.is_some_and(|at| at.instruction.can_lead_to(from));
                if place.address != from || (trap == Some(libc::TRAP_TRACE) && loops) {
                    let known = fetched.filter(|at| at.on_file).map(|at| at.instruction);
                    match known {
                        Some(known) if !known.can_lead_to(place.address) => shared.tape.strayed(),
                        _ => self.note(from, known.as_ref(), place.address, shared),
                    }
                }
            }
            // Another thread took the handler away, and an instruction ran instead.
            Motion::IntoHandler if matches!(trap, Some(libc::TRAP_TRACE | libc::TRAP_BRKPT)) => {
                shared.tape.strayed();
            }
            _ => {}
        }
        shared.tape.ticks() != began
    }

    fn note_leg(&self, leg: &Leg, progress: Option<usize>, on_file: bool, shared: &mut Shared) {
        let Some(count) = progress else {
            return shared.tape.strayed();
        };
        for (instruction, next) in leg.steps().take(count) {
            let known = Some(instruction).filter(|_| on_file);
            self.note(instruction.address, known, next, shared);
        }
    }

    /// The instruction at `address` has led to `next`. It is `known` if a decoder will see the same.
    fn note(&self, address: u64, known: Option<&Instruction>, next: u64, shared: &mut Shared) {
        let Some(filters) = (self.process.as_ref()).map(|process| process.borrow()) else {
            return;
        };
        let filters = &filters.filters;
        if filters.stops_at(address) {
            shared.stop_tracing();
        }
        match known {
            _ if !shared.is_tracing || !filters.wants(address) => shared.tape.pass(1),
            Some(instruction) => {
                shared
                    .tape
                    .executed(self.task, instruction, next, filters.wants(next))
            }
            None => shared.tape.left_out(),
        }
    }

    pub fn note_name(&mut self, shared: &mut Shared) {
        let (pid, tid) = self.task;
        if let Some(name) = procfs::name(tid.cast_signed()).filter(|name| *name != self.name) {
            (shared.tape).records(self.task, |records| records.comm(pid, tid, &name, false));
            self.name = name;
        }
    }

    fn refresh_mappings(&self, shared: &mut Shared) -> Answer {
        let refresh = |process: &Rc<RefCell<Process>>| process.borrow_mut().refresh(shared);
        Ok((self.process.iter().try_for_each(refresh)).context("read the command's mappings")?)
    }

    fn read<T: zerocopy::FromBytes + zerocopy::IntoBytes>(&self, address: u64) -> Option<T> {
        self.process.as_ref()?.borrow().code.read(address)
    }

    /// A thread that is not to be traced needs no turn.
    fn await_turn(&mut self, registers: Registers, signal: i32, shared: &mut Shared) -> Answer {
        self.motion = Motion::Ready(Box::new(registers), signal);
        match shared.is_tracing && !shared.is_leaving {
            true => Ok(()),
            false => self.send_on(shared),
        }
    }

    /// Sends a ready thread as far as we can foresee.
    pub fn send_on(&mut self, shared: &mut Shared) -> Answer {
        let (Motion::Ready(registers, signal), Some(process)) =
            (&self.motion, self.process.clone())
        else {
            return Ok(());
        };
        let (registers, signal, mut process) = (**registers, *signal, process.borrow_mut());
        self.motion = Motion::InSyscall;
        if signal != 0 {
            process.last_signal = Some((signal, self.task.1));
        }
        if shared.is_leaving {
            return self.detach(signal);
        }
        if registers.cs == USER32_CS {
            let why = "step// traces only 64-bit code, and the command has entered 32-bit code";
            return Err(Error::new(ErrorKind::Unsupported, why).into());
        }
        if !shared.is_tracing {
            shared.tether.release();
            self.tracee.clear_breakpoint()?;
            return self.go(Motion::Free, Resume::ToSyscall, signal);
        }
        if signal != 0 && self.tracee.catches(signal) {
            shared.tape.pass(0);
            return self.go(Motion::IntoHandler, Resume::OneStep, signal);
        }
        if !process.code.is_mapped(place(&registers).address) {
            (process.refresh(shared)).context("read the command's mappings")?;
        }
        let (motion, how) = self.plan(&registers, &mut process, &shared.lookout)?;
        shared.tether.hold(self.tracee.pid());
        shared.lacked_breakpoint |= !self.tracee.has_debug_registers();
        self.go(motion, how, signal)
    }

    fn plan(
        &mut self,
        registers: &Registers,
        Process { code, .. }: &mut Process,
        lookout: &Lookout,
    ) -> Answer<(Motion, Resume)> {
        let (start, pid) = (place(registers), self.task.0);
        let (from, fetched) = (start.address, code.fetch(start.address));
        let target = match fetched.map(|at| at.instruction.flow) {
            Some(Flow::Indirect(Target::Return)) => code.read(registers.rsp),
            Some(Flow::Indirect(Target::Register(number))) => Some(numbered(registers, number)),
            _ => None,
        };
        let target = target.filter(|&target| code.is_mapped(target));
        // A leg ends at whatever the lookout watches.
        let fetch = |address| {
            let is_watched = address != from && lookout.watches(pid, address);
            let fetched = code.fetch(address).filter(|at| at.fixed && !is_watched);
            fetched.map(|at| at.instruction)
        };
        if self.tracee.has_debug_registers()
            && let Some(leg) = Leg::plan(start, target, fetch)
            && (leg.breakpoint()).map_or(Ok(true), |address| self.tracee.break_at(address))?
        {
            return Ok((Motion::Leg { leg, on_file: true }, Resume::ToSyscall));
        }
        Ok(match fetched {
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

fn numbered(r: &Registers, number: u8) -> u64 {
    let low = [r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi];
    let high = [r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    [low, high].as_flattened()[usize::from(number)]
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
