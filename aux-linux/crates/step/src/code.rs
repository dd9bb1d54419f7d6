//! The traced program's executable memory, and how far each instruction in it can be trusted.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use aux_core::record::Mmap2;
use rustix::process::Pid;
use zerocopy::{FromBytes, IntoBytes};

use super::instruction::{Instruction, MAX_LEN};
use aux_perfdata::procfs::executable_mapping;

/// Executable memory, as a record describes it.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Mapping {
    pub record: Mmap2,
    pub path: Vec<u8>,
}

/// An instruction as it stands in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fetched {
    pub instruction: Instruction,
    /// A decoder, which reads files, will see the same instruction.
    pub on_file: bool,
    /// It is on file, and no store can change it before the next system call.
    pub fixed: bool,
}

/// One address space, from an exec to the next.
pub(super) struct Code {
    pid: u32,
    // Both stay open, and so stay readable if the program makes itself undumpable.
    memory: File,
    maps: File,
    maps_text: Vec<u8>,
    /// In order of address.
    regions: Vec<Region>,
}

struct Region {
    mapping: Mapping,
    file: OnceCell<Option<File>>,
    fixed: HashMap<u64, Instruction>,
}

impl Code {
    /// Knows no mappings until the first [`refresh`](Self::refresh).
    pub fn open(pid: Pid, thread: Pid) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{thread}/{name}"));
        Ok(Self {
            pid: pid.as_raw_pid().cast_unsigned(),
            memory: open("mem")?,
            maps: open("maps")?,
            maps_text: Vec::new(),
            regions: Vec::new(),
        })
    }

    /// Reads the mappings again, and returns those that are new or changed.
    pub fn refresh(&mut self) -> io::Result<Vec<Mapping>> {
        let mut text = Vec::with_capacity(self.maps_text.capacity());
        self.maps.rewind()?;
        self.maps.read_to_end(&mut text)?;
        let mut added = Vec::new();
        if text == self.maps_text {
            return Ok(added);
        }
        let by_address = |region: Region| (region.mapping.record.addr, region);
        let mut known: HashMap<_, _> = self.regions.drain(..).map(by_address).collect();
        let lines = text.split(|byte| *byte == b'\n');
        for (record, path) in lines.filter_map(|line| executable_mapping(self.pid, line)) {
            let mapping = Mapping { record, path };
            // A rebuild adds " (deleted)" to the path, and changes nothing that is mapped.
            let is_same = |old: &Region| {
                old.mapping.record == mapping.record && mapping.path.starts_with(&old.mapping.path)
            };
            let same = known.remove(&mapping.record.addr).filter(is_same);
            self.regions.push(same.unwrap_or_else(|| {
                added.push(mapping.clone());
                Region {
                    mapping,
                    file: OnceCell::new(),
                    fixed: HashMap::new(),
                }
            }));
        }
        self.maps_text = text;
        Ok(added)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.regions.iter().map(|region| &region.mapping)
    }

    /// Any value in the program's memory.
    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.memory
            .read_exact_at(value.as_mut_bytes(), address)
            .ok()?;
        Some(value)
    }

    pub fn is_mapped(&self, address: u64) -> bool {
        self.region_index(address).is_some()
    }

    /// The instruction at `address`, if executable memory holds a valid one there.
    pub fn fetch(&mut self, address: u64) -> Option<Fetched> {
        let index = self.region_index(address)?;
        let region = &mut self.regions[index];
        if let Some(&instruction) = region.fixed.get(&address) {
            return Some(Fetched {
                instruction,
                on_file: true,
                fixed: true,
            });
        }
        let mut bytes = [0; MAX_LEN];
        let len = self.memory.read_at(&mut bytes, address).ok()?;
        let instruction = Instruction::decode(address, &bytes[..len])?;
        let on_file = region.file_has(address, &bytes[..instruction.len.into()]);
        let fixed = on_file && region.is_read_only() && instruction.end() <= region.end();
        if fixed {
            region.fixed.insert(address, instruction);
        }
        Some(Fetched {
            instruction,
            on_file,
            fixed,
        })
    }

    fn region_index(&self, address: u64) -> Option<usize> {
        let index = self
            .regions
            .partition_point(|region| region.end() <= address);
        (self.regions.get(index)?.mapping.record.addr <= address).then_some(index)
    }
}

impl Region {
    fn end(&self) -> u64 {
        self.mapping
            .record
            .addr
            .saturating_add(self.mapping.record.len)
    }

    /// A shared mapping may have a writable twin, as some JIT compilers arrange.
    fn is_read_only(&self) -> bool {
        let record = &self.mapping.record;
        record.prot & libc::PROT_WRITE as u32 == 0 && record.flags & libc::MAP_SHARED as u32 == 0
    }

    fn file_has(&self, address: u64, bytes: &[u8]) -> bool {
        let Mapping { record, path } = &self.mapping;
        // perf takes the vDSO from its own address space.
        if path == b"[vdso]" {
            return true;
        }
        let file = self.file.get_or_init(|| {
            let name = OsStr::from_bytes(path);
            // Opening a device could have effects.
            let is_file = path.starts_with(b"/") && fs::metadata(name).ok()?.is_file();
            is_file.then(|| File::open(name).ok())?
        });
        let stored = &mut [0; MAX_LEN][..bytes.len()];
        let offset = record.pgoff.wrapping_add(address - record.addr);
        file.as_ref()
            .is_some_and(|file| file.read_exact_at(stored, offset).is_ok())
            && stored == bytes
    }
}
