//! Whether threads queue for the CPUs that we may use, and for how long one has.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::thread::sched_getaffinity;

/// The kernel visits every CPU for the count.
const RECOUNT: Duration = Duration::from_millis(4);
/// The drain, its deputy and the writer.
const OUR_THREADS: u32 = 3;

pub(crate) struct Crowd {
    loadavg: Figures,
    room: u64,
    recount_at: Instant,
    is_there: bool,
}

impl Crowd {
    pub fn watch() -> Self {
        Self {
            loadavg: Figures::open("/proc/loadavg"),
            room: (sched_getaffinity(None).map_or(1, |cpus| cpus.count()) + OUR_THREADS).into(),
            recount_at: Instant::now(),
            is_there: true,
        }
    }

    /// True if in doubt.
    pub fn is_there(&mut self) -> bool {
        let now = Instant::now();
        if now >= self.recount_at {
            self.recount_at = now + RECOUNT;
            self.is_there = self.runnable().is_none_or(|threads| threads > self.room);
        }
        self.is_there
    }

    fn runnable(&self) -> Option<u64> {
        self.loadavg.read(3)
    }
}

/// The time that one thread has spent waiting for a CPU.
pub struct Queueing(Figures);

impl Queueing {
    pub fn of_this_thread() -> Self {
        Self(Figures::open("/proc/thread-self/schedstat"))
    }

    /// Zero if the kernel does not count it.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.0.read(1).unwrap_or(0))
    }
}

/// A line of numbers that the kernel keeps up to date.
struct Figures(Option<File>);

impl Figures {
    fn open(path: &str) -> Self {
        Self(File::open(path).ok())
    }

    fn read(&self, place: usize) -> Option<u64> {
        let mut line = [0; 96];
        let len = self.0.as_ref()?.read_at(&mut line, 0).ok()?;
        let figure = line[..len].split(|byte| b" /".contains(byte)).nth(place)?;
        str::from_utf8(figure).ok()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn figures(line: &str) -> Figures {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(line.as_bytes()).unwrap();
        Figures(Some(file))
    }

    #[test]
    fn the_wait_for_a_cpu_is_the_second_figure() {
        let waited = Queueing(figures("130492043 1125316930 851\n")).total();
        assert_eq!(waited, Duration::from_nanos(1_125_316_930));
        assert_eq!(Queueing(Figures(None)).total(), Duration::ZERO);
    }

    #[test]
    fn a_crowd_is_more_runnable_threads_than_there_is_room_for() {
        assert!(Crowd::watch().runnable() >= Some(1));
        for (line, is_there) in [
            ("31.00 9.52 0.10 5/912 4711\n", false),
            ("0.00 0.00 0.00 6/9 4711\n", true),
            ("", true),
        ] {
            let mut crowd = Crowd {
                loadavg: figures(line),
                room: 5,
                ..Crowd::watch()
            };
            assert_eq!(crowd.is_there(), is_there, "{line}");
        }
    }
}
