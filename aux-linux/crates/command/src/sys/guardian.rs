//! The processes that keep a held command from harm. All of them make only system calls.
//!
//! | Process | Its group | Job |
//! |---|---|---|
//! | Guardian | Its own | Continues whoever leaves the command's group, and the group if we die |
//! | Anchor | The command's | Keeps it from being orphaned, which would bring SIGHUP. Passes on the terminal's Ctrl-C. |
//! | Sentinel | Ours | Dies only if our whole group is killed, and then so is the command's |

use std::mem::{MaybeUninit, zeroed};
use std::os::fd::OwnedFd;
use std::ptr;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::io::{Errno, Result, read, retry_on_intr, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, kill_process_group, set_parent_process_death_signal,
    setpgid, waitpid,
};

use super::checked;
use super::process::{Gate, close_copy, fork, group_of, withdraw};

/// The least time between two searches of the machine's processes, and the most of a CPU that they take.
const SEARCH_INTERVAL: Duration = Duration::from_millis(50);
const SEARCH_SHARE: u32 = 50;

pub struct Guardian {
    pid: Pid,
    /// The sender of the signals that it passes on.
    pub anchor: i32,
    alive: OwnedFd,
}

impl Guardian {
    /// Must come before any event is opened, or the guardian would keep the events alive.
    pub fn start(group: Pid, gate: &Gate) -> Result<Self> {
        let (watch, alive) = pipe_with(PipeFlags::CLOEXEC)?;
        let (wait_until_ready, ready) = pipe_with(PipeFlags::CLOEXEC)?;
        let (family, ours) = (Family::mark(group)?, group_of(None).unwrap_or(0));
        let companion = |relays_to: i32| {
            close_copy(&ready);
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            relay_interrupts(relays_to);
        };
        let guardian = || {
            close_copy(&alive);
            close_copy(&gate.go);
            withdraw();
            // SAFETY: both only make system calls.
            let (Ok(sentinel), Ok(anchor)) =
                (unsafe { (fork(|| companion(0)), fork(|| companion(ours))) })
            else {
                return;
            };
            if setpgid(None, None)
                .and(setpgid(Some(anchor), Some(group)))
                .is_ok()
            {
                let _ = write(&ready, &anchor.as_raw_pid().to_ne_bytes());
            }
            close_copy(&ready);
            guard(&family, &watch, sentinel);
            for companion in [sentinel, anchor] {
                if matches!(waitpid(Some(companion), WaitOptions::NOHANG), Ok(None)) {
                    let _ = kill_process(companion, Signal::KILL);
                    let _ = waitpid(Some(companion), WaitOptions::empty());
                }
            }
        };
        // SAFETY: the guardian only makes system calls.
        let pid = unsafe { fork(guardian) }?;
        drop(ready);
        let (mut guardian, mut anchor) = (
            Self {
                pid,
                anchor: 0,
                alive,
            },
            [0; 4],
        );
        if retry_on_intr(|| read(&wait_until_ready, &mut anchor))? == 0 {
            return Err(Errno::AGAIN);
        }
        guardian.anchor = i32::from_ne_bytes(anchor);
        Ok(guardian)
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = write(&self.alive, &[0]);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// Returns once the recorder has dismissed us, or has died and can stop nobody any more.
fn guard(family: &Family, watch: &OwnedFd, sentinel: Pid) {
    let mut interval = SEARCH_INTERVAL;
    while poll(
        &mut [PollFd::new(watch, PollFlags::IN)],
        interval.try_into().ok().as_ref(),
    ) != Ok(1)
    {
        let started = Instant::now();
        family.continue_leavers();
        interval = SEARCH_INTERVAL.max(started.elapsed() * SEARCH_SHARE);
    }
    if read(watch, &mut [0]) != Ok(1) {
        // Its events may send more stops before the kernel has closed them all.
        for _ in 0..100 {
            let signal = match waitpid(Some(sentinel), WaitOptions::NOHANG) {
                Ok(Some(_)) => Signal::KILL,
                _ => Signal::CONT,
            };
            let _ = kill_process_group(family.group, signal);
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    family.continue_leavers();
}

/// Never returns. Sends the terminal's SIGINT and SIGQUIT on to `group`, unless that is 0.
fn relay_interrupts(group: i32) {
    // SAFETY: all zeros is valid for both, and the calls get pointers to live values.
    unsafe {
        let (mut set, mut info) = (zeroed(), zeroed::<libc::siginfo_t>());
        libc::sigaddset(&raw mut set, libc::SIGINT);
        libc::sigaddset(&raw mut set, libc::SIGQUIT);
        loop {
            let signal = libc::sigwaitinfo(&raw const set, &raw mut info);
            // Group 1 cannot be named: -1 means every process.
            if signal > 0 && info.si_code == libc::SI_KERNEL && group > 1 {
                libc::kill(-group, signal);
            }
        }
    }
}

/// The command and all that descends from it. A process that leaves the group may take a stop with
/// it, which our continuing the group would never undo.
///
/// They are known by their soft `RLIMIT_LOCKS`, which Linux stores and never uses. Unlike a parent,
/// a session or a record of a fork, it cannot be outlived, left or lost.
struct Family {
    group: Pid,
    marked: libc::rlimit64,
    unmarked: libc::rlimit64,
}

fn locks_limit(pid: Pid, new: Option<&libc::rlimit64>) -> Result<libc::rlimit64> {
    let (new, mut old) = (
        new.map_or(ptr::null(), ptr::from_ref),
        MaybeUninit::uninit(),
    );
    // SAFETY: the kernel reads `new` unless it is null, and on success has filled `old`.
    unsafe {
        checked(libc::syscall(
            libc::SYS_prlimit64,
            pid.as_raw_pid(),
            libc::RLIMIT_LOCKS,
            new,
            old.as_mut_ptr(),
        ))?;
        Ok(old.assume_init())
    }
}

impl Family {
    fn mark(group: Pid) -> Result<Self> {
        let unmarked = locks_limit(group, None)?;
        let near = unmarked.rlim_cur.min(i32::MAX as u64);
        let marked = libc::rlimit64 {
            rlim_cur: near.saturating_sub(group.as_raw_pid() as u64),
            ..unmarked
        };
        locks_limit(group, Some(&marked))?;
        Ok(Self {
            group,
            marked,
            unmarked,
        })
    }

    /// Each is continued once, and then is family no more.
    fn continue_leavers(&self) {
        let Ok(folder) = rustix::fs::open(c"/proc", OFlags::DIRECTORY, Mode::empty()) else {
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
            let number = entry
                .file_name()
                .to_str()
                .ok()
                .and_then(|name| name.parse().ok());
            if let Some(pid) = number.and_then(Pid::from_raw)
                && locks_limit(pid, None).is_ok_and(|limit| limit.rlim_cur == self.marked.rlim_cur)
                && group_of(Some(pid)) != Some(self.group.as_raw_pid())
            {
                let _ = locks_limit(pid, Some(&self.unmarked));
                let _ = kill_process(pid, Signal::CONT);
            }
        }
    }
}
