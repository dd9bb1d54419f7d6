//! A recording with an image of its kernel, which perf wants as a folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub use aux_perfdata::layout::folder::{IMAGE, RECORDING};

/// The recording in `path`, if that is a folder with one.
pub fn recording_in(path: &Path) -> Option<PathBuf> {
    Some(path.join(RECORDING)).filter(|file| file.is_file())
}

/// The names of the images in `folder`.
pub fn images(folder: &Path) -> Vec<PathBuf> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = names.map(|entry| entry.file_name());
    let images = names.filter(|name| name.as_encoded_bytes().starts_with(IMAGE.as_bytes()));
    images.map(PathBuf::from).collect()
}

/// Whether `path` is such a folder, and holds nothing else.
pub fn is_recording(path: &Path) -> bool {
    let images = images(path).len();
    images > 0
        && recording_in(path).is_some()
        && fs::read_dir(path).is_ok_and(|all| all.count() == images + 1)
}

/// Renames `path`. A rename alone cannot replace a folder, nor put one in place of a file.
pub(super) fn replace(path: &Path, old: &Path) -> io::Result<()> {
    if !old.is_symlink() && is_recording(old) {
        for image in images(old) {
            for file in ["kcore", "kallsyms", "modules"] {
                let _ = fs::remove_file(old.join(&image).join(file));
            }
            fs::remove_dir(old.join(image))?;
        }
        fs::remove_file(old.join(RECORDING))?;
        fs::remove_dir(old)?;
    } else if path.is_dir() {
        let _ = fs::remove_file(old);
    }
    fs::rename(path, old)
}
