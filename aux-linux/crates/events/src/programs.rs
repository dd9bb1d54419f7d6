//! The kernel's BPF programs, whose code a decoder of kernel trace needs.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aux_core::record::{Header, kind};
use aux_perfdata::description::Programs;
use aux_perfdata::encode::{counted, padded};
use aux_perfdata::sideband::Sideband;
use aux_sys::bpf::{Program, ProgramInfo, program_ids};
use zerocopy::{FromBytes, IntoBytes};

/// The `type` of a BPF_EVENT record for a load, and that of a KSYMBOL record for a program.
const LOAD: u16 = 1;
const OF_BPF: u16 = 1;
/// Bounds the memory of a recording that sees ever new programs.
const MOST_BYTES: usize = 32 << 20;
/// perf's bits for the arrays that follow a program: its code, its addresses and its lengths.
const ARRAYS: u64 = 1 << 0 | 1 << 3 | 1 << 4;

#[derive(Default)]
pub struct KeptPrograms(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// As the feature has each, by id.
    entries: BTreeMap<u32, Vec<u8>>,
    bytes: usize,
    missed: u64,
}

impl KeptPrograms {
    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps those that are loaded, and writes the records that the kernel wrote as it loaded them.
    pub fn describe(&self, records: &mut Sideband) {
        for Program {
            info,
            addresses,
            lens,
            ..
        } in program_ids().filter_map(|id| self.keep(id))
        {
            let tag = format!("{:016x}", u64::from_be_bytes(info.tag));
            let name = info
                .name
                .split(|byte| *byte == 0)
                .next()
                .unwrap_or_default();
            let name = [
                &b"bpf_prog_"[..],
                tag.as_bytes(),
                &b"_"[..name.len().min(1)],
                name,
            ]
            .concat();
            for (address, len) in addresses.iter().zip(lens) {
                let body = [address.as_bytes(), len.as_bytes(), [OF_BPF, 0].as_bytes()].concat();
                records.record(kind::KSYMBOL, 0, &body, &padded(&name));
            }
            let body = [[LOAD, 0].as_bytes(), info.id.as_bytes(), &info.tag].concat();
            records.record(kind::BPF_EVENT, 0, &body, &[]);
        }
    }

    /// `None` if it was not kept just now.
    fn keep(&self, id: u32) -> Option<Program> {
        if self.kept().entries.contains_key(&id) {
            return None;
        }
        // The kernel clears the addresses that it will not show.
        let is_shown = |program: &Program| program.info.code != 0 && program.info.addresses != 0;
        let program = Program::read(id).ok().filter(is_shown);
        let mut kept = self.kept();
        let Some(program) = program.filter(|_| kept.bytes < MOST_BYTES) else {
            kept.missed += 1;
            return None;
        };
        // One that is interpreted has no code of its own.
        let entry = Some(entry(&program)).filter(|_| !program.code.is_empty())?;
        kept.bytes += entry.len();
        kept.entries.insert(id, entry);
        Some(program)
    }
}

/// perf stores offsets in place of the arrays' addresses.
fn entry(program: &Program) -> Vec<u8> {
    let (mut info, mut data) = (program.info, Vec::new());
    for (offset, array) in [
        (&mut info.code, &program.code[..]),
        (&mut info.addresses, program.addresses.as_bytes()),
        (&mut info.lens, program.lens.as_bytes()),
    ] {
        *offset = data.len() as u64;
        data.extend(array);
        data.resize(data.len().next_multiple_of(8), 0);
    }
    let lens = [size_of::<ProgramInfo>() as u32, data.len() as u32];
    [lens.as_bytes(), ARRAYS.as_bytes(), info.as_bytes(), &data].concat()
}

impl Programs for KeptPrograms {
    fn notice(&self, record: &[u8]) {
        if let Some(rest) = record[size_of::<Header>()..].strip_prefix(LOAD.as_bytes())
            && let Ok(([_flags, _, a, b, c, d], _)) = <[u8; 6]>::read_from_prefix(rest)
        {
            self.keep(u32::from_ne_bytes([a, b, c, d]));
        }
    }

    fn feature_bytes(&self) -> u64 {
        self.kept().bytes as u64 + size_of::<u32>() as u64
    }

    fn feature(&self) -> (Vec<u8>, u64) {
        let kept = self.kept();
        let entries = Vec::from_iter(kept.entries.values().cloned());
        let body = (!entries.is_empty()).then(|| counted(&entries, &[]));
        (body.unwrap_or_default(), kept.missed)
    }
}
