//! The AUXTRACE index, kept out of memory until the end of the file.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zerocopy::IntoBytes;

use super::layout::{Auxtrace, Section};

const ENTRIES_IN_MEMORY: usize = 2048;

/// The file offsets of the chunks so far.
pub struct Index {
    recent: Vec<Section>,
    spooled: u64,
    spool: Option<File>,
    folder: PathBuf,
}

impl Index {
    /// An empty index, which spills to a nameless file in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self {
            recent: Vec::with_capacity(ENTRIES_IN_MEMORY),
            spooled: 0,
            spool: None,
            folder: folder.to_owned(),
        }
    }

    /// Adds the chunk whose AUXTRACE record starts at `offset`.
    pub fn push(&mut self, offset: u64) {
        let size = size_of::<Auxtrace>() as u64;
        self.recent.push(Section { offset, size });
        // With the disk full the entries stay in memory, and the file is about to end.
        if self.recent.len().is_multiple_of(ENTRIES_IN_MEMORY) && self.spill().is_ok() {
            self.spooled += self.recent.len() as u64;
            self.recent.clear();
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        let spool = match &self.spool {
            Some(spool) => spool,
            None => self.spool.insert(tempfile::tempfile_in(&self.folder)?),
        };
        spool.write_all_at(
            self.recent.as_bytes(),
            self.spooled * size_of::<Section>() as u64,
        )
    }

    /// The size of the feature's body for `chunks` chunks.
    pub const fn len_for(chunks: u64) -> u64 {
        8 + chunks * size_of::<Section>() as u64
    }

    /// The size of the feature's body.
    pub fn body_len(&self) -> u64 {
        Self::len_for(self.chunks())
    }

    fn chunks(&self) -> u64 {
        self.spooled + self.recent.len() as u64
    }

    /// Writes the feature's body.
    pub fn write_to(self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(self.chunks().as_bytes())?;
        if let Some(mut spool) = self.spool {
            spool.rewind()?;
            io::copy(
                &mut spool.take(self.spooled * size_of::<Section>() as u64),
                out,
            )?;
        }
        out.write_all(self.recent.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_in_order_across_spills_and_without_a_spool() {
        let folder = tempfile::tempdir().unwrap();
        for folder in [folder.path(), &folder.path().join("absent")] {
            let mut index = Index::new(folder);
            (0..5000).for_each(|chunk| index.push(chunk * 8));
            assert_eq!(
                index.recent.len(),
                if folder.exists() { 5000 - 4096 } else { 5000 }
            );
            let (len, mut body) = (index.body_len(), Vec::new());
            index.write_to(&mut body).unwrap();
            let entries = (0..5000).flat_map(|chunk| [chunk * 8, 48]);
            let expected: Vec<u64> = [5000].into_iter().chain(entries).collect();
            assert_eq!(body, expected.as_bytes());
            assert_eq!(len, body.len() as u64);
        }
    }
}
