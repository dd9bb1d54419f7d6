//! Where a recording goes, and how.

use std::path::PathBuf;

use aux_base::mention::STAGING;
use aux_base::{Bytes, Error, Result, Switch};
use aux_share::Favour;

use crate::Io;

const MIN_STAGING: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct Settings {
    pub output: PathBuf,
    pub staging_bytes: u64,
    pub max_bytes: Option<u64>,
    pub io: Io,
    pub sync: bool,
    /// For the writer.
    pub favour: Favour,
    pub build_ids: bool,
    pub bundle: Option<PathBuf>,
    /// Whether a file with no trace is kept, where it displaces nothing.
    pub keep_if_empty: bool,
    /// Where a snapshot that nobody asked for keeps its binaries, if there is no bundle.
    pub cache: Option<PathBuf>,
    /// Whether the output is a folder, with room for an image of the kernel.
    pub kernel_image: bool,
    /// zstd's level for the records.
    #[cfg(feature = "compress")]
    pub compression: Option<i32>,
    /// These three are for a `Series`.
    pub switch: Option<Switch>,
    pub most_files: Option<u32>,
    pub stamped: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            output: "perf.data".into(),
            staging_bytes: 8 << 20,
            max_bytes: None,
            io: Io::default(),
            sync: false,
            favour: Favour::None,
            build_ids: true,
            bundle: None,
            keep_if_empty: true,
            cache: None,
            kernel_image: false,
            #[cfg(feature = "compress")]
            compression: None,
            switch: None,
            most_files: None,
            stamped: false,
        }
    }
}

impl Settings {
    pub fn check_compression(&self) -> Result<()> {
        #[cfg(feature = "compress")]
        if let Some(level) = self.compression.filter(|level| !(1..=22).contains(level)) {
            let setting = aux_base::mention::COMPRESSION;
            return Err(Error::usage(format!(
                "{setting} is a level from 1 to 22, not {level}"
            )));
        }
        Ok(())
    }

    /// The size of staging, if it is within our limits.
    pub fn checked_staging(&self) -> Result<usize> {
        let most = (u64::from(u32::MAX) + 1).min(isize::MAX as u64 / 2 + 1);
        if !(MIN_STAGING..=most).contains(&self.staging_bytes) {
            let (bytes, least, most) = (Bytes(self.staging_bytes), Bytes(MIN_STAGING), Bytes(most));
            return Err(Error::usage(format!(
                "{STAGING} {bytes} is not between {least} and {most}"
            )));
        }
        Ok(self.staging_bytes as usize)
    }
}
