//! Lends a scheduling group to a thread that must stay where it is, for its signals and its children.
#![allow(unsafe_code)]

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rustix::process::getpid;

use crate::session::once;
use crate::{Helper, in_own_session};

/// A thread in a session of its own, which works while its owner waits.
pub struct Deputy {
    desk: Arc<Desk>,
    _thread: Helper<()>,
}

#[derive(Default)]
struct Desk {
    order: Mutex<Option<Order>>,
    changed: Condvar,
}

enum Order {
    Do(&'static mut (dyn FnMut() + Send)),
    Leave,
}

impl Desk {
    fn post(&self, order: Order) {
        *self.order.lock().unwrap_or_else(PoisonError::into_inner) = Some(order);
        self.changed.notify_one();
    }

    fn wait_until(&self, has_order: bool) -> MutexGuard<'_, Option<Order>> {
        let order = self.order.lock().unwrap_or_else(PoisonError::into_inner);
        (self
            .changed
            .wait_while(order, |order| order.is_some() != has_order))
        .unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        loop {
            let mut order = self.wait_until(true);
            match order.take() {
                Some(Order::Do(work)) => work(),
                _ => return,
            }
            drop(order);
            self.changed.notify_one();
        }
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
        once(work, |work| match deputy {
            Some(deputy) => deputy.lend(work),
            None => work(),
        })
    }

    fn lend(&mut self, work: &mut (dyn FnMut() + Send)) {
        type Work<'a> = &'a mut (dyn FnMut() + Send + 'a);
        // SAFETY: the deputy takes the order and is done with it under one hold of the lock, and we
        // neither return nor unwind until we have seen it gone.
        let work = unsafe { std::mem::transmute::<Work, Work<'static>>(work) };
        self.desk.post(Order::Do(work));
        drop(self.desk.wait_until(false));
    }
}

impl Drop for Deputy {
    fn drop(&mut self) {
        self.desk.post(Order::Leave);
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use rustix::process::getsid;

    use super::*;

    #[test]
    fn each_piece_of_work_is_done_once_elsewhere_before_the_next() {
        let (mut deputy, mut done) = (Deputy::start("deputy"), Vec::new());
        for turn in 0..1000 {
            let session = Deputy::run(deputy.as_mut(), || {
                done.push(turn);
                getsid(None)
            });
            assert_ne!(session, getsid(None));
        }
        assert!(done.into_iter().eq(0..1000));
    }

    #[test]
    fn it_outlasts_a_panic_which_goes_to_its_owner() {
        let mut deputy = Deputy::start("deputy");
        let fail = || Deputy::run(deputy.as_mut(), || panic!("in the deputy"));
        assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
        assert_ne!(Deputy::run(deputy.as_mut(), || getsid(None)), getsid(None));
    }
}
