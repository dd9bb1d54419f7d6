//! What a decoder needs from the data ring, kept without allocating.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use aux_core::record::{Body, Header, Mmap2, Record, Records};
use aux_core::{Attr, GapKind, Journal, SampleType};
use aux_perfdata::sideband::MISC_EXEC;

/// CoreSight's drivers serve no more CPUs than this.
const MOST_TRACE_IDS: usize = 4096;

/// Code in a traced process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The process.
    pub pid: u32,
    /// Where the code lies.
    pub addresses: Range<u64>,
    /// Where in the file it starts.
    pub offset: u64,
    /// The file, or a name such as `[vdso]` or `//anon`.
    pub path: PathBuf,
}

impl Mapping {
    pub(super) fn new(body: &Mmap2, path: &[u8]) -> Self {
        Self {
            pid: body.pid,
            addresses: body.addr..body.addr.saturating_add(body.len),
            offset: body.pgoff,
            path: OsStr::from_bytes(path).into(),
        }
    }
}

pub(super) struct Sideband {
    /// The event's, if we know it.
    attr: Option<Attr>,
    /// The last take's records of mappings. It has room for a whole data ring.
    mappings: Vec<u8>,
    /// Each CPU's latest.
    trace_ids: Vec<(u32, u64)>,
    /// A thread that has begun a program, and has mapped none of it so far.
    starting: Option<u32>,
    is_detached: bool,
}

impl Sideband {
    pub fn new(data_bytes: usize, attr: Option<Attr>) -> Self {
        Self {
            attr,
            mappings: Vec::with_capacity(data_bytes),
            trace_ids: Vec::with_capacity(MOST_TRACE_IDS),
            starting: None,
            is_detached: false,
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.mappings.clear();
    }

    pub fn note(&mut self, record: &Record) {
        match (record.body(), &self.attr) {
            (Body::Mmap2(mapping), _) => {
                self.starting.take_if(|tid| *tid == mapping.tid);
                (record.slices().iter()).for_each(|part| self.mappings.extend(*part));
            }
            (Body::Comm(named), Some(_)) if record.header().misc & MISC_EXEC != 0 => {
                self.starting = Some(named.tid);
            }
            // The kernel ends the events of a task that runs a privileged or unreadable program.
            (Body::Exit(task), _) => self.is_detached |= self.starting == Some(task.tid),
            (Body::AuxOutputHwId(id), Some(attr)) => {
                let cpu = record.trailer(attr, SampleType::CPU);
                self.trace_ids.retain(|(known, _)| Some(*known) != cpu);
                self.trace_ids.extend(cpu.map(|cpu| (cpu, id.hw_id)));
            }
            _ => {}
        }
    }

    /// Adds the loss that the records have shown, if any, to the last take.
    #[inline]
    pub fn report(&mut self, journal: &mut Journal) {
        if std::mem::take(&mut self.is_detached) {
            journal.note(GapKind::Detached);
        }
    }

    pub fn trace_ids(&self) -> &[(u32, u64)] {
        &self.trace_ids
    }

    pub fn mappings(&self) -> impl Iterator<Item = Mapping> {
        let records = Records::new([&self.mappings, &[]]).flatten();
        records.filter_map(|record| {
            let text = record.slices()[0].get(size_of::<Header>() + size_of::<Mmap2>()..)?;
            let path = text.split(|&byte| byte == 0).next()?;
            Some(Mapping::new(&record.read(size_of::<Header>())?, path))
        })
    }
}
