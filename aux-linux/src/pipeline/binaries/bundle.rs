//! Copies of binaries, laid out as perf's build-id cache.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

use super::build_id::{self, KERNEL, VDSO};

/// Copies `file`, which had `id` a moment ago.
pub(super) fn save_file(bundle: &Path, path: &[u8], id: &[u8], mut file: &File) -> io::Result<()> {
    let version =
        |file: &File| (file.metadata()).map(|stat| (stat.len(), stat.mtime(), stat.mtime_nsec()));
    save(bundle, path, id, ("elf", 0o644), &mut |mut copy| {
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
    save(bundle, VDSO, id, ("vdso", 0o644), &mut |mut copy| {
        copy.write_all(image)
    })
}

pub(super) fn save_kernel(bundle: &Path, id: &[u8]) -> io::Result<()> {
    save(bundle, KERNEL, id, ("kallsyms", 0o600), &mut |mut copy| {
        io::copy(&mut &File::open("/proc/kallsyms")?, &mut copy).map(drop)
    })
}

/// The copy gets its name only once `fill` has vouched for it.
fn save(
    bundle: &Path,
    path: &[u8],
    id: &[u8],
    (name, mode): (&str, u32),
    fill: &mut dyn FnMut(&File) -> io::Result<()>,
) -> io::Result<()> {
    let id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let entry = Path::new(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path))).join(&id);
    let folder = bundle.join(&entry);
    fs::create_dir_all(&folder)?;
    let draft = folder.join(format!("{name}.{}", std::process::id()));
    let mut options = File::options();
    let copy = options
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(&draft)?;
    fill(&copy)
        .and_then(|()| fs::rename(&draft, folder.join(name)))
        .inspect_err(|_| _ = fs::remove_file(&draft))?;
    let links = bundle.join(".build-id").join(&id[..2]);
    fs::create_dir_all(&links)?;
    match symlink(Path::new("../..").join(entry), links.join(&id[2..])) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}
