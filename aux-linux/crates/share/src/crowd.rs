//! Whether threads queue for the CPUs that we may use.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::thread::sched_getaffinity;

/// The kernel visits every CPU for the count.
const RECOUNT: Duration = Duration::from_millis(4);
/// The drain, its deputy and the writer.
const OUR_THREADS: u32 = 3;

pub(crate) struct Crowd {
    loadavg: Option<File>,
    room: u32,
    recount_at: Instant,
    is_there: bool,
}

impl Crowd {
    pub fn watch() -> Self {
        Self {
            loadavg: File::open("/proc/loadavg").ok(),
            room: sched_getaffinity(None).map_or(1, |cpus| cpus.count()) + OUR_THREADS,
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

    fn runnable(&self) -> Option<u32> {
        let mut line = [0; 96];
        let len = self.loadavg.as_ref()?.read_at(&mut line, 0).ok()?;
        let (averages_and_count, _) = str::from_utf8(&line[..len]).ok()?.split_once('/')?;
        averages_and_count.rsplit_once(' ')?.1.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_crowd_is_more_runnable_threads_than_there_is_room_for() {
        assert!(Crowd::watch().runnable() >= Some(1));
        for (line, is_there) in [
            ("31.00 9.52 0.10 5/912 4711\n", false),
            ("0.00 0.00 0.00 6/9 4711\n", true),
            ("", true),
        ] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(line.as_bytes()).unwrap();
            let mut crowd = Crowd {
                loadavg: Some(file),
                room: 5,
                ..Crowd::watch()
            };
            assert_eq!(crowd.is_there(), is_there, "{line}");
        }
    }
}
