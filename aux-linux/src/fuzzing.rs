//! The fuzz targets' way in to private code. The oracles are in `fuzz/`.
#![allow(missing_docs)]

use std::time::Duration;

use aux_core::sizing::{Budget, PageSize};

use crate::desk::repair::repair_bytes;
use crate::desk::survey::Survey;
use crate::desk::{Input, Reader};
use crate::plan::{self, Bytes, Machine, Memlock, RingSizes};
use crate::pmu::{EventSpec, Field};
use crate::{Result, cpus};
use aux_core::Attr;

/// A machine to plan for.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub page: PageSize,
    pub cpus: u32,
    pub mlock_kb: u32,
    pub memlock_bytes: Option<u64>,
    pub pinned_bytes: u64,
    pub memory_bytes: u64,
}

impl Limits {
    pub fn machine(self) -> Machine {
        Machine {
            page: self.page,
            cpus: self.cpus,
            mlock_kb: self.mlock_kb,
            memlock: (self.memlock_bytes).map_or(Memlock::Lifted("unlimited"), Memlock::Bytes),
            pinned_bytes: self.pinned_bytes,
            memory_bytes: self.memory_bytes,
        }
    }

    pub fn budget(self) -> Budget {
        self.machine().budget()
    }
}

/// What a reading command found in a recording.
#[derive(Debug, PartialEq)]
pub struct Contents {
    pub chunks: u64,
    pub trace_bytes: u64,
    pub is_flawed: bool,
}

pub fn inspect(recording: &[u8], seekable: bool) -> Result<Contents> {
    let survey = Survey::take(Reader::open(Input::from_bytes(recording, seekable))?)?;
    std::hint::black_box(survey.advice());
    Ok(Contents {
        chunks: survey.total(|ring| ring.chunks),
        trace_bytes: survey.total(|ring| ring.trace_bytes),
        is_flawed: !survey.flaws.is_empty(),
    })
}

pub fn repair(recording: &[u8], seekable: bool) -> Result<(Vec<u8>, Contents)> {
    let (file, report) = repair_bytes(recording, seekable)?;
    let contents = Contents {
        chunks: report.chunks,
        trace_bytes: report.trace_bytes,
        is_flawed: !report.flaws.is_empty(),
    };
    Ok((file, contents))
}

/// A size, and how it is shown.
pub fn size(text: &str) -> Result<(u64, String)> {
    plan::parse_bytes(text).map(|bytes| (bytes, Bytes(bytes).to_string()))
}

pub fn duration(text: &str) -> Result<Duration> {
    plan::parse_duration(text)
}

pub fn watermark(sizes: RingSizes, text: &str) -> Result<RingSizes> {
    sizes.parse_watermark(text)
}

/// A list of CPUs, and how it is shown.
pub fn cpu_list(text: &str) -> Result<(Vec<u32>, String)> {
    let cpus = cpus::parse(text)?;
    let shown = cpus::List(&cpus).to_string();
    Ok((cpus, shown))
}

/// The config words once `value` is stored in the field that `format` describes, and
/// the value read back.
pub fn store_in_field(format: &str, value: u64) -> Option<([u64; 4], u64)> {
    let (field, mut attr) = (Field::parse(format)?, Attr::new(0));
    field.set(&mut attr, value);
    let words = [attr.config, attr.config1, attr.config2, attr.config3];
    Some((words, field.get(&attr)))
}

/// What an event asks of its PMU.
#[derive(Debug, PartialEq)]
pub struct Event {
    pub pmu: String,
    pub terms: Vec<(String, u64)>,
    pub sink: Option<String>,
}

pub fn event(text: &str) -> Result<Event> {
    let EventSpec {
        pmu, terms, sink, ..
    } = EventSpec::parse(text)?;
    Ok(Event { pmu, terms, sink })
}
