//! The atomic words that hold a head or a tail.

#[cfg(not(loom))]
use core::sync::atomic;
use core::sync::atomic::Ordering::{Acquire, Release};

#[cfg(loom)]
use loom::sync::atomic;

use crate::Width;

/// The widest counter that this target can access atomically.
#[cfg(target_has_atomic = "64")]
pub type NativeCounter = atomic::AtomicU64;
/// The widest counter that this target can access atomically.
#[cfg(not(target_has_atomic = "64"))]
pub type NativeCounter = atomic::AtomicU32;

/// A head or a tail: `AtomicU32`, or `AtomicU64` where the target has it. It is sealed.
pub trait Counter: Word {}

/// Users cannot implement it, because the ring's soundness rests on these orderings.
pub trait Word: Sync {
    const WIDTH: Width;
    fn holding(value: u64) -> Self;
    fn observe(&self) -> u64;
    fn publish(&self, value: u64);
}

macro_rules! counter {
    ($atomic:ty, $integer:ty, $width:expr) => {
        impl Counter for $atomic {}

        impl Word for $atomic {
            const WIDTH: Width = $width;

            fn holding(value: u64) -> Self {
                Self::new(value as $integer)
            }

            #[inline]
            fn observe(&self) -> u64 {
                // ORDERING: for a head, pairs with the smp_wmb in perf_output_put_handle,
                // or the AUX driver's barrier before perf_aux_output_end. For a tail,
                // stands for the control dependency in perf_aux_output_begin.
                self.load(Acquire).into()
            }

            #[inline]
            fn publish(&self, value: u64) {
                // ORDERING: for a tail, our reads finish before perf_aux_output_begin or
                // __perf_output_begin sees it and lets the space be reused. For a head,
                // stands for the write barrier before perf_aux_output_end.
                self.store(value as $integer, Release);
            }
        }
    };
}

counter!(atomic::AtomicU32, u32, Width::Bits32);
#[cfg(target_has_atomic = "64")]
counter!(atomic::AtomicU64, u64, Width::Bits64);
