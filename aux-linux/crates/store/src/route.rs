//! When [`Io::Auto`](crate::Io::Auto) goes through the page cache.
//!
//! The cache absorbs a burst that a slow disk cannot. But it costs a copy, so it is the slower way
//! when the disk is fast, or when a program's threads leave the writer little of a CPU.

use std::time::Duration;

const MIB: u64 = 1 << 20;
/// How much goes through the cache at the start, and after the cache was last needed.
const CACHED_RUN: u64 = 64 * MIB;
/// A way's pace is the average over about this much.
const MEMORY: u64 = 8 * MIB;
/// A way that is not taken seems twice as fast after about this much, so that it is tried again.
const DOUBT: u64 = 128 * MIB;

pub(super) struct Route {
    cached_until: u64,
    /// The recent seconds for each byte: through the cache, and directly.
    paces: [f32; 2],
}

impl Route {
    pub const START: Self = Self {
        cached_until: CACHED_RUN,
        paces: [0.0; 2],
    };

    pub fn is_direct(&mut self, offset: u64, is_behind: bool) -> bool {
        if is_behind && offset >= MEMORY {
            let [cached, direct] = self.paces;
            self.cached_until = offset + if cached < direct { CACHED_RUN } else { 0 };
        }
        offset >= self.cached_until
    }

    pub fn wrote(&mut self, direct: bool, bytes: u64, took: Duration) {
        let window = bytes.max(MEMORY) as f32;
        let taken = &mut self.paces[usize::from(direct)];
        *taken += (took.as_secs_f32() - *taken * bytes as f32) / window;
        self.paces[usize::from(!direct)] /= 1.0 + bytes as f32 * 0.7 / DOUBT as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A writer whose batches are one MiB.
    struct Run(Route, u64);

    impl Run {
        fn past_its_start() -> Self {
            let mut run = Self(Route::START, 0);
            assert_eq!(run.direct_share(64, false, [1, 1]), 0);
            run
        }

        /// In percent, when a batch takes so many milliseconds by each way.
        fn direct_share(&mut self, batches: u64, is_behind: bool, millis: [u64; 2]) -> u64 {
            let mut count = 0;
            for _ in 0..batches {
                let direct = self.0.is_direct(self.1, is_behind);
                let took = Duration::from_millis(millis[usize::from(direct)]);
                self.0.wrote(direct, MIB, took);
                self.1 += MIB;
                count += u64::from(direct);
            }
            100 * count / batches
        }
    }

    #[test]
    fn a_writer_that_keeps_up_goes_direct_even_if_that_is_slower() {
        assert_eq!(Run::past_its_start().direct_share(999, false, [1, 50]), 100);
    }

    #[test]
    fn a_writer_that_is_behind_takes_the_faster_way_as_that_changes() {
        let mut run = Run::past_its_start();
        for _ in 0..2 {
            assert!(run.direct_share(4096, true, [1, 50]) < 1);
            assert!(run.direct_share(4096, true, [9, 1]) > 90);
        }
    }

    #[test]
    fn one_stall_of_the_disk_is_absorbed_and_then_forgotten() {
        let mut run = Run::past_its_start();
        assert_eq!(run.direct_share(1, false, [3, 200]), 100);
        assert_eq!(run.direct_share(64, true, [3, 1]), 0);
        assert!(run.direct_share(4096, true, [3, 1]) > 80);
    }
}
