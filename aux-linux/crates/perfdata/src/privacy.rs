//! Who may read what we write.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Trace shows all that a program did, so whatever comes of it is for its owner alone.
pub const PRIVATE: u32 = 0o600;
pub const PRIVATE_FOLDER: u32 = 0o700;

/// Makes `path` and those of its parents that are missing.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(PRIVATE_FOLDER)
        .create(path)
}
