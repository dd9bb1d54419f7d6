//! The thread that takes blocks from staging to the output, and then completes the file.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use zerocopy::IntoBytes;

use super::binaries::Binaries;
use super::catalog::Catalog;
use super::output::Output;
use super::staging::{Block, EmptyingEnd};
use super::storage::{BATCH, Storage};
use aux_perfdata::description::{Description, Programs};
use aux_perfdata::encode::write_features;
use aux_perfdata::index::Index;
use aux_perfdata::layout::{FileHeader, Section};
use aux_share::{Deputy, Favour, Helper, WRITER, in_own_session};

pub(super) struct Writer {
    pub storage: Storage,
    pub catalog: Catalog,
    /// These two are `None` for a stream.
    pub output: Option<Output>,
    pub header: Option<FileHeader>,
    /// The features' size without the index and the build ids.
    pub fixed_features: u64,
    pub programs: Option<Arc<dyn Programs>>,
    pub sync: bool,
    /// False while the file before this one in a series has the name.
    pub is_name_free: Arc<AtomicBool>,
    /// Why the output ended early.
    pub failure: Option<io::Error>,
    pub deleter: Option<Helper<()>>,
}

/// The size of the features that `description` makes, without the index, the build ids and the BPF programs.
pub(super) fn fixed_features(description: &Description) -> u64 {
    let features = description.features().0;
    let bodies: usize = features.iter().map(|(_, body)| body.len()).sum();
    (bodies + (features.len() + 3) * size_of::<Section>()) as u64
}

impl Writer {
    pub fn run(mut self, mut staging: EmptyingEnd, favour: Favour) -> Self {
        favour.outweigh();
        let needs_group = favour == Favour::RankInSessions;
        if needs_group && self.output.is_some() {
            in_own_session(|| self.empty(&mut staging));
            return self;
        }
        // The wait for a stream's reader reads our signals, which no other session can.
        if needs_group {
            self.storage.deputy = Deputy::start(WRITER);
        }
        self.empty(&mut staging);
        self
    }

    fn empty(&mut self, staging: &mut EmptyingEnd) {
        let (mut batch, mut is_published) = (Vec::with_capacity(BATCH), false);
        while staging.next_batch(&mut batch) {
            if self.failure.is_some() {
                batch
                    .iter()
                    .for_each(|block| self.catalog.scan(block.bytes()));
            } else if let Err(cause) = self.store(&batch, staging.is_behind()) {
                self.failure = Some(cause);
                self.catalog.start_discarding();
                staging.report_failure();
            }
            staging.give_back(&mut batch);
            if self.catalog.has_trace()
                && self.is_name_free.load(Ordering::SeqCst)
                && !std::mem::replace(&mut is_published, true)
            {
                self.publish();
            }
        }
    }

    fn publish(&mut self) {
        let Some(output) = &mut self.output else {
            return;
        };
        // Deleting a large file takes longer than staging lasts.
        let delete = |displaced| Helper::spawn("aux-delete", || drop(displaced)).ok();
        self.deleter = output.publish().and_then(delete);
        if self.sync {
            // The file's name must survive a power cut too.
            let _ = File::open(output.folder()).and_then(|folder| folder.sync_all());
        }
    }

    fn store(&mut self, batch: &[Block], is_behind: bool) -> io::Result<()> {
        // As many blocks as leave room for the features.
        let (mut room, mut fitting) = (Ok(()), 0);
        let mut bytes = self.features_size();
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

    fn features_size(&self) -> u64 {
        let catalog = &self.catalog;
        let build_ids = catalog
            .binaries
            .as_deref()
            .map_or(0, Binaries::feature_bytes);
        let programs = self.programs.as_deref().map_or(0, Programs::feature_bytes);
        self.fixed_features + Index::len_for(catalog.chunks) + build_ids + programs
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
    pub fn finish(
        &mut self,
        description: &Description,
        late: [(u8, Vec<u8>); 2],
    ) -> io::Result<u64> {
        let (Some(mut header), Some(index)) = (self.header, self.catalog.index.take()) else {
            return Ok(self.storage.offset);
        };
        let end = self.catalog.boundary;
        let file = self.storage.plain_file();
        file.write_all_at(&description.opening_records(), header.data.offset)?;
        if self.failure.is_some() {
            self.write_header(end, [0; 4])?;
        }

        let mut features = description.features();
        for (bit, body) in late.into_iter().filter(|(_, body)| !body.is_empty()) {
            features.add(bit, body);
        }
        header.data.size = end - header.data.offset;
        let mut file = self.storage.plain_file();
        let size = file.seek(SeekFrom::Start(end)).and_then(|_| {
            write_features(&mut BufWriter::new(file), &mut header, &features.0, index)
        });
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
