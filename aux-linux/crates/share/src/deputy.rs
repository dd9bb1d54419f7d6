//! Lends a scheduling group to a thread that must stay where it is, for its signals and its children.
#![allow(unsafe_code)]

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use crate::session::once;
use crate::{Helper, in_own_session};

/// A thread in a session of its own, which works while its owner waits. Until one is started, the
/// owner does the work.
#[derive(Default)]
pub struct Deputy(Option<(Arc<Desk>, Helper<()>)>);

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
    /// It inherits the calling thread's scheduling.
    pub fn start(name: &str) -> Self {
        let desk = Arc::<Desk>::default();
        let shared = desk.clone();
        let thread = Helper::spawn(name, move || in_own_session(|| shared.serve()));
        Self(thread.ok().map(|thread| (desk, thread)))
    }

    pub fn has_started(&self) -> bool {
        self.0.is_some()
    }

    /// Has it do `work`, which cannot wait for our children or read our signals.
    pub fn run<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        once(work, |work| self.lend(work))
    }

    fn lend(&mut self, work: &mut (dyn FnMut() + Send)) {
        let Some((desk, _)) = &self.0 else {
            return work();
        };
        type Work<'a> = &'a mut (dyn FnMut() + Send + 'a);
        // SAFETY: the deputy takes the order and is done with it under one hold of the lock, and we
        // neither return nor unwind until we have seen it gone.
        let work = unsafe { std::mem::transmute::<Work, Work<'static>>(work) };
        desk.post(Order::Do(work));
        drop(desk.wait_until(false));
    }
}

impl Drop for Deputy {
    fn drop(&mut self) {
        self.0.iter().for_each(|(desk, _)| desk.post(Order::Leave));
    }
}
