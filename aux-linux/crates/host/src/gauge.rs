//! How full each ETR and ETF is.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use aux_drain::SinkLevel;

use super::Sysfs;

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
pub struct Gauge([File; 7]);

impl Gauge {
    pub fn all() -> Vec<Self> {
        let devices = fs::read_dir(Sysfs::root().path().join("bus/coresight/devices"));
        let devices = devices.into_iter().flatten().flatten();
        devices
            .filter_map(|entry| Self::open(&entry.path()))
            .collect()
    }

    fn open(device: &Path) -> Option<Self> {
        let names = ["ctl", "mode", "sts", "rsz", "rrp", "rwp", "axictl"];
        let files = names.map(|name| File::open(device.join("mgmt").join(name)).ok());
        let files: Option<Vec<File>> = files.into_iter().collect();
        files?.try_into().ok().map(Self)
    }

    pub fn size(&self) -> Option<u64> {
        let [_, _, _, words, ..] = &self.0;
        read(words)?.checked_mul(4).filter(|&size| size > 0)
    }

    /// Its size, if it was last set to circle and has held trace.
    pub fn size_if_used(&self) -> Option<u64> {
        let [_, mode, _, _, _, newest, _] = &self.0;
        (read(mode)? == CIRCULAR && read(newest)? != 0).then_some(self.size()?)
    }

    pub fn level(&self) -> SinkLevel {
        self.read_level().unwrap_or(SinkLevel::Unknown)
    }

    fn read_level(&self) -> Option<SinkLevel> {
        let [control, mode, status, _, oldest, newest, bus] = &self.0;
        if read(control)? & CAPTURING == 0 || read(mode)? != CIRCULAR {
            return Some(SinkLevel::Idle);
        }
        let size = self.size()?;
        Some(if read(status)? & WRAPPED != 0 {
            SinkLevel::Holds(size, size)
        } else if read(bus)? & SCATTERED != 0 {
            SinkLevel::Unknown
        } else {
            // The sink may start afresh between the two reads.
            let held = read(newest)?.wrapping_sub(read(oldest)?);
            SinkLevel::Holds(if held > size { 0 } else { held }, size)
        })
    }
}
