//! The thread that takes blocks from staging to the output, and then completes the file.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use zerocopy::IntoBytes;

use super::binaries::Binaries;
use super::catalog::Catalog;
use super::staging::{Block, Outlet};
use super::storage::{BATCH, Storage};
use crate::perfdata::description::Description;
use crate::perfdata::encode::feature_table;
use crate::perfdata::index::Index;
use crate::perfdata::layout::{FileHeader, Section, feature};

pub(super) struct Writer<'f> {
    pub storage: Storage<'f>,
    pub catalog: Catalog<'f>,
    /// `None` for a pipe.
    pub header: Option<FileHeader>,
    /// The trailer's size without the index and the build ids.
    pub fixed_trailer: u64,
    pub sync: bool,
    /// Why the output ended early.
    pub failure: Option<io::Error>,
}

/// The size of the trailer that `description` makes, without the index and the build ids.
pub(super) fn fixed_trailer(description: &Description) -> u64 {
    let features = description.features();
    let bodies: usize = features.iter().map(|(_, body)| body.len()).sum();
    (bodies + (features.len() + 2) * size_of::<Section>()) as u64
}

impl Writer<'_> {
    /// Calls `on_first_trace` once trace has reached the output.
    pub fn run(&mut self, mut outlet: Outlet, on_first_trace: impl FnOnce()) {
        let mut on_first_trace = Some(on_first_trace);
        let mut batch = Vec::with_capacity(BATCH);
        while outlet.next_batch(&mut batch) {
            outlet.credit_drain();
            if self.failure.is_some() {
                batch
                    .iter()
                    .for_each(|block| self.catalog.scan(block.bytes()));
            } else if let Err(cause) = self.store(&batch, outlet.is_behind()) {
                self.failure = Some(cause);
                self.catalog.start_discarding();
                outlet.report_failure();
            }
            outlet.give_back(&mut batch);
            if let Some(call) = on_first_trace.take_if(|_| self.catalog.has_trace()) {
                call();
            }
        }
    }

    fn store(&mut self, batch: &[Block], is_behind: bool) -> io::Result<()> {
        // As many blocks as leave room for the trailer.
        let (mut room, mut fitting) = (Ok(()), 0);
        let mut bytes = self.trailer_size();
        while room.is_ok() && fitting < batch.len() {
            // A quarter more, for the index entries of the smallest chunks.
            bytes += batch[fitting].bytes().len() as u64 * 5 / 4;
            room = self.storage.reserve(bytes);
            fitting += usize::from(room.is_ok());
        }
        let written = self
            .storage
            .write_blocks(&batch[..fitting], is_behind)
            .and(room);

        let mut checkpoint = None;
        for block in batch {
            let reached = self
                .storage
                .offset
                .saturating_sub(block.offset)
                .min(block.bytes().len() as u64);
            let (stored, rest) = block.bytes().split_at(reached as usize);
            self.catalog.scan(stored);
            if !rest.is_empty() {
                self.catalog.start_discarding();
                self.catalog.scan(rest);
            } else if block.checkpoint {
                checkpoint = Some(self.catalog.boundary);
            }
        }
        written?;
        checkpoint.map_or(Ok(()), |end| self.write_header(end, [0; 4]))
    }

    fn trailer_size(&self) -> u64 {
        let catalog = &self.catalog;
        let build_ids = catalog.binaries.map_or(0, Binaries::feature_bytes);
        self.fixed_trailer + Index::len_for(catalog.chunks) + build_ids
    }

    /// Has the header say that the data ends at `end`. With `sync`, all that it describes is on the disk first.
    fn write_header(&mut self, end: u64, features: [u64; 4]) -> io::Result<()> {
        let Some(mut header) = self.header else {
            return Ok(());
        };
        header.data.size = end - header.data.offset;
        header.features = features;
        let file = self.storage.plain_file();
        let sync = || if self.sync { file.sync_data() } else { Ok(()) };
        sync()?;
        file.write_all_at(header.as_bytes(), 0)?;
        sync()
    }

    /// Completes a file with its features and index, and returns its size. Should that
    /// fail, the header describes the data alone, which perf decodes but for CoreSight.
    pub fn finish(&mut self, description: &Description, build_ids: Vec<u8>) -> io::Result<u64> {
        let (Some(mut header), Some(index)) = (self.header, self.catalog.index.take()) else {
            return Ok(self.storage.offset);
        };
        let end = self.catalog.boundary;
        let mut file = self.storage.plain_file();
        file.write_all_at(&description.opening_records(), header.data.offset)?;
        if self.failure.is_some() {
            self.write_header(end, [0; 4])?;
        }

        let mut features = description.features();
        if !build_ids.is_empty() {
            features.insert(0, (feature::BUILD_ID, build_ids));
        }
        let mut sizes: Vec<_> = features
            .iter()
            .map(|(bit, body)| (*bit, body.len() as u64))
            .collect();
        sizes.push((feature::AUXTRACE, index.body_len()));
        header.data.size = end - header.data.offset;
        let table = feature_table(&mut header, &sizes);
        let write_trailer = || {
            file.seek(SeekFrom::Start(end))?;
            let mut out = BufWriter::new(file);
            out.write_all(&table)?;
            features
                .iter()
                .try_for_each(|(_, body)| out.write_all(body))?;
            index.write_to(&mut out)?;
            out.stream_position()
        };
        let size = write_trailer();
        // This also gives back the room that was reserved and not used.
        self.storage
            .plain_file()
            .set_len(*size.as_ref().unwrap_or(&end))?;
        self.write_header(
            end,
            if size.is_ok() {
                header.features
            } else {
                [0; 4]
            },
        )?;
        size
    }
}
