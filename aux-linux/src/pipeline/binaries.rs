//! The traced binaries: their build ids for the file, and copies for decoding elsewhere.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, symlink};
use std::path::Path;

use aux_core::record::Header;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef, elf};
use zerocopy::IntoBytes;

use crate::perfdata::encode::padded;
use crate::perfdata::sideband::{MISC_KERNEL, MISC_USER};
use crate::procfs;

const VDSO: &[u8] = b"[vdso]";
const KERNEL: &[u8] = b"[kernel.kallsyms]";
/// perf stores no more of an id than this.
const MAX_ID: usize = 20;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

pub(super) struct Binary {
    path: Vec<u8>,
    id: Vec<u8>,
}

/// Those of `mapped` that have a build id, and the kernel if it was traced.
///
/// The vDSO is listed only for a bundle: once it has an id, perf looks for it only in its
/// cache, and no longer falls back on its own.
pub(super) fn identify(mapped: &BTreeSet<Vec<u8>>, kernel: bool, for_bundle: bool) -> Vec<Binary> {
    let id_of = |path: &[u8]| match path {
        KERNEL => kernel_id(),
        VDSO if for_bundle => elf_id(&own_vdso().ok()?[..]),
        [b'/', ..] => elf_id(&ReadCache::new(open_regular(path).ok()?)),
        _ => None,
    };
    let paths = kernel
        .then_some(KERNEL)
        .into_iter()
        .chain(mapped.iter().map(Vec::as_slice));
    paths
        .filter_map(|path| {
            Some(Binary {
                path: path.to_vec(),
                id: id_of(path)?,
            })
        })
        .collect()
}

/// What a path leads to may have changed since it was mapped, and a FIFO would block us.
fn open_regular(path: &[u8]) -> io::Result<File> {
    let path = Path::new(OsStr::from_bytes(path));
    if !path.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

fn own_vdso() -> io::Result<Vec<u8>> {
    let mappings = procfs::executable_mappings(std::process::id() as i32);
    let (mapping, _) = mappings
        .iter()
        .find(|(_, path)| path == VDSO)
        .ok_or(io::ErrorKind::NotFound)?;
    let mut image = vec![0; mapping.len as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut image, mapping.addr)?;
    Ok(image)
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

fn kernel_id() -> Option<Vec<u8>> {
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
    Some(note.desc().iter().copied().take(MAX_ID).collect()).filter(|id: &Vec<u8>| id.len() >= 2)
}

/// The BUILD_ID feature for as many of `binaries` as fit in `room` bytes.
pub(super) fn feature(binaries: &[Binary], room: u64) -> Vec<u8> {
    let mut body = Vec::new();
    for Binary { path, id } in binaries {
        let mut stored = [0; MAX_ID + 4];
        stored[..id.len()].copy_from_slice(id);
        stored[MAX_ID] = id.len() as u8;
        let any_process = (-1_i32).to_ne_bytes();
        let fields = [&any_process[..], &stored, &padded(path)].concat();
        let size = size_of::<Header>() + fields.len();
        if (body.len() + size) as u64 <= room {
            let misc = MISC_BUILD_ID_SIZE
                | if path == KERNEL {
                    MISC_KERNEL
                } else {
                    MISC_USER
                };
            body.extend(
                Header {
                    kind: 0,
                    misc,
                    size: size as u16,
                }
                .as_bytes(),
            );
            body.extend(fields);
        }
    }
    body
}

/// Copies `binaries` into `bundle`, laid out as perf's build-id cache. Returns what to tell the user.
pub(super) fn save(binaries: &[Binary], mapped: &BTreeSet<Vec<u8>>, bundle: &Path) -> Vec<String> {
    let shown = |path: &[u8]| format!("{:?}", OsStr::from_bytes(path));
    let failures = binaries.iter().filter_map(|binary| {
        let cause = save_one(binary, bundle).err()?;
        Some(format!("the bundle lacks {}: {cause}", shown(&binary.path)))
    });
    let is_file = |path: &&Vec<u8>| path.starts_with(b"/") && !path.starts_with(b"//");
    let unidentified = mapped
        .iter()
        .filter(is_file)
        .filter(|path| binaries.iter().all(|binary| binary.path != **path));
    let unidentified = unidentified.map(|path| {
        format!(
            "the bundle lacks {}: it is gone, or was linked without --build-id",
            shown(path)
        )
    });
    failures.chain(unidentified).collect()
}

fn save_one(Binary { path, id }: &Binary, bundle: &Path) -> io::Result<()> {
    let id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let entry = Path::new(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path))).join(&id);
    let folder = bundle.join(&entry);
    fs::create_dir_all(&folder)?;
    match &path[..] {
        VDSO => fs::write(folder.join("vdso"), own_vdso()?)?,
        KERNEL => copy(b"/proc/kallsyms", &folder.join("kallsyms"), 0o600)?,
        path => copy(path, &folder.join("elf"), 0o644)?,
    }
    let links = bundle.join(".build-id").join(&id[..2]);
    fs::create_dir_all(&links)?;
    match symlink(Path::new("../..").join(entry), links.join(&id[2..])) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

fn copy(from: &[u8], to: &Path, mode: u32) -> io::Result<()> {
    let mut to = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(to)?;
    io::copy(&mut open_regular(from)?, &mut to).map(drop)
}
