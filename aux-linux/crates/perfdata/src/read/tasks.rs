//! The threads of a recording, and the code that their processes had mapped at each time.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use aux_core::record::{Body, Header, Mmap2, Record, Records};
use zerocopy::IntoBytes;

use super::c_text;
use crate::sideband::MISC_EXEC;

const HEADER: usize = size_of::<Header>();
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const LONGEST_ID: usize = 20;
/// How many parents are asked for a mapping. Reused ids can make a ring of them.
const MOST_ANCESTORS: usize = 64;

#[derive(Default)]
pub struct Tasks {
    /// Each thread's last.
    names: HashMap<u32, String>,
    /// When each thread was forked, unless its id had been seen before.
    births: HashMap<u32, u64>,
    /// When each thread last exited.
    exits: HashMap<u32, u64>,
    processes: HashMap<u32, Process>,
    /// Each mapped file, with its build id if the recording has it.
    pub files: BTreeMap<Rc<Path>, Option<Vec<u8>>>,
}

#[derive(Default)]
struct Process {
    mappings: Vec<Mapping>,
    /// When its mappings began anew: at an exec, or with those of this parent.
    origins: Vec<(u64, Option<u32>)>,
    execs: Vec<u64>,
}

pub struct Mapping {
    time: u64,
    addresses: Range<u64>,
    offset: u64,
    pub path: Rc<Path>,
}

impl Mapping {
    /// Where in the file `address` lies.
    pub fn offset_of(&self, address: u64) -> u64 {
        (self.offset).wrapping_add(address.wrapping_sub(self.addresses.start))
    }
}

fn path_in(text: &[u8]) -> &Path {
    let text = text.split(|byte| *byte == 0).next().unwrap_or_default();
    Path::new(OsStr::from_bytes(text))
}

impl Tasks {
    /// Takes in any record, which has this `time`.
    pub fn add(&mut self, record: &Record, time: u64) {
        let (bytes, misc) = (record.slices()[0], record.header().misc);
        let after = |body: usize| bytes.get(HEADER + body..).unwrap_or_default();
        match record.body() {
            Body::Comm(comm) => {
                self.names
                    .insert(comm.tid, c_text(after(size_of_val(&comm))));
                if misc & MISC_EXEC != 0 {
                    let process = self.processes.entry(comm.pid).or_default();
                    process.origins.push((time, None));
                    process.execs.push(time);
                }
            }
            Body::Fork(task) => {
                // With that flag, the record describes a task that was running already.
                if misc & MISC_EXEC == 0 && !self.names.contains_key(&task.tid) {
                    self.births.entry(task.tid).or_insert(time);
                }
                if let Some(name) = self.names.get(&task.ptid).cloned() {
                    self.names.entry(task.tid).or_insert(name);
                }
                if task.pid == task.tid {
                    let parent = Some(task.ppid).filter(|_| misc & MISC_EXEC == 0);
                    (self.processes.entry(task.pid).or_default().origins).push((time, parent));
                }
            }
            Body::Exit(task) => _ = self.exits.insert(task.tid, time),
            Body::Mmap2(body) if body.prot & libc::PROT_EXEC as u32 != 0 => {
                let id = &body.as_bytes()[std::mem::offset_of!(Mmap2, maj)..];
                let id = id[4..].get(..usize::from(id[0]).min(LONGEST_ID));
                let id = id.filter(|_| misc & MISC_MMAP_BUILD_ID != 0);
                let path = self.file(path_in(after(size_of::<Mmap2>())), id);
                self.processes
                    .entry(body.pid)
                    .or_default()
                    .mappings
                    .push(Mapping {
                        time,
                        addresses: body.addr..body.addr.saturating_add(body.len),
                        offset: body.pgoff,
                        path,
                    });
            }
            _ => {}
        }
    }

    fn file(&mut self, path: &Path, id: Option<&[u8]>) -> Rc<Path> {
        let known = self.files.get_key_value(path).map(|(path, _)| path.clone());
        let path = known.unwrap_or_else(|| path.into());
        let stored = self.files.entry(path.clone()).or_default();
        *stored = id
            .filter(|id| !id.is_empty())
            .map(Vec::from)
            .or(stored.take());
        path
    }

    /// Takes in the feature that lists build ids. Each entry has a process, an id, its size and a path.
    pub(super) fn finish(&mut self, build_ids: &[u8]) {
        for entry in Records::new([build_ids, &[]]).map_while(Result::ok) {
            let Some((id, path)) =
                (entry.slices()[0].get(HEADER + 4..)).and_then(|rest| rest.split_at_checked(24))
            else {
                continue;
            };
            let has_size = entry.header().misc & MISC_BUILD_ID_SIZE != 0;
            let len = if has_size {
                id[LONGEST_ID].into()
            } else {
                LONGEST_ID
            };
            if let Some(stored @ None) = self.files.get_mut(path_in(path)) {
                *stored = Some(id[..len.min(LONGEST_ID)].into());
            }
        }
        for process in self.processes.values_mut() {
            process.mappings.sort_by_key(|mapping| mapping.time);
            process.origins.sort();
            process.execs.sort();
        }
    }

    pub fn name(&self, tid: u32) -> Option<&str> {
        self.names.get(&tid).map(String::as_str)
    }

    /// A time before which no thread had this id.
    pub fn birth(&self, tid: u32) -> u64 {
        self.births.get(&tid).copied().unwrap_or(0)
    }

    /// When the thread exited.
    pub fn exit(&self, tid: u32) -> Option<u64> {
        self.exits.get(&tid).copied()
    }

    /// Whether the process began a program in those times.
    pub fn has_exec(&self, pid: u32, times: Range<u64>) -> bool {
        let execs = self
            .processes
            .get(&pid)
            .map_or(&[][..], |process| &process.execs);
        let next = execs.get(execs.partition_point(|time| *time < times.start));
        next.is_some_and(|time| times.contains(time))
    }

    /// The code at `address` in a process at `time`, as far as the records say.
    pub fn mapping(&self, mut pid: u32, address: u64, mut time: u64) -> Option<&Mapping> {
        for _ in 0..MOST_ANCESTORS {
            let Process {
                mappings, origins, ..
            } = self.processes.get(&pid)?;
            let origin = origins[..origins.partition_point(|(began, _)| *began <= time)].last();
            let (began, parent) = origin.copied().unwrap_or_default();
            let earlier = mappings[..mappings.partition_point(|it| it.time <= time)]
                .iter()
                .rev();
            let mut current = earlier.take_while(|mapping| mapping.time >= began);
            if let Some(found) = current.find(|mapping| mapping.addresses.contains(&address)) {
                return Some(found);
            }
            (pid, time) = (parent?, began);
        }
        None
    }
}
