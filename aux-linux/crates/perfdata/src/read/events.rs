//! A file's events, and the trailers that they put on records.

use std::collections::HashMap;

use aux_core::record::Record;
use zerocopy::{FromBytes, IntoBytes};

use super::{damaged, unsupported, words};
use crate::encode::EventDesc;
use aux_base::Result;
use aux_core::{Attr, SampleType};

const MAX_EVENTS: usize = 4096;
pub(super) const MAX_IDS: usize = 1 << 20;

/// The sizes that an attr may have: from the first release's to a page.
pub(super) const ATTR_SIZES: std::ops::RangeInclusive<u64> = 64..=4096;

#[derive(Debug, Default)]
pub(super) struct Events {
    pub list: Vec<EventDesc>,
    /// The largest attr's size in the file.
    pub attr_size: usize,
    /// The tracepoints' formats, from the start of a file of ours.
    pub formats: Vec<u8>,
    id_count: usize,
    /// The ids of events whose trailer differs from the first event's, with their index.
    differing: HashMap<u64, u16>,
    /// The ids of events whose samples hold trace, with their index.
    sampling_trace: HashMap<u64, u16>,
    /// Each id's CPU, kept only if some event's records do not name theirs.
    cpus: HashMap<u64, u32>,
    /// Whether rings follow threads, even if their records name a CPU.
    pub per_thread: bool,
}

/// Who wrote a record and when, as far as its trailer says.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Origin {
    pub tid: Option<i32>,
    pub cpu: Option<u32>,
    pub time: Option<u64>,
    /// The offset of the CPU number in the record, if that has one.
    pub cpu_at: Option<usize>,
}

impl Events {
    /// Adds an event from its attr, of any version, and its array of ids.
    pub fn add(&mut self, stored: &[u8], ids: &[u8]) -> Result<()> {
        self.id_count += ids.len() / 8;
        if self.list.len() == MAX_EVENTS || self.id_count > MAX_IDS {
            return Err(unsupported(format!(
                "the file has more than {MAX_EVENTS} events or {MAX_IDS} event ids, \
                 which is the most that can be read"
            )));
        }
        let mut attr = Attr::default();
        let known = stored.len().min(size_of::<Attr>());
        attr.as_mut_bytes()[..known].copy_from_slice(&stored[..known]);
        self.attr_size = self.attr_size.max(stored.len());

        let ids: Vec<u64> = words(ids).collect();
        if let Some(first) = self.list.first()
            && id_back(&first.attr) == id_back(&attr)
            && !first.attr.trailer_fields().eq(attr.trailer_fields())
        {
            let index = self.list.len() as u16;
            self.differing.extend(ids.iter().map(|&id| (id, index)));
        }
        if attr.sample_type.contains(SampleType::AUX) {
            let index = self.list.len() as u16;
            self.sampling_trace
                .extend(ids.iter().map(|&id| (id, index)));
        }
        let name = String::new();
        self.list.push(EventDesc { attr, name, ids });
        Ok(())
    }

    /// Takes in the body of an ID_INDEX record: a count, then for each id its ring's
    /// index, CPU and thread.
    pub fn add_index(&mut self, body: &[u8]) {
        let Ok((count, entries)) = u64::read_from_prefix(body) else {
            return;
        };
        let lacks_cpu = |event: &EventDesc| !event.attr.sample_type.contains(SampleType::CPU);
        let wanted = self.list.iter().any(lacks_cpu);
        let entries = entries.chunks(32).flat_map(<[u64; 4]>::read_from_bytes);
        for [id, _, cpu, _] in entries.take(count as usize) {
            match u32::try_from(cpu) {
                Ok(cpu) if wanted && self.cpus.len() < MAX_IDS => drop(self.cpus.insert(id, cpu)),
                Ok(_) => {}
                Err(_) => self.per_thread = true,
            }
        }
    }

    /// The attr of the event that wrote this sample, if its samples hold trace.
    pub fn sampling_trace(&self, record: &[u8]) -> Option<&Attr> {
        let id = super::sample::id(&self.list.first()?.attr, record)?;
        Some(&self.list[usize::from(*self.sampling_trace.get(&id)?)].attr)
    }

    /// Adds an event from the body of a HEADER_ATTR record, which is at `offset`.
    pub fn add_record(&mut self, body: &[u8], offset: u64) -> Result<()> {
        let attr_size = <[u32; 2]>::read_from_prefix(body).map_or(0, |([_, size], _)| size);
        let parts = body.split_at_checked(attr_size as usize);
        let Some((attr, ids)) = parts.filter(|_| ATTR_SIZES.contains(&attr_size.into())) else {
            let what = format!(
                "a record of {} bytes claims an attr of {attr_size}",
                body.len() + 8
            );
            return Err(damaged(offset, what));
        };
        self.add(attr, ids)
    }

    /// The attr of the PMU numbered `pmu_type`.
    pub fn of_pmu(&self, pmu_type: u32) -> Option<&Attr> {
        let mut attrs = self.list.iter().map(|event| &event.attr);
        attrs.find(|attr| attr.kind == pmu_type)
    }

    /// Reads the trailer of a record whose header and body take `fixed` bytes.
    pub fn origin(&self, record: &Record, fixed: usize) -> Origin {
        let Some(first) = self.list.first() else {
            return Origin::default();
        };
        let locate = |attr, field| record.trailer_offset(attr, field).filter(|&at| at >= fixed);
        let id = locate(&first.attr, id_field(&first.attr)).and_then(|at| record.read::<u64>(at));
        let index = id.and_then(|id| self.differing.get(&id));
        let attr = index.map_or(&first.attr, |&index| &self.list[usize::from(index)].attr);

        let field = |bit| locate(attr, bit);
        let cpu_at = field(SampleType::CPU);
        let cpu = cpu_at.and_then(|at| record.read(at));
        let cpu = cpu.or_else(|| self.cpus.get(&id?).copied());
        Origin {
            tid: field(SampleType::TID).and_then(|at| record.read(at + size_of::<u32>())),
            cpu: cpu.filter(|&cpu| cpu != u32::MAX),
            // Records that a recorder makes up carry no time.
            time: (field(SampleType::TIME).and_then(|at| record.read(at)))
                .filter(|&time| time != 0 && time != u64::MAX),
            cpu_at,
        }
    }
}

fn id_back(attr: &Attr) -> Option<usize> {
    attr.trailer_back(id_field(attr))
}

fn id_field(attr: &Attr) -> SampleType {
    match attr.sample_type.contains(SampleType::IDENTIFIER) {
        true => SampleType::IDENTIFIER,
        false => SampleType::ID,
    }
}

#[cfg(test)]
mod tests {
    use aux_core::record::{Records, kind};

    use super::*;
    use crate::encode::push_record;

    #[test]
    fn a_record_is_read_by_its_own_events_layout_and_the_index_supplies_its_cpu() {
        let mut events = Events::default();
        for (id, fields) in [
            (1u64, SampleType::TIME | SampleType::CPU),
            (2, SampleType::TIME),
        ] {
            let mut attr = Attr::new(8);
            attr.sample_type |= fields;
            events.add(attr.as_bytes(), id.as_bytes()).unwrap();
        }
        events.add_index([1u64, 2, 0, 5, 9].as_bytes());
        let origin = |trailer: &[u64]| {
            let mut bytes = Vec::new();
            push_record(&mut bytes, kind::LOST, 0, &[&[0; 16], trailer.as_bytes()]);
            let record = Records::new([&bytes, &[]]).next().unwrap().unwrap();
            let origin = events.origin(&record, 24);
            (origin.time, origin.cpu)
        };
        assert_eq!(origin(&[9, 1000, 3, 1]), (Some(1000), Some(3)));
        assert_eq!(origin(&[9, 2000, 2]), (Some(2000), Some(5)));
    }
}
