//! Threads that do not outlive their owner.

use std::io;
use std::thread::{Builder, JoinHandle, Thread};

/// Dropping it waits for the thread.
pub struct Helper<T>(Option<JoinHandle<T>>);

impl<T: Send + 'static> Helper<T> {
    pub fn spawn(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let builder = Builder::new().name(name.into()).stack_size(256 << 10);
        builder.spawn(work).map(|handle| Self(Some(handle)))
    }

    pub fn thread(&self) -> Option<Thread> {
        self.0.as_ref().map(|handle| handle.thread().clone())
    }

    pub fn join(mut self) -> T {
        let handle = self.0.take().expect("only this and drop take the handle");
        handle
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<T> Drop for Helper<T> {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}
