//! Copies of binaries, laid out as perf's build-id cache.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::build_id::{self, KERNEL, VDSO};
use super::mapping::open_regular;
use aux_perfdata::privacy::create_private_folder;

/// Copies `file`, which had `id` a moment ago, unless it is there already, under any path. A longer
/// file with that id has symbols that this one lacks, so it stays.
pub(super) fn save_file(bundle: &Path, path: &[u8], id: &[u8], mut file: &File) -> io::Result<()> {
    let version =
        |file: &File| (file.metadata()).map(|stat| (stat.len(), stat.mtime(), stat.mtime_nsec()));
    let is_it = |copy: File| {
        let lens = [&copy, file].map(|file| file.metadata().map(|stat| stat.len()).ok());
        lens[0] >= lens[1] && build_id::of_file(&copy).as_deref() == Some(id)
    };
    let has_it =
        |folder: PathBuf| open_regular(folder.join("elf").as_os_str().as_bytes()).is_ok_and(is_it);
    let name = hexadecimal(id);
    if has_it(link_of(bundle, &name)) || has_it(bundle.join(entry(path, &name))) {
        return link(bundle, path, &name);
    }
    save(bundle, path, id, "elf", &mut |mut copy| {
        let before = version(file)?;
        file.rewind()?;
        io::copy(&mut file, &mut copy)?;
        match version(file)? == before && build_id::of_file(copy).as_deref() == Some(id) {
            true => Ok(()),
            false => Err(io::Error::other("it was rewritten as we copied it")),
        }
    })
}

pub(super) fn save_vdso(bundle: &Path, id: &[u8], image: &[u8]) -> io::Result<()> {
    save(bundle, VDSO, id, "vdso", &mut |mut copy| {
        copy.write_all(image)
    })
}

pub(super) fn save_kernel(bundle: &Path, id: &[u8]) -> io::Result<()> {
    save(bundle, KERNEL, id, "kallsyms", &mut |mut copy| {
        io::copy(&mut &File::open("/proc/kallsyms")?, &mut copy).map(drop)
    })
}

/// Where perf looks for an image of this kernel. It takes the first whose addresses match, so each boot has one.
pub(crate) fn image_folder(bundle: &Path) -> Option<PathBuf> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let id = hexadecimal(&build_id::of_kernel()?);
    Some(bundle.join(entry(b"[kernel.kcore]", &id)).join(boot.trim()))
}

/// The copy is as private as the recording, and gets its name only once `fill` has vouched for it.
fn save(
    bundle: &Path,
    path: &[u8],
    id: &[u8],
    name: &str,
    fill: &mut dyn FnMut(&File) -> io::Result<()>,
) -> io::Result<()> {
    let id = hexadecimal(id);
    let folder = bundle.join(entry(path, &id));
    create_private_folder(&folder)?;
    let draft = tempfile::NamedTempFile::new_in(&folder)?;
    fill(draft.as_file())?;
    draft.persist(folder.join(name))?;
    link(bundle, path, &id)
}

fn hexadecimal(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn entry(path: &[u8], id: &str) -> PathBuf {
    Path::new(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path))).join(id)
}

fn link_of(bundle: &Path, id: &str) -> PathBuf {
    bundle.join(".build-id").join(&id[..2]).join(&id[2..])
}

fn link(bundle: &Path, path: &[u8], id: &str) -> io::Result<()> {
    let link = link_of(bundle, id);
    link.parent().map_or(Ok(()), create_private_folder)?;
    match symlink(Path::new("../..").join(entry(path, id)), link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}
