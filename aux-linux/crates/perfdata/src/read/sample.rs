//! The trace that `perf record --aux-sample` puts at the end of a sample.

use std::ops::Range;

use aux_core::record::Header;
use zerocopy::FromBytes;

use super::events::Origin;
use aux_core::{Attr, SampleType};

const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const PERIOD: u64 = 1 << 8;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
/// Either kind of weight.
const WEIGHT: u64 = 1 << 14 | 1 << 24;
/// The data source and the transaction.
const MEMORY: u64 = 1 << 15 | 1 << 17;
const REGS_INTR: u64 = 1 << 18;
/// The physical address, the cgroup and two page sizes.
const PLACES: u64 = 1 << 19 | 1 << 21 | 1 << 22 | 1 << 23;

const READ_TIMES: u64 = 0b11;
/// The id, and the count of lost samples.
const READ_EACH: u64 = 1 << 2 | 1 << 4;
const READ_GROUP: u64 = 1 << 3;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// Walks the fields of a sample, in the order in which the kernel writes them.
struct Fields<'r> {
    record: &'r [u8],
    at: usize,
    present: u64,
}

fn count(bits: u64) -> u64 {
    bits.count_ones().into()
}

impl Fields<'_> {
    fn has(&self, field: u64) -> bool {
        self.present & field != 0
    }

    fn skip_bytes(&mut self, len: u64) -> Option<()> {
        self.at = self.at.checked_add(len.try_into().ok()?)?;
        (self.at <= self.record.len()).then_some(())
    }

    fn skip_words(&mut self, words: u64) -> Option<()> {
        self.skip_bytes(words.checked_mul(8)?)
    }

    fn take<T: FromBytes>(&mut self) -> Option<T> {
        let (value, _) = T::read_from_prefix(&self.record[self.at..]).ok()?;
        self.at += size_of::<T>();
        Some(value)
    }

    /// The outer `None` is for a record that is too short.
    fn take_if<T: FromBytes>(&mut self, field: u64) -> Option<Option<T>> {
        match self.has(field) {
            true => self.take().map(Some),
            false => Some(None),
        }
    }

    /// Passes those of `fields` that are present, which take a word each.
    fn skip(&mut self, fields: u64) -> Option<()> {
        self.skip_words(count(self.present & fields))
    }

    fn skip_registers(&mut self, field: u64, mask: u64) -> Option<()> {
        let abi: u64 = self.take_if(field)?.unwrap_or(0);
        self.skip_words(if abi == 0 { 0 } else { count(mask) })
    }

    /// From the counters to the registers at the interrupt.
    fn skip_lists(&mut self, attr: &Attr) -> Option<()> {
        if self.has(READ) {
            let format = attr.read_format;
            let events: u64 = if format & READ_GROUP == 0 {
                1
            } else {
                self.take()?
            };
            self.skip_words(count(format & READ_TIMES))?;
            self.skip_words(events.checked_mul(1 + count(format & READ_EACH))?)?;
        }
        let frames = self.take_if(CALLCHAIN)?;
        self.skip_words(frames.unwrap_or(0))?;
        let raw: Option<u32> = self.take_if(RAW)?;
        self.skip_bytes(raw.unwrap_or(0).into())?;
        if let Some(branches) = self.take_if::<u64>(BRANCH_STACK)? {
            let kind = attr.branch_sample_type;
            self.skip_words(count(kind & BRANCH_HW_INDEX))?;
            self.skip_words(branches.checked_mul(3 + count(kind & BRANCH_COUNTERS))?)?;
        }
        self.skip_registers(REGS_USER, attr.sample_regs_user)?;
        if let Some(len @ 1..) = self.take_if::<u64>(STACK_USER)? {
            // How much of it was in use follows.
            self.skip_bytes(len.checked_add(8)?)?;
        }
        self.skip_words(self.has(WEIGHT).into())?;
        self.skip(MEMORY)?;
        self.skip_registers(REGS_INTR, attr.sample_regs_intr)
    }
}

/// The id of a sample's event, where `attr` puts it. perf requires all events to agree on that.
pub(super) fn id(attr: &Attr, record: &[u8]) -> Option<u64> {
    let mut fields = Fields {
        record,
        at: size_of::<Header>(),
        present: attr.sample_type.bits(),
    };
    if fields.has(SampleType::IDENTIFIER.bits()) {
        return fields.take();
    }
    fields.skip(SampleType::IP.bits() | SampleType::TID.bits() | SampleType::TIME.bits() | ADDR)?;
    fields.take_if(SampleType::ID.bits())?
}

/// Whose sample it is, and where in it the trace lies. `None` if it is not laid out as `attr` says.
pub(super) fn trace(attr: &Attr, record: &[u8]) -> Option<(Origin, Range<usize>)> {
    let mut fields = Fields {
        record,
        at: size_of::<Header>(),
        present: attr.sample_type.bits(),
    };
    fields.skip(SampleType::IDENTIFIER.bits() | SampleType::IP.bits())?;
    let task: Option<[i32; 2]> = fields.take_if(SampleType::TID.bits())?;
    let time = fields.take_if(SampleType::TIME.bits())?;
    fields.skip(ADDR | SampleType::ID.bits() | SampleType::STREAM_ID.bits())?;
    let cpu: Option<[u32; 2]> = fields.take_if(SampleType::CPU.bits())?;
    fields.skip(PERIOD)?;
    fields.skip_lists(attr)?;
    fields.skip(PLACES)?;
    let len: u64 = fields.take()?;
    let start = fields.at;
    fields.skip_bytes(len)?;
    let origin = Origin {
        tid: task.map(|[_, tid]| tid),
        cpu: cpu.map(|[cpu, _]| cpu).filter(|&cpu| cpu != u32::MAX),
        time,
        cpu_at: None,
    };
    (record.len() - fields.at < 8).then_some((origin, start..fields.at))
}
