//! Lossless mode: tells the hold what happens, and carries out its orders.

use std::time::{Duration, Instant};

use aux_base::mention::LOSSLESS;
use aux_command::Group;
use aux_drain::{Order, WATCHDOG};
use aux_perfdata::sink::Sink;

use super::HardwareSession;
use crate::Result;

pub(in crate::record) const THREADS_CAN_LOSE: &str =
    "each process is held through its first thread, and its other threads can lose trace";

fn carry_out(order: Option<Order>, group: &mut Group) {
    match order {
        Some(Order::Stop) => group.stop(),
        Some(Order::Continue) => group.resume(),
        None => {}
    }
}

impl HardwareSession {
    pub(super) fn kernel_holds_all(&self) -> bool {
        (self.holding.as_ref())
            .is_some_and(|(hold, group)| hold.by_kernel && group.escaped.is_none())
    }

    pub(super) fn hold_woken(&mut self, pair: usize, now: Instant) {
        let Some((hold, group)) = &mut self.holding else {
            return;
        };
        let ((pid, tid), copier) = (self.drain.latest_task(pair), &self.drain.copier);
        match hold.woken(now) {
            true => group.stop_thread(pid, tid),
            false => drop(group.check_member(pid)),
        }
        if hold.gives_up(copier.announced_bytes(), copier.sink.trace_bytes()) {
            self.release_hold();
            self.notices.tell(format!(
                "the driver's padding alone fills this ring, so holding the command at each \
                 wakeup gets nowhere; from here {LOSSLESS} covers only slow storage. Use a larger ring"
            ));
        }
    }

    /// Has the kernel stop the command at each wakeup, if it is to.
    pub(super) fn arm_hold(&self) -> Result<()> {
        match self.holding.as_ref().filter(|(hold, _)| hold.by_kernel) {
            Some((_, group)) => (self.drain.source)
                .signal_at_wakeups(group.id.as_raw_pid(), group.stopping_signal().as_raw()),
            None => Ok(()),
        }
    }

    pub(super) fn hear_warden(&mut self, now: Instant) -> Result<()> {
        let Some((hold, group)) = &mut self.holding else {
            return Ok(());
        };
        match group.hear_warden() {
            Some(false) => Ok(()),
            Some(true) => {
                hold.stopped(now);
                // Every wakeup that stopped them came before this.
                self.drain.sweep()
            }
            None => {
                (self.notices).tell(format!(
                    "the process that held the command's threads was killed, so {THREADS_CAN_LOSE}"
                ));
                self.arm_hold()
            }
        }
    }

    pub(super) fn hold_saw_stop(&mut self, signal: i32, now: Instant) {
        match &mut self.holding {
            Some((hold, _)) if signal == libc::SIGSTOP => hold.stopped(now),
            Some((hold, group)) => {
                group.follow_job_control(signal);
                hold.job_continued(Instant::now());
            }
            None => {}
        }
    }

    /// The command was held while we serviced the rings too, so this reads the clock.
    pub(super) fn steer_hold(&mut self) {
        if let Some((hold, group)) = &mut self.holding {
            carry_out(hold.poll(Instant::now(), self.drain.is_pressed()), group);
        }
    }

    pub(super) fn hold_tick(&mut self) {
        if let Some((hold, group)) = &mut self.holding {
            for pair in 0..self.drain.source.pair_count() {
                group.check_member(self.drain.latest_task(pair).0);
            }
            carry_out(hold.tick(Instant::now(), self.drain.is_pressed()), group);
        }
    }

    /// Lets the command go on, and has the kernel stop it no more.
    pub(super) fn release_hold(&mut self) {
        if let Some((hold, group)) = &mut self.holding {
            self.drain.source.signal_no_more();
            group.dismiss_warden();
            carry_out(Some(hold.resume(Instant::now())), group);
        }
    }

    /// A sink also gives up its trace when the last task leaves its CPU. Tracing then stays on,
    /// so a task that is slow to stop leaves no gap. False if that did not come about.
    pub(super) fn flush_by_holding(&mut self) -> Result<bool> {
        let Some((hold, group)) =
            (self.holding.as_mut()).filter(|(_, group)| group.escaped.is_none())
        else {
            return Ok(false);
        };
        let (before, started) = (self.drain.copier.sink.trace_bytes(), Instant::now());
        // Under ptrace no thread runs on meanwhile, so to wait for a late warden loses nothing.
        let patience = WATCHDOG * if group.warden().is_some() { 200 } else { 10 };
        carry_out(hold.stop(started), group);
        loop {
            std::thread::sleep(Duration::from_micros(100));
            self.check_child(started);
            self.hear_warden(started)?;
            self.drain.sweep()?;
            let (flushed, waited) = (
                self.drain.copier.sink.trace_bytes() != before,
                started.elapsed(),
            );
            let held = (self.holding.as_ref()).is_some_and(|(hold, _)| hold.has_stopped());
            // Tasks that were asleep have nothing to flush.
            if self.ending.is_some() || held && (flushed || waited > WATCHDOG) {
                return Ok(true);
            }
            if waited > patience {
                return Ok(flushed);
            }
        }
    }
}
