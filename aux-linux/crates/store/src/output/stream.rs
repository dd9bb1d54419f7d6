//! An output that is no regular file: a pipe, a socket or a device.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use aux_base::mention::OUTPUT;
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use super::{folder, is_same_file, refusal};
use aux_base::{Error, Result};

/// Writing to it never blocks, so that a signal can end the wait for its reader.
pub struct Stream {
    pub file: File,
    /// Standard output's are shared with whoever writes after us.
    flags_before: OFlags,
}

fn standard_output() -> io::Result<File> {
    rustix::stdio::stdout().try_clone_to_owned().map(File::from)
}

/// Whether `path` is `-`, or another name for it. Two uses of `/dev/null` cannot get mixed.
pub fn is_standard_output(path: &Path) -> bool {
    let is_alias = || -> io::Result<bool> {
        let (named, ours) = (fs::metadata(path)?, standard_output()?.metadata()?);
        let mixes = !ours.file_type().is_char_device() || io::stdout().is_terminal();
        Ok(mixes && is_same_file(&named, &ours))
    };
    path.as_os_str() == "-" || is_alias().unwrap_or(false)
}

/// If `path` is a FIFO, waits until it has a reader, who sees no end while the result is held.
pub fn await_reader(path: &Path) -> Option<File> {
    let is_fifo = fs::metadata(path).ok()?.file_type().is_fifo() && !is_standard_output(path);
    is_fifo.then(|| File::options().write(true).open(path).ok())?
}

impl Stream {
    /// `None` if `path` is for a regular file.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let file = if is_standard_output(path) {
            if io::stdout().is_terminal() {
                return Err(Error::usage(format!(
                    "{OUTPUT} - writes binary data; pipe it to a program or redirect it to a file"
                )));
            }
            standard_output()
        } else if fs::metadata(path).is_ok_and(|existing| !existing.is_file())
            && !folder::is_recording(path)
        {
            File::options().write(true).open(path)
        } else {
            return Ok(None);
        };
        let unblock = |file: File| {
            let flags_before = fcntl_getfl(&file)?;
            fcntl_setfl(&file, flags_before | OFlags::NONBLOCK)?;
            Ok(Some(Self { file, flags_before }))
        };
        file.and_then(unblock).map_err(|cause| refusal(path, cause))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = fcntl_setfl(&self.file, self.flags_before);
    }
}
