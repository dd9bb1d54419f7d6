//! Lends a scheduling group to a thread that must stay where it is, for its signals and its children.
#![allow(unsafe_code)]

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use crate::session::in_own_session;

/// A thread in a session of its own, which works while its owner waits.
pub struct Deputy {
    desk: Arc<Desk>,
    thread: Option<JoinHandle<()>>,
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
    pub fn start() -> io::Result<Self> {
        let desk = Arc::<Desk>::default();
        let (shared, builder) = (desk.clone(), Builder::new().name("aux-drain".into()));
        let thread = Some(builder.spawn(move || in_own_session(|| shared.serve()))?);
        Ok(Self { desk, thread })
    }

    /// Has it do `work`, which cannot wait for our children or read our signals.
    pub fn run<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        let (mut work, mut outcome) = (Some(work), None);
        self.lend(&mut || outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(work))));
        (outcome.expect("the deputy has done the work"))
            .unwrap_or_else(|panic| resume_unwind(panic))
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
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
