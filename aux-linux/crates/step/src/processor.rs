//! One CPU for all the traced threads. It gives them turns, and follows their births and deaths.
//!
//! Only one runs user code at a time, so the trace has one true order. System calls run beside it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use aux_base::{Context, Error, Reason, Result, Snapshot};
use aux_core::GapKind;
use aux_core::record::{Task, kind};
use aux_perfdata::procfs;
use aux_perfdata::sideband::Sideband;
use aux_trigger::Lookout;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use zerocopy::IntoBytes;

use crate::event::TICK_NANOS;
use crate::filter::Filters;
use crate::ptrace;
use crate::sigtrap::Sigtrap;
use crate::stepper::{Answer, Failure, Shared, Stepper};
use crate::tape::Tape;
use crate::tracee::{Stop, Tracee, next_stop};

/// The instructions in a turn.
const TURN: u64 = 1000;
/// A shorter wait of all threads is mostly ptrace's own, and takes no time.
const LEAST_WAIT: Duration = Duration::from_millis(1);
/// How long a thread gets to stop so that we can let go of it. One in `vfork` may never.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Processor {
    pub shared: Shared,
    /// The first process's status, if it was we who reaped it.
    pub status: Option<i32>,
    /// The death of the first process by a signal, or else the last crash of another.
    pub death: Option<Snapshot>,
    /// What became of the last process that we gave up on.
    pub given_up: Option<String>,
    /// Whether the next exec switches tracing on.
    pub traces_from_exec: bool,
    first: u32,
    threads: BTreeMap<u32, Stepper>,
    /// The ready threads, in the order of their turns.
    queue: VecDeque<u32>,
    /// Whose turn it is, and until when.
    turn: Option<(u32, u64)>,
    /// Those that stopped before their parents told of them.
    early: BTreeSet<u32>,
    idle_since: Option<Instant>,
}

fn number(pid: Pid) -> u32 {
    pid.as_raw_pid().cast_unsigned()
}

impl Processor {
    /// Seizes the thread `tid`. Tracing is off.
    pub fn new(tid: Pid, inherit: bool, filters: Filters, lookout: Lookout) -> Result<Self> {
        let tracee = Tracee::seize(tid, inherit)?;
        let pid = procfs::lineage(tid.as_raw_pid()).map_or(number(tid), |(pid, _)| pid as u32);
        let sigtrap = Sigtrap::inherited(tracee.ignores(libc::SIGTRAP));
        Ok(Self {
            shared: Shared {
                tape: Tape::new(),
                lookout,
                filters,
                tether: Default::default(),
                is_tracing: false,
                is_leaving: false,
                has_strangers: !inherit,
                lacked_breakpoint: false,
            },
            status: None,
            death: None,
            given_up: None,
            traces_from_exec: false,
            first: pid,
            threads: [(number(tid), Stepper::new(pid, tracee, sigtrap))].into(),
            queue: VecDeque::new(),
            turn: None,
            early: BTreeSet::new(),
            idle_since: None,
        })
    }

    /// Follows the thread in the program that it runs now, and not only from its next exec.
    pub fn join_program(&mut self) -> Result<()> {
        self.shared.has_strangers = true;
        let tids = Vec::from_iter(self.threads.keys().copied());
        tids.into_iter().try_for_each(|tid| {
            self.attend(tid, |thread, shared| {
                thread.interrupt();
                thread.open_process(shared)
            })
        })
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    pub fn holds(&self, pid: u32) -> bool {
        self.threads.values().any(|thread| thread.task.0 == pid)
    }

    /// A thread that runs free stops within microseconds, and one in a system call at its end.
    pub fn set_tracing(&mut self, on: bool) {
        self.traces_from_exec = false;
        if !on {
            self.shared.stop_tracing();
        } else if !std::mem::replace(&mut self.shared.is_tracing, true) {
            let free = |thread: &&Stepper| thread.is_free() && thread.process.is_some();
            (self.threads.values().filter(free)).for_each(Stepper::interrupt);
        }
    }

    /// Answers one stop, or runs one leg. False if every thread is in the kernel, or runs free.
    pub fn advance(&mut self) -> Result<bool> {
        self.count_waiting();
        let (now, threads) = (self.shared.tape.ticks(), &self.threads);
        let is_ready = |tid: &u32| threads.get(tid).is_some_and(Stepper::is_ready);
        let turn = self.turn.take().filter(|(tid, _)| is_ready(tid));
        let (tid, until) = match turn {
            Some((tid, until)) if now < until => (tid, until),
            _ => {
                self.queue.extend(turn.map(|(tid, _)| tid));
                if self.hear(false)? {
                    return Ok(true);
                }
                let Some(tid) = self.queue.pop_front() else {
                    self.shared.tether.release();
                    self.idle_since.get_or_insert_with(Instant::now);
                    return Ok(false);
                };
                (tid, now + TURN)
            }
        };
        (self.turn, self.idle_since) = (Some((tid, until)), None);
        self.attend(tid, Stepper::send_on)?;
        while self.threads.get(&tid).is_some_and(Stepper::stops_soon) && self.hear(true)? {}
        Ok(true)
    }

    fn count_waiting(&mut self) {
        let waited = self.idle_since.map(|since| since.elapsed());
        if let Some(waited) = waited.filter(|waited| *waited >= LEAST_WAIT) {
            self.shared.tape.pass(waited.as_nanos() as u64 / TICK_NANOS);
            self.idle_since = Some(Instant::now());
        }
    }

    /// Answers a stop, if there is one.
    fn hear(&mut self, block: bool) -> Result<bool> {
        let (pid, stop) = match next_stop(block) {
            Ok(Some(stop)) => stop,
            Ok(None) => return Ok(false),
            // The exec of a thread that we do not follow takes the others away without a word.
            Err(Errno::CHILD) => {
                self.threads.clear();
                return Ok(false);
            }
            Err(errno) => return Err(errno).context("wait for the command"),
        };
        let tid = number(pid);
        if !self.threads.contains_key(&tid) && !matches!(stop, Stop::Exec) {
            self.early.insert(tid);
            self.adopt(pid);
        }
        self.queue.retain(|waiting| *waiting != tid);
        match stop {
            Stop::Syscall => self.attend(tid, Stepper::at_syscall),
            Stop::Signal(signal) => self.attend(tid, |it, shared| it.at_signal(signal, shared)),
            Stop::Notice { suspended } => {
                self.attend(tid, |it, shared| it.at_notice(suspended, shared))
            }
            Stop::Birth => self.at_birth(pid),
            Stop::Exec => self.at_exec(pid),
            Stop::Exiting => self.at_exit(pid),
            Stop::Ended(status) => {
                self.status = (tid == self.first).then_some(status).or(self.status);
                self.bury(tid, Some(status));
                Ok(())
            }
        }?;
        let has_turn = self.turn.is_some_and(|(own, _)| own == tid);
        if !has_turn && self.threads.get(&tid).is_some_and(Stepper::is_ready) {
            self.queue.push_back(tid);
        }
        Ok(true)
    }

    /// Has a thread's stepper do `work`. If that fails, the thread runs free. That is an error for
    /// the first process, and a gap for any other.
    fn attend(
        &mut self,
        tid: u32,
        work: impl FnOnce(&mut Stepper, &mut Shared) -> Answer,
    ) -> Result<()> {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return Ok(());
        };
        let (pid, answer) = (thread.task.0, work(thread, &mut self.shared));
        if let Err(Failure::Other(_)) = answer {
            self.shared.tether.release();
            let _ = thread.detach(0);
        }
        if thread.is_detached() {
            self.forget(tid);
        }
        match answer {
            Err(Failure::Other(error)) if pid == self.first => return Err(error),
            Err(Failure::Other(error)) => self.give_up(pid, &error),
            Ok(()) | Err(Failure::Killed) => {}
        }
        Ok(())
    }

    fn at_birth(&mut self, parent: Pid) -> Result<()> {
        let child = ptrace::event_message(parent).ok().and_then(Pid::from_raw);
        if let Some(child) = child.filter(|child| !self.early.remove(&number(*child))) {
            self.adopt(child);
        }
        self.attend(number(parent), |thread, shared| {
            thread.tracee.carry_on(false)?;
            shared.is_leaving.then(|| thread.interrupt());
            Ok(())
        })
    }

    /// Takes in a new thread or process, which the kernel has seized for us.
    fn adopt(&mut self, thread: Pid) {
        let Some((pid, parent)) = procfs::lineage(thread.as_raw_pid()) else {
            return;
        };
        let (pid, tid) = (pid.cast_unsigned(), number(thread));
        let creator = if pid == tid { parent as u32 } else { pid };
        let kin = self.threads.values().find(|kin| kin.task.0 == creator);
        let (sigtrap, process) = match kin {
            Some(kin) if pid != tid => (kin.sigtrap.shared(), kin.process.clone()),
            Some(kin) => (kin.sigtrap.copied(), None),
            None => Default::default(),
        };
        let mut stepper = Stepper::new(pid, Tracee::held(thread), sigtrap);
        (self.shared.tape).records(stepper.task, |records| {
            introduce(&stepper, creator, records)
        });
        stepper.process = process;
        // With no process it runs free until its next exec.
        if stepper.process.is_none()
            && let Err(Failure::Other(error)) = stepper.open_process(&mut self.shared)
        {
            self.give_up(pid, &error);
        }
        self.threads.insert(tid, stepper);
    }

    fn give_up(&mut self, pid: u32, why: &Error) {
        self.shared.tape.gap(GapKind::Detached, pid.into());
        self.given_up = Some(format!("process {pid} ran untraced: {why}"));
    }

    /// The thread has taken its process's id, and all the others have gone.
    fn at_exec(&mut self, pid: Pid) -> Result<()> {
        let gone = self.threads.values().filter(|it| it.task.0 == number(pid));
        for tid in Vec::from_iter(gone.map(|thread| thread.task.1)) {
            self.forget(tid);
        }
        let (tracee, pid) = (Tracee::held(pid), number(pid));
        let sigtrap = Sigtrap::inherited(tracee.ignores(libc::SIGTRAP));
        if self.traces_from_exec {
            self.set_tracing(true);
        }
        self.threads.insert(pid, Stepper::new(pid, tracee, sigtrap));
        self.attend(pid, Stepper::at_exec)
    }

    fn at_exit(&mut self, thread: Pid) -> Result<()> {
        let (tid, status) = (number(thread), ptrace::event_message(thread).ok());
        if let Some(stepper) = self.threads.get_mut(&tid) {
            stepper.note_name(&mut self.shared);
            // If this fails, SIGKILL has taken it on to its end, and we will hear of that.
            if stepper.settle_and_detach(&mut self.shared).is_ok() {
                self.bury(tid, status);
            }
        }
        Ok(())
    }

    fn bury(&mut self, tid: u32, status: Option<i32>) {
        let Some(Stepper { task, process, .. }) = self.threads.get(&tid) else {
            return;
        };
        let ((pid, tid), process) = (*task, process.clone());
        self.forget(tid);
        let Some(mut process) = process.as_ref().map(|process| process.borrow_mut()) else {
            return;
        };
        self.shared.tape.records((pid, tid), |records| {
            let task = Task {
                pid,
                ppid: pid,
                tid,
                ptid: pid,
                time: records.trailer.time,
            };
            records.record(kind::EXIT, 0, task.as_bytes(), &[]);
        });
        let signal = status.map_or(0, |status| libc::WTERMSIG(status));
        if signal != 0 && !std::mem::replace(&mut process.has_died, true) {
            let victim = process.last_signal.filter(|(last, _)| *last == signal);
            let mut death = Snapshot::now(Reason::Death);
            death.thread = Some((pid, victim.map_or(pid, |(_, tid)| tid)));
            (death.name, death.signal) =
                (String::from_utf8_lossy(&process.name).into(), Some(signal));
            self.shared.lookout.died(&death);
            if pid == self.first || death.is_crash() {
                self.death = Some(death);
            }
        }
    }

    fn forget(&mut self, tid: u32) {
        if let Some(Stepper { task, .. }) = self.threads.remove(&tid) {
            let now = self.shared.nanos();
            self.shared.lookout.thread_ended(task, now);
            if !self.holds(task.0) {
                self.shared.lookout.process_ended(task.0);
            }
        }
    }

    /// Records of all that a decoder must know to start here.
    pub fn describe(&mut self) -> Vec<u8> {
        let mut threads = Vec::from_iter(self.threads.values());
        threads.sort_by_key(|thread| (thread.task.0, thread.task.0 != thread.task.1));
        self.shared.tape.dated((0, 0), |records| {
            for family in threads.chunk_by(|one, other| one.task.0 == other.task.0) {
                let Some(process) = &family[0].process else {
                    continue;
                };
                for thread in family {
                    (records.trailer.pid, records.trailer.tid) = thread.task;
                    let (pid, tid) = thread.task;
                    introduce(thread, if pid == tid { 0 } else { pid }, records);
                }
                for mapping in process.borrow().code.mappings() {
                    records.user_mapping(&mapping.record, &mapping.path);
                }
            }
        })
    }

    /// Lets every thread run free. One that will not stop for that is killed, as it would be at our exit.
    pub fn release(&mut self) -> Result<()> {
        self.shared.tether.release();
        self.shared.is_leaving = true;
        let waiting = self.threads.values().filter(|thread| !thread.is_ready());
        waiting.for_each(Stepper::interrupt);
        let (began, mut outcome) = (Instant::now(), Ok(()));
        while !self.is_empty() && began.elapsed() < 2 * PATIENCE {
            match self.advance() {
                Ok(true) => continue,
                Ok(false) => std::thread::sleep(LEAST_WAIT / 4),
                Err(error) => outcome = Err(error),
            }
            for thread in (self.threads.values()).filter(|_| began.elapsed() > PATIENCE) {
                let _ = kill_process(thread.tracee.pid(), Signal::KILL);
                let pid = thread.task.0;
                self.given_up = Some(format!(
                    "process {pid} was killed, as it would not stop to be let go"
                ));
            }
        }
        self.threads.clear();
        self.shared.tape.pass(0);
        self.shared.tape.cut();
        outcome
    }
}

impl Drop for Processor {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

fn introduce(thread: &Stepper, creator: u32, records: &mut Sideband) {
    let (pid, tid) = thread.task;
    records.existing_task(Task {
        pid,
        ppid: creator,
        tid,
        ptid: creator,
        time: records.trailer.time,
    });
    records.comm(pid, tid, &thread.name, false);
}
