//! What a recording says about itself: its events, the records that open it, its features.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use aux_core::TimeConv;
use zerocopy::IntoBytes;

use super::encode::{EventDesc, FeatureList, counted, push_record, stored_attr, string};
use super::layout::{MAGIC, STORED_ATTR_SIZE, TimeConvBody, feature, kind};
use crate::header::TraceHeader;

/// Keeps a feature within a pipe record's 16-bit size, and the trailer small.
const MAX_COMMAND_LINE: usize = 16 << 10;
/// The ids that one pipe record can carry beside its attr.
const IDS_PER_RECORD: usize = 8000;
/// The most that a record's 16-bit size leaves for a feature.
const LONGEST_PIPED_FEATURE: usize = 65_000;

/// The code of the kernel's BPF programs, which is gone once they are unloaded.
pub trait Programs: Send + Sync {
    /// Keeps the program that this BPF_EVENT record tells of.
    fn notice(&self, record: &[u8]);
    fn feature_bytes(&self) -> u64;
    /// The BPF_PROG_INFO feature, and how many programs had gone before they could be kept.
    fn feature(&self) -> (Vec<u8>, u64);
}

/// What a recording may say beside its trace and its events.
#[derive(Clone, Default)]
pub struct Extras {
    /// Of the machine, the clock, groups and tracepoints.
    pub features: FeatureList,
    /// For each id: the id, its ring's index, its CPU and its thread.
    pub id_index: Vec<[u64; 4]>,
    pub has_samples: bool,
    /// The hardware discards its trace. So the file is complete without any, and has no marks.
    pub is_traceless: bool,
    pub programs: Option<Arc<dyn Programs>>,
}

#[derive(Clone)]
pub struct Description {
    /// The trace events first.
    pub events: Vec<EventDesc>,
    /// The PMUs' numbers and names.
    pub pmus: Vec<(u32, String)>,
    /// Ascending.
    pub online_cpus: Vec<u32>,
    pub header: TraceHeader,
    /// The text of the CPUID feature.
    pub cpuid: Option<String>,
    pub time: Option<TimeConv>,
    /// Whether this is PT with branches, whose trace is empty unless it holds more than status.
    pub promises_flow: bool,
    pub extras: Extras,
}

impl Description {
    /// The records that start the data: TIME_CONV, ID_INDEX, then AUXTRACE_INFO.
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
        for entries in self.extras.id_index.chunks(IDS_PER_RECORD / 4) {
            let count = entries.len() as u64;
            push_record(
                &mut records,
                kind::ID_INDEX,
                0,
                &[count.as_bytes(), entries.as_bytes()],
            );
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
        for (bit, body) in self.features().0 {
            if bit != feature::TRACING_DATA && body.len() <= LONGEST_PIPED_FEATURE {
                push_record(
                    &mut bytes,
                    kind::HEADER_FEATURE,
                    0,
                    &[u64::from(bit).as_bytes(), &body],
                );
            }
        }
        if let formats @ [_, ..] = self.formats() {
            let size = formats.len() as u32;
            push_record(&mut bytes, kind::HEADER_TRACING_DATA, 0, &[size.as_bytes()]);
            bytes.extend(formats);
        }
        bytes
    }

    /// Those of the tracepoints, in a multiple of 8 bytes.
    pub fn formats(&self) -> &[u8] {
        (self.extras.features.get(feature::TRACING_DATA)).unwrap_or_default()
    }

    /// The features that are known from the start.
    pub fn features(&self) -> FeatureList {
        let online = &self.online_cpus;
        let cpus = [online.last().map_or(0, |cpu| cpu + 1), online.len() as u32];
        let system = rustix::system::uname();
        let mut features = self.extras.features.clone();
        features.add(feature::HOSTNAME, string(system.nodename().to_bytes()));
        features.add(feature::OSRELEASE, string(system.release().to_bytes()));
        let version = concat!("aux-linux-", env!("CARGO_PKG_VERSION"));
        features.add(feature::VERSION, string(version.as_bytes()));
        features.add(feature::ARCH, string(system.machine().to_bytes()));
        features.add(feature::NRCPUS, cpus.as_bytes().to_vec());
        if let Some(cpuid) = &self.cpuid {
            features.add(feature::CPUID, string(cpuid.as_bytes()));
        }
        let mut room = MAX_COMMAND_LINE;
        let arguments = std::env::args_os().map(|argument| string(argument.as_bytes()));
        let arguments = arguments.take_while(|argument| {
            room = room.saturating_sub(argument.len());
            room > 0
        });
        features.add(feature::CMDLINE, counted(&Vec::from_iter(arguments), &[]));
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
        let attr_size = STORED_ATTR_SIZE as u32;
        features.add(
            feature::EVENT_DESC,
            counted(&Vec::from_iter(events), attr_size.as_bytes()),
        );
        let pmus = self
            .pmus
            .iter()
            .map(|(kind, name)| [kind.as_bytes(), &string(name.as_bytes())].concat());
        features.add(feature::PMU_MAPPINGS, counted(&Vec::from_iter(pmus), &[]));
        features
    }
}
