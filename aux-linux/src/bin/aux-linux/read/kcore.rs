//! The folder that `perf record --kcore` makes: a recording, with an image of its kernel.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use aux_perfdata::privacy::{PRIVATE_FOLDER, create_private_folder};
use aux_perfdata::read::extract::create_new;
use aux_store::output::{Claim, Kept};

const RECORDING: &str = "data";
/// The host's image is in a folder of this name, and each guest's in one that starts so.
const IMAGE: &str = "kcore_dir";

/// The recording in `path`, if that is such a folder.
pub(super) fn recording_in(path: &Path) -> Option<PathBuf> {
    Some(path.join(RECORDING)).filter(|file| file.is_file())
}

/// The names of the images in `folder`.
pub(super) fn images(folder: &Path) -> Vec<PathBuf> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = names.map(|entry| entry.file_name());
    let images = names.filter(|name| name.as_encoded_bytes().starts_with(IMAGE.as_bytes()));
    images.map(PathBuf::from).collect()
}

/// Such a folder in the making, which is removed unless it is kept.
pub(super) struct Draft {
    claim: Claim,
    folder: TempDir,
    pub recording: File,
}

impl Draft {
    /// It starts with the images of `original`.
    pub fn new(original: &Path, path: &Path) -> io::Result<Self> {
        let claim = Claim::new(path)?;
        let folder = claim
            .draft_name()
            .permissions(Permissions::from_mode(PRIVATE_FOLDER))
            .tempdir_in(claim.folder())?;
        for image in images(original) {
            create_private_folder(&folder.path().join(&image))?;
            for entry in fs::read_dir(original.join(&image))? {
                let entry = entry?;
                let copy = folder.path().join(&image).join(entry.file_name());
                io::copy(&mut File::open(entry.path())?, &mut create_new(&copy)?)?;
            }
        }
        let recording = create_new(&folder.path().join(RECORDING))?;
        Ok(Self {
            claim,
            folder,
            recording,
        })
    }

    pub fn folder(&self) -> &Path {
        self.claim.folder()
    }

    /// One with no trace displaces nothing.
    pub fn keep(mut self, has_trace: bool) -> io::Result<Kept> {
        if !has_trace && self.claim.wanted().exists() {
            return Ok(Kept::default());
        }
        // Renaming a folder can replace nothing but an empty one.
        let (path, _) = self
            .claim
            .place(&mut |path| match path.symlink_metadata() {
                Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
                Err(_) => fs::rename(self.folder.path(), path),
            })?;
        self.folder.disable_cleanup(true);
        Ok(Kept {
            note: self.claim.explain(&path),
            path: Some(path),
        })
    }
}
