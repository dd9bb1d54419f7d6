//! A recording with an image of its kernel, which perf wants as a folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub use aux_perfdata::layout::folder::{IMAGE, IMAGE_FILES, RECORDING};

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

/// Whether deleting the image at `path` would delete nothing else.
fn is_only_an_image(path: &Path) -> bool {
    let is_part = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| IMAGE_FILES.iter().any(|name| entry.file_name() == *name))
    };
    !path.is_symlink() && fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_part))
}

/// Renames `path`. A rename alone cannot replace a folder, nor put one in place of a file.
pub(super) fn replace(path: &Path, old: &Path) -> io::Result<()> {
    let images = images(old);
    if !old.is_symlink()
        && is_recording(old)
        && images.iter().all(|it| is_only_an_image(&old.join(it)))
    {
        fs::remove_dir_all(old)?;
    } else if path.is_dir() {
        let _ = fs::remove_file(old);
    }
    fs::rename(path, old)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_folder_that_holds_or_leads_to_anything_else_is_left_whole() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let files = [
            "new",
            "shared/kcore",
            "linked/data",
            "plain/data",
            "plain/kcore_dir/kcore",
            "plain/kcore_dir/notes",
        ];
        for file in files {
            fs::create_dir_all(at(file).parent().unwrap()).unwrap();
            fs::write(at(file), "").unwrap();
        }
        std::os::unix::fs::symlink(at("shared"), at("linked/kcore_dir")).unwrap();
        for old in ["linked", "plain"] {
            replace(&at("new"), &at(old)).unwrap_err();
        }
        assert!(files.iter().all(|file| at(file).exists()));
        fs::remove_file(at("plain/kcore_dir/notes")).unwrap();
        replace(&at("new"), &at("plain")).unwrap();
        assert!(at("plain").is_file());
    }
}
