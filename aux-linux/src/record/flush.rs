//! When to empty an ETR or ETF, which circles in its own buffer and has no interrupt.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::pmu::Sysfs;

/// What a fast core makes, in bytes a second. The looks allow for it before any rate is seen.
const FAST_RATE: f64 = 1e9;
/// In seconds: the shortest wait between looks, without and with a rate that calls for less.
const IDLE_WAIT: f64 = 1e-3;
const BUSY_WAIT: f64 = 2e-4;
const LONGEST_WAIT: f64 = 0.1;

/// Bits and values of a sink's registers.
const CAPTURING: u64 = 1;
const CIRCULAR: u64 = 0;
const WRAPPED: u64 = 1;
const SCATTERED: u64 = 1 << 7;

fn read(register: &File) -> Option<u64> {
    let mut text = [0; 24];
    let len = register.read_at(&mut text, 0).ok()?;
    let digits = str::from_utf8(&text[..len])
        .ok()?
        .trim()
        .strip_prefix("0x")?;
    u64::from_str_radix(digits, 16).ok()
}

/// The registers of one sink, which sysfs shows to every user.
struct Gauge([File; 7]);

enum Level {
    Idle,
    /// So many bytes, in a buffer of this size.
    Holds(u64, u64),
    /// Its pointers are of scattered pages.
    Unknown,
}

impl Gauge {
    fn open(device: &Path) -> Option<Self> {
        let names = ["ctl", "mode", "sts", "rsz", "rrp", "rwp", "axictl"];
        let files = names.map(|name| File::open(device.join("mgmt").join(name)).ok());
        let files: Option<Vec<File>> = files.into_iter().collect();
        files?.try_into().ok().map(Self)
    }

    fn size(&self) -> Option<u64> {
        let [_, _, _, words, ..] = &self.0;
        read(words)?.checked_mul(4).filter(|&size| size > 0)
    }

    fn size_if_used(&self) -> Option<u64> {
        let [_, mode, _, _, _, newest, _] = &self.0;
        (read(mode)? == CIRCULAR && read(newest)? != 0).then_some(self.size()?)
    }

    fn level(&self) -> Option<Level> {
        let [control, mode, status, _, oldest, newest, bus] = &self.0;
        if read(control)? & CAPTURING == 0 || read(mode)? != CIRCULAR {
            return Some(Level::Idle);
        }
        let size = self.size()?;
        Some(if read(status)? & WRAPPED != 0 {
            Level::Holds(size, size)
        } else if read(bus)? & SCATTERED != 0 {
            Level::Unknown
        } else {
            // The sink may start afresh between the two reads.
            let held = read(newest)?.wrapping_sub(read(oldest)?);
            Level::Holds(if held > size { 0 } else { held }, size)
        })
    }
}

pub(super) struct Flusher {
    /// `--flush-interval`, which overrides the rest.
    interval: Option<Duration>,
    gauges: Vec<Gauge>,
    room: u64,
    /// The size of the smallest sink that has been seen in use.
    sink_bytes: Option<u64>,
    /// That of the smallest there is. On a single CPU, none is in use while we look.
    smallest: u64,
    /// The highest lately, in bytes a second.
    rate: f64,
    /// When we last looked, what had then been drained, and what the sink held.
    last: (Instant, u64, u64),
    /// When trace last left the sink.
    emptied: Instant,
    /// When to look next; `None` with an interval of 0.
    pub due: Option<Instant>,
}

impl Flusher {
    /// `room` is what the AUX ring has free when its reader is not woken.
    pub fn new(interval: Option<Duration>, room: u64) -> Self {
        let devices = fs::read_dir(Sysfs::root().path().join("bus/coresight/devices"));
        let devices = devices.into_iter().flatten().flatten();
        let now = Instant::now();
        let gauges = Vec::from_iter(devices.filter_map(|entry| Gauge::open(&entry.path())));
        Self {
            interval,
            smallest: gauges.iter().filter_map(Gauge::size).min().unwrap_or(room),
            gauges,
            room,
            sink_bytes: None,
            rate: 0.0,
            last: (now, 0, 0),
            emptied: now,
            due: (interval != Some(Duration::ZERO)).then(|| now + interval.unwrap_or_default()),
        }
    }

    /// Looks at the sinks, when `drained` bytes have left them in all. True if one is half full.
    pub fn is_needed(&mut self, drained: u64) -> bool {
        let now = Instant::now();
        let (mut held, mut unknown) = (0, self.gauges.is_empty());
        for gauge in &self.gauges {
            match gauge.level().unwrap_or(Level::Unknown) {
                Level::Idle => {}
                Level::Holds(bytes, size) => {
                    held = held.max(bytes);
                    self.sink_bytes = Some(self.sink_bytes.map_or(size, |least| least.min(size)));
                }
                Level::Unknown => unknown = true,
            }
        }
        let (then, drained_then, held_then) =
            std::mem::replace(&mut self.last, (now, drained, held));
        let arrived = drained != drained_then;
        if arrived || !unknown {
            let since = if unknown { self.emptied } else { then };
            let made = (drained + held).saturating_sub(drained_then + held_then);
            let seconds = (now - since).as_secs_f64().max(BUSY_WAIT);
            self.rate = (made as f64 / seconds).max(self.rate * 0.99);
            self.emptied = now;
        }
        if unknown {
            let rate = if drained == 0 { FAST_RATE } else { self.rate };
            held = held.max((rate * (now - self.emptied).as_secs_f64()) as u64);
        }
        self.interval.is_some() || held >= self.capacity() / 2
    }

    /// The size of the sink. An ETR's is the ring's or more; an ETF's is fixed, and if it was never
    /// seen in use, as on a single CPU, that of an ETF which was last set to circle will do.
    pub fn sink_bytes(&self) -> Option<u64> {
        self.sink_bytes
            .or_else(|| self.gauges.iter().filter_map(Gauge::size_if_used).min())
    }

    /// The most that can leave the sink whole.
    fn capacity(&self) -> u64 {
        self.sink_bytes
            .map_or(self.room, |size| size.min(self.room))
    }

    /// Sets the time of the next look.
    pub fn rest(&mut self) {
        let quarter = self.sink_bytes.unwrap_or(self.smallest).min(self.room) as f64 / 4.0;
        let cautious = (3.0 * quarter / FAST_RATE).clamp(IDLE_WAIT, LONGEST_WAIT);
        let wait = cautious.min((quarter / self.rate).max(BUSY_WAIT));
        self.due = Some(Instant::now() + self.interval.unwrap_or(Duration::from_secs_f64(wait)));
    }
}
