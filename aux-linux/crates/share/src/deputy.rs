//! Lends a scheduling group to a thread that must stay where it is, for its signals and its children.
#![allow(unsafe_code)]

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::getpid;

use crate::{Helper, in_own_session};

/// How often a deputy that is alert does its job unasked.
const ROUND: Duration = Duration::from_millis(3);
/// How many of those may find nothing to do before it rests.
const ALERT_ROUNDS: u32 = 64;

/// Says whether it found something to do.
pub(crate) type Job<'a> = &'a mut (dyn FnMut() -> bool + Send + 'a);

/// A thread in a session of its own, which works while its owner waits.
pub struct Deputy {
    desk: Arc<Desk>,
    _thread: Helper<()>,
}

#[derive(Default)]
struct Desk {
    orders: Mutex<Orders>,
    changed: Condvar,
}

#[derive(Default)]
struct Orders {
    job: Option<Job<'static>>,
    /// The owner waits for the job to be done once.
    is_awaited: bool,
    rounds_left: u32,
    is_dismissed: bool,
}

impl Desk {
    fn orders(&self) -> MutexGuard<'_, Orders> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, orders: MutexGuard<'a, Orders>, most: Duration) -> MutexGuard<'a, Orders> {
        let woken = self.changed.wait_timeout(orders, most);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    fn serve(&self) {
        loop {
            let mut orders = self.orders();
            if !orders.is_awaited && !orders.is_dismissed {
                let most = if orders.rounds_left > 0 {
                    ROUND
                } else {
                    Duration::MAX
                };
                orders = self.wait(orders, most);
            }
            if orders.is_dismissed {
                return;
            }
            let is_due = orders.is_awaited || orders.rounds_left > 0;
            orders.rounds_left = match is_due && orders.job.as_mut().is_some_and(|job| job()) {
                true => ALERT_ROUNDS,
                false => orders.rounds_left.saturating_sub(1),
            };
            if std::mem::take(&mut orders.is_awaited) {
                drop(orders);
                self.changed.notify_one();
            }
        }
    }
}

/// Takes the job back when it is dropped.
struct Loan<'a>(&'a Desk);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut orders = self.0.orders();
        while orders.is_awaited {
            orders = self.0.wait(orders, Duration::MAX);
        }
        orders.job = None;
    }
}

impl Deputy {
    /// It inherits the calling thread's scheduling. `None` if the kernel refuses it a thread or a process.
    pub fn start(name: &str) -> Option<Self> {
        let desk = Arc::<Desk>::default();
        let shared = desk.clone();
        let _thread = Helper::spawn(name, move || in_own_session(|| shared.serve())).ok()?;
        let mut deputy = Self { desk, _thread };
        (Self::run(Some(&mut deputy), getpid) != getpid()).then_some(deputy)
    }

    /// Has `deputy`, or failing that this thread, do `work`, which must neither wait for our
    /// children nor read our signals.
    pub fn run<T: Send>(deputy: Option<&mut Self>, work: impl FnOnce() -> T + Send) -> T {
        Self::run_then(deputy, &mut (), |()| work(), |()| false)
    }

    /// The same, with `relieve` as its job from then until this thread has a CPU again.
    pub(crate) fn run_then<S: Send, T: Send>(
        deputy: Option<&mut Self>,
        state: &mut S,
        work: impl FnOnce(&mut S) -> T + Send,
        relieve: fn(&mut S) -> bool,
    ) -> T {
        let (mut work, mut outcome) = (Some(work), None);
        let job: Job = &mut || match work.take() {
            Some(work) => {
                outcome = Some(work(state));
                // Work that was asked for does not make it alert.
                false
            }
            None => relieve(state),
        };
        match deputy {
            Some(deputy) => drop(deputy.lend(job, true)),
            None => drop(job()),
        }
        outcome.expect("the job was done once")
    }

    /// Calls `sleep`. Meanwhile it does `job` at each round, if it is alert.
    pub(crate) fn stand_in<T>(&mut self, job: Job, sleep: impl FnOnce() -> T) -> T {
        let _loan = self.lend(job, false);
        sleep()
    }

    /// Makes it alert, until its jobs have found nothing to do for a while.
    pub(crate) fn alert(&self) {
        if std::mem::replace(&mut self.desk.orders().rounds_left, ALERT_ROUNDS) == 0 {
            self.desk.changed.notify_one();
        }
    }

    /// The result must not be leaked.
    fn lend<'a>(&'a mut self, job: Job<'a>, is_awaited: bool) -> Loan<'a> {
        // SAFETY: the deputy uses the job only under the lock, and the loan takes it back under
        // that lock before the borrow ends.
        let job = unsafe { std::mem::transmute::<Job<'a>, Job<'static>>(job) };
        let mut orders = self.desk.orders();
        (orders.job, orders.is_awaited) = (Some(job), is_awaited);
        drop(orders);
        if is_awaited {
            self.desk.changed.notify_one();
        }
        Loan(&self.desk)
    }
}

impl Drop for Deputy {
    fn drop(&mut self) {
        self.desk.orders().is_dismissed = true;
        self.desk.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;
    use crate::session::tests::session;

    #[test]
    fn each_piece_of_work_is_done_once_elsewhere_before_the_next() {
        let (mut deputy, mut done) = (Deputy::start("deputy"), Vec::new());
        for turn in 0..1000 {
            deputy.iter().filter(|_| turn > 500).for_each(Deputy::alert);
            let theirs = Deputy::run(deputy.as_mut(), || {
                done.push(turn);
                session()
            });
            assert_ne!(theirs, session());
        }
        assert!(done.into_iter().eq(0..1000));
    }

    #[test]
    fn it_stands_in_for_as_long_as_it_finds_work_and_then_rests() {
        let (mut deputy, (rounds, heard)) = (Deputy::start("deputy").unwrap(), channel());
        let (desk, busy_rounds) = (deputy.desk.clone(), 2 * ALERT_ROUNDS);
        let mut round = 0;
        let mut job = || {
            round += 1;
            rounds.send(()).is_ok() && round <= busy_rounds
        };
        deputy.stand_in(&mut job, || {
            desk.orders().rounds_left = 1;
            desk.changed.notify_one();
            (0..busy_rounds + ALERT_ROUNDS).for_each(|_| heard.recv().unwrap());
        });
        assert_eq!(
            (round, desk.orders().rounds_left),
            (busy_rounds + ALERT_ROUNDS, 0)
        );
    }
}
