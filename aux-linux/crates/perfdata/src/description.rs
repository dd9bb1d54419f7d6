//! What a recording says about itself: its events, the records that open it, its features.

use std::os::unix::ffi::OsStrExt;

use aux_core::TimeConv;
use zerocopy::IntoBytes;

use super::encode::{EventDesc, push_record, stored_attr, string};
use super::layout::{MAGIC, STORED_ATTR_SIZE, TimeConvBody, feature, kind};
use crate::header::TraceHeader;

/// Keeps a feature within a pipe record's 16-bit size, and the trailer small.
const MAX_COMMAND_LINE: usize = 16 << 10;
/// The ids that one pipe record can carry beside its attr.
const IDS_PER_RECORD: usize = 8000;

#[derive(Clone)]
pub struct Description {
    /// The trace events first.
    pub events: Vec<EventDesc>,
    /// The trace PMUs' numbers and names.
    pub pmus: Vec<(u32, String)>,
    /// Ascending.
    pub online_cpus: Vec<u32>,
    pub header: TraceHeader,
    /// The text of the CPUID feature.
    pub cpuid: Option<String>,
    pub time: Option<TimeConv>,
    /// Whether this is PT with branches, whose trace is empty unless it holds more than status.
    pub promises_flow: bool,
}

impl Description {
    /// The records that start the data: TIME_CONV, then AUXTRACE_INFO.
    pub fn opening_records(&self) -> Vec<u8> {
        let mut records = Vec::new();
        if let Some(time) = self.time {
            let short = time.mask != u64::MAX;
            let body = TimeConvBody {
                shift: time.shift.into(),
                mult: time.mult.into(),
                zero: time.zero,
                cycles: time.cycles,
                mask: if short { time.mask } else { 0 },
                cap_user_time_zero: 1,
                cap_user_time_short: short.into(),
                reserved: [0; 6],
            };
            push_record(&mut records, kind::TIME_CONV, 0, &[body.as_bytes()]);
        }
        self.header.write(&mut records);
        records
    }

    /// What a pipe stream has in place of a file's header, attrs and features.
    pub fn pipe_start(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, 16].as_bytes().to_vec();
        for event in &self.events {
            for ids in event.ids.chunks(IDS_PER_RECORD) {
                push_record(
                    &mut bytes,
                    kind::HEADER_ATTR,
                    0,
                    &[&stored_attr(&event.attr), ids.as_bytes()],
                );
            }
        }
        for (bit, body) in self.features() {
            push_record(
                &mut bytes,
                kind::HEADER_FEATURE,
                0,
                &[u64::from(bit).as_bytes(), &body],
            );
        }
        bytes
    }

    /// The features that are known from the start, ascending by bit.
    pub fn features(&self) -> Vec<(u8, Vec<u8>)> {
        let online = &self.online_cpus;
        let cpus = [online.last().map_or(0, |cpu| cpu + 1), online.len() as u32];
        let system = rustix::system::uname();
        let mut features = vec![
            (feature::HOSTNAME, string(system.nodename().to_bytes())),
            (feature::OSRELEASE, string(system.release().to_bytes())),
            (feature::ARCH, string(system.machine().to_bytes())),
            (feature::NRCPUS, cpus.as_bytes().to_vec()),
        ];
        features.extend(
            self.cpuid
                .as_ref()
                .map(|cpuid| (feature::CPUID, string(cpuid.as_bytes()))),
        );
        let mut room = MAX_COMMAND_LINE;
        let arguments = std::env::args_os().map(|argument| string(argument.as_bytes()));
        let arguments = arguments.take_while(|argument| {
            room = room.saturating_sub(argument.len());
            room > 0
        });
        features.push((feature::CMDLINE, counted(arguments, &[])));
        // perf matches a description to its event by the first id alone.
        let events = self.events.iter().map(|event| {
            let id = &event.ids[..event.ids.len().min(1)];
            let name = string(event.name.as_bytes());
            [
                &stored_attr(&event.attr),
                (id.len() as u32).as_bytes(),
                &name,
                id.as_bytes(),
            ]
            .concat()
        });
        features.push((
            feature::EVENT_DESC,
            counted(events, (STORED_ATTR_SIZE as u32).as_bytes()),
        ));
        let pmus = self
            .pmus
            .iter()
            .map(|(kind, name)| [kind.as_bytes(), &string(name.as_bytes())].concat());
        features.push((feature::PMU_MAPPINGS, counted(pmus, &[])));
        features
    }
}

/// The number of `items`, then `preface`, then the items.
fn counted(items: impl Iterator<Item = Vec<u8>>, preface: &[u8]) -> Vec<u8> {
    let items: Vec<_> = items.collect();
    [(items.len() as u32).as_bytes(), preface, &items.concat()].concat()
}
