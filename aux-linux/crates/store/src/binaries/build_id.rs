//! Build ids: reading them, and listing them in the file.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use aux_core::record::Header;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef, elf};
use zerocopy::IntoBytes;

use aux_perfdata::encode::padded;
use aux_perfdata::procfs;
use aux_perfdata::sideband::{MISC_KERNEL, MISC_USER};

/// Listed only for a bundle: once it has an id, perf looks for it only in its cache, and no
/// longer falls back on its own.
pub(super) const VDSO: &[u8] = b"[vdso]";
pub(super) const KERNEL: &[u8] = b"[kernel.kallsyms]";
/// The cache names a folder by an id's first byte, and a link by the rest.
pub(super) const SHORTEST: usize = 2;
/// perf stores no more of an id than this.
const MAX_ID: usize = 20;
/// The most that an entry takes beside its path.
pub(super) const ENTRY_BYTES: u64 = 48;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

pub(super) fn own_vdso() -> io::Result<Vec<u8>> {
    let mappings = procfs::executable_mappings(std::process::id() as i32);
    let (mapping, _) = mappings
        .iter()
        .find(|(_, path)| path == VDSO)
        .ok_or(io::ErrorKind::NotFound)?;
    let mut image = vec![0; mapping.len as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut image, mapping.addr)?;
    Ok(image)
}

pub(super) fn of_image(image: &[u8]) -> Option<Vec<u8>> {
    elf_id(image)
}

pub(super) fn of_file(file: &File) -> Option<Vec<u8>> {
    elf_id(&ReadCache::new(file))
}

fn elf_id<'d>(data: impl ReadRef<'d>) -> Option<Vec<u8>> {
    fn of_class<'d, Elf: FileHeader<Endian = Endianness>>(
        data: impl ReadRef<'d>,
    ) -> Option<Vec<u8>> {
        let header = Elf::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        segments
            .iter()
            .find_map(|segment| note_id(segment.notes(endian, data).ok()??, endian))
    }
    of_class::<elf::FileHeader64<_>>(data).or_else(|| of_class::<elf::FileHeader32<_>>(data))
}

pub(super) fn of_kernel() -> Option<Vec<u8>> {
    let (notes, endian) = (fs::read("/sys/kernel/notes").ok()?, Endianness::default());
    note_id(
        NoteIterator::<elf::FileHeader32<_>>::new(endian, 4, &notes).ok()?,
        endian,
    )
}

fn note_id<Elf: FileHeader>(notes: NoteIterator<Elf>, endian: Elf::Endian) -> Option<Vec<u8>> {
    let mut notes = notes.map_while(Result::ok);
    let note = notes.find(|note| {
        note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID
    })?;
    Some(note.desc().iter().copied().take(MAX_ID).collect())
        .filter(|id: &Vec<u8>| id.len() >= SHORTEST)
}

/// Adds to the BUILD_ID feature, unless that would take it past `room` bytes.
pub(super) fn append_entry(feature: &mut Vec<u8>, path: &[u8], id: &[u8], room: u64) {
    let mut stored = [0; MAX_ID + 4];
    stored[..id.len()].copy_from_slice(id);
    stored[MAX_ID] = id.len() as u8;
    let any_process = (-1_i32).to_ne_bytes();
    let fields = [&any_process[..], &stored, &padded(path)].concat();
    let size = size_of::<Header>() + fields.len();
    if (feature.len() + size) as u64 <= room {
        let mode = if path == KERNEL {
            MISC_KERNEL
        } else {
            MISC_USER
        };
        let header = Header {
            kind: 0,
            misc: MISC_BUILD_ID_SIZE | mode,
            size: size as u16,
        };
        feature.extend(header.as_bytes());
        feature.extend(fields);
    }
}
