//! Opening the destination without harming an earlier recording.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::{Error, Result};

pub(super) struct Output {
    pub file: File,
    /// Where a regular file is. Anything else gets perf's pipe format.
    pub path: Option<PathBuf>,
    /// Where the file that was there has gone.
    earlier: Option<PathBuf>,
}

pub(crate) fn is_standard_output(path: &Path) -> bool {
    path.as_os_str() == "-"
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let stream = |file| Self {
            file,
            path: None,
            earlier: None,
        };
        if is_standard_output(path) {
            if io::stdout().is_terminal() {
                return Err(Error::usage(
                    "-o - writes binary data; pipe it to a program or redirect it to a file",
                ));
            }
            return Ok(stream(
                io::stdout()
                    .as_fd()
                    .try_clone_to_owned()
                    .context("use standard output")?
                    .into(),
            ));
        }
        let refused = |cause: io::Error| {
            Error::usage(format!(
                "cannot write to {path:?}: {cause}; choose another file with -o"
            ))
        };
        let existing = fs::metadata(path).ok();
        if existing
            .as_ref()
            .is_some_and(|existing| !existing.is_file())
        {
            return OpenOptions::new()
                .write(true)
                .open(path)
                .map(stream)
                .map_err(refused);
        }
        // A link stays, and the file that it leads to is replaced.
        let path = fs::canonicalize(path)
            .or_else(|_| std::path::absolute(path))
            .map_err(refused)?;
        let mut earlier = None;
        match existing {
            Some(existing) if existing.len() > 0 => {
                let old = earlier.insert(path.with_added_extension("old"));
                fs::rename(&path, old).map_err(refused)?;
            }
            Some(_) => fs::remove_file(&path).map_err(refused)?,
            None => {}
        }
        match OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
        {
            Ok(file) => Ok(Self {
                file,
                path: Some(path),
                earlier,
            }),
            Err(cause) => {
                let _ = earlier.map(|old| fs::rename(old, &path));
                Err(refused(cause))
            }
        }
    }

    /// Removes a file that holds no trace, and puts the earlier recording back.
    pub fn discard(&self) {
        let _ = match (&self.path, &self.earlier) {
            (Some(path), Some(old)) => fs::rename(old, path),
            (Some(path), None) => fs::remove_file(path),
            (None, _) => Ok(()),
        };
    }
}
