//! Opening the destination without harming an earlier recording.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::TempPath;

use crate::error::Context;
use crate::{Error, Result};

pub(super) struct Output {
    pub file: File,
    /// Where a regular file is. Anything else gets perf's pipe format.
    pub path: Option<PathBuf>,
    /// Where the file that was there has gone.
    earlier: Option<PathBuf>,
    /// The file that had that name, kept aside for as long as this recording may be discarded.
    displaced: Mutex<Option<TempPath>>,
}

pub(crate) fn is_standard_output(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// If `path` is a FIFO, waits until it has a reader, who sees no end while the result is held.
pub(crate) fn await_reader(path: &Path) -> Option<File> {
    let is_fifo = fs::metadata(path).ok()?.file_type().is_fifo();
    is_fifo.then(|| OpenOptions::new().write(true).open(path).ok())?
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let stream = |file| Self {
            file,
            path: None,
            earlier: None,
            displaced: Mutex::default(),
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
        let (mut earlier, mut displaced) = (None, None);
        match existing {
            Some(existing) if existing.len() > 0 => {
                let old = earlier.insert(path.with_added_extension("old"));
                displaced = set_aside(old);
                fs::rename(&path, &old)
                    .inspect_err(|_| put_back(displaced.take(), old))
                    .map_err(refused)?;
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
                displaced: Mutex::new(displaced),
            }),
            Err(cause) => {
                if let Some(old) = earlier {
                    restore(&path, &old, displaced);
                }
                Err(refused(cause))
            }
        }
    }

    /// Removes a file that holds no trace, and puts the earlier recording back.
    pub fn discard(&self) {
        match (&self.path, &self.earlier) {
            (Some(path), Some(old)) => restore(path, old, self.take_displaced()),
            (Some(path), None) => _ = fs::remove_file(path),
            (None, _) => {}
        }
    }

    /// The recording before the earlier one, which is deleted when this value is dropped.
    pub fn take_displaced(&self) -> Option<TempPath> {
        self.displaced.lock().ok()?.take()
    }
}

fn set_aside(old: &Path) -> Option<TempPath> {
    old.symlink_metadata().ok().filter(|file| !file.is_dir())?;
    let mut name = tempfile::Builder::new();
    let aside = name.prefix(old.file_name()?).tempfile_in(old.parent()?);
    let aside = aside.ok()?.into_temp_path();
    fs::rename(old, &aside).ok().map(|()| aside)
}

fn put_back(displaced: Option<TempPath>, old: &Path) {
    let _ = displaced.map(|file| file.persist_noclobber(old).map_err(|kept| kept.path.keep()));
}

fn restore(path: &Path, old: &Path, displaced: Option<TempPath>) {
    let _ = fs::rename(old, path);
    put_back(displaced, old);
}
