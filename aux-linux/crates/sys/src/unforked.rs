//! Values that a forked child must leave alone.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use aux_base::lazy_memory;
use memmap2::MmapMut;
use rustix::mm::{Advice, madvise};

/// The kernel gives a child none of perf's mappings, and the child may have its own memory at
/// their addresses. There this lends nothing, and drops nothing.
pub struct Unforked<T> {
    value: ManuallyDrop<T>,
    /// Its first byte is 1, and the kernel zeroes a child's copy.
    page: MmapMut,
}

/// Tells whether we are still in the process that borrowed from an [`Unforked`].
#[derive(Clone, Copy)]
pub struct Witness<'a>(&'a AtomicU8);

impl Witness<'_> {
    #[inline]
    pub fn has_forked(self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> std::io::Result<Self> {
        let mut page = lazy_memory(rustix::param::page_size())?;
        let bytes = &mut page[..];
        bytes[0] = 1;
        // SAFETY: the page is ours, and is only read from here on.
        unsafe {
            madvise(
                bytes.as_mut_ptr().cast(),
                bytes.len(),
                Advice::LinuxWipeOnFork,
            )
        }?;
        Ok(Self {
            value: ManuallyDrop::new(value),
            page,
        })
    }

    pub fn peek(&self) -> Option<&T> {
        (self.page[0] != 0).then_some(&self.value)
    }

    pub fn get(&mut self) -> Option<(&mut T, Witness<'_>)> {
        // SAFETY: the byte is live for as long as `self` is borrowed, and nothing else refers to it.
        let witness = Witness(unsafe { AtomicU8::from_ptr(self.page.as_mut_ptr()) });
        (!witness.has_forked()).then_some((&mut self.value, witness))
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: it is never used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
