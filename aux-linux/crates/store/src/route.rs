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
    /// The part of the direct pace that was spent waiting for a CPU.
    queueing: f32,
}

impl Route {
    pub const START: Self = Self {
        cached_until: CACHED_RUN,
        paces: [0.0; 2],
        queueing: 0.0,
    };

    pub fn is_direct(&mut self, offset: u64, is_behind: bool) -> bool {
        if is_behind && offset >= MEMORY {
            let [cached, direct] = self.paces;
            // If it is a CPU that we lack, even to try the cache could cost more than staging lasts.
            let would_help = cached < direct && self.queueing < direct / 2.0;
            self.cached_until = offset + if would_help { CACHED_RUN } else { 0 };
        }
        offset >= self.cached_until
    }

    /// Of the time that a direct write `took`, `queued` went on waiting for a CPU.
    pub fn wrote(&mut self, direct: bool, bytes: u64, took: Duration, queued: Duration) {
        let average = |pace: &mut f32, time: Duration| {
            *pace += (time.as_secs_f32() - *pace * bytes as f32) / bytes.max(MEMORY) as f32;
        };
        let doubt = 1.0 + bytes as f32 * 0.7 / DOUBT as f32;
        average(&mut self.paces[usize::from(direct)], took);
        self.paces[usize::from(!direct)] /= doubt;
        match direct {
            true => average(&mut self.queueing, queued),
            false => self.queueing /= doubt,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A writer whose batches are one MiB.
    struct Run {
        route: Route,
        offset: u64,
        /// How long each batch waits for a CPU, beside the time that it takes.
        queued: Duration,
    }

    impl Run {
        fn past_its_start() -> Self {
            let mut run = Self {
                route: Route::START,
                offset: 0,
                queued: Duration::ZERO,
            };
            assert_eq!(run.direct_share(64, false, [1, 1]), 0);
            run
        }

        /// In percent, when a batch takes so many milliseconds by each way.
        fn direct_share(&mut self, batches: u64, is_behind: bool, millis: [u64; 2]) -> u64 {
            let mut count = 0;
            for _ in 0..batches {
                let direct = self.route.is_direct(self.offset, is_behind);
                let took = Duration::from_millis(millis[usize::from(direct)]);
                (self.route).wrote(direct, MIB, took + self.queued, self.queued);
                self.offset += MIB;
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
    fn a_writer_that_lacks_a_cpu_tries_the_cache_only_if_the_disk_is_slower_still() {
        let mut run = Run::past_its_start();
        run.queued = Duration::from_millis(4);
        assert_eq!(run.direct_share(4096, true, [30, 1]), 100);
        assert!(run.direct_share(4096, true, [1, 200]) < 1);
    }

    #[test]
    fn one_stall_of_the_disk_is_absorbed_and_then_forgotten() {
        let mut run = Run::past_its_start();
        assert_eq!(run.direct_share(1, false, [3, 200]), 100);
        assert_eq!(run.direct_share(64, true, [3, 1]), 0);
        assert!(run.direct_share(4096, true, [3, 1]) > 80);
    }
}
