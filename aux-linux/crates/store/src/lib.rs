//! From a [`Sink`](aux_perfdata::sink::Sink) to a perf.data: framer → staging → writer.
//!
//! The framer runs on the caller's thread, and nothing waits for storage while staging lasts. The
//! writer has a thread of its own. Neither touches a ring.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

mod binaries;
mod catalog;
mod flow;
mod framer;
pub mod output;
#[cfg(feature = "compress")]
mod packer;
mod route;
#[cfg(feature = "flight")]
mod series;
mod settings;
mod staging;
mod storage;
mod writer;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use aux_base::mention::{BUNDLE, KERNEL_IMAGE, MAX_SIZE, OUTPUT};
use aux_base::{Bytes, Context, Error, Result, counted};
use aux_core::{AttrFlags, Gap, GapKind, Position};
use aux_perfdata::description::{Description, Programs};
use aux_perfdata::encode::{EventDesc, file_start};
use aux_perfdata::index::Index;
use aux_perfdata::layout::{Auxtrace, feature};
use aux_perfdata::privacy::create_private_folder;
use aux_share::{Helper, WRITER};

pub use self::binaries::Mapping;
use self::binaries::Seeker;
use self::catalog::Catalog;
use self::framer::{Framer, LAST_MARKS_ROOM};
use self::output::{Kept, Output, Stream};
#[cfg(feature = "flight")]
pub use self::series::{Series, Shape};
pub use self::settings::Settings;
use self::storage::Storage;
pub use self::storage::{GivesUp, Io};
use self::writer::Writer;

/// What a size limit keeps for build ids.
const BUILD_ID_ROOM: u64 = 4096;

/// A recording's output. Its descriptor is signalled when the writer has made room that was
/// wanted, or has failed. Dropped unfinished, it is left as a killed recorder would leave it.
pub struct Store {
    /// Dropped first, which ends the threads.
    framer: Framer,
    writer: Helper<Writer>,
    /// `None` if build ids are not wanted. The files of a series share one.
    seeker: Option<Arc<Seeker>>,
    _stream: Option<Stream>,
    image_folder: Option<PathBuf>,
    settings: Settings,
    description: Description,
}

/// What reached the output.
#[derive(Debug, Default)]
pub struct Stored {
    /// Of a series: its newest files, oldest first, and how many it has had.
    pub series: Option<(Vec<PathBuf>, u64)>,
    /// `None` for a stream, for a file with no trace that was dropped, and for one that was moved.
    pub path: Option<PathBuf>,
    /// Whether it had no trace, and was dropped.
    pub dropped: bool,
    pub file_bytes: u64,
    /// The sum of the chunks' sizes, padding included.
    pub trace_bytes: u64,
    pub chunks: u64,
    /// The chunks are PT's, and hold no flow.
    pub only_status: bool,
    /// The first chunk that did not reach the output, and the size of all such.
    discarded: Option<(Auxtrace, u64)>,
    pub size_limit_reached: bool,
    /// Why the recording ended early. What came before it is in the output.
    pub failure: Option<Error>,
    pub notes: Vec<String>,
}

impl Stored {
    /// The trace that did not reach the output, as a gap found at `time`.
    pub fn unwritten(&self, time: u64) -> Option<Gap> {
        let (chunk, bytes) = self.discarded?;
        let (cpu, position) = (chunk.cpu.try_into().ok(), Position(chunk.offset));
        Some(Gap::new(GapKind::WriteFailed, cpu, position, time).of(bytes))
    }
}

impl Store {
    /// Opens the output, and starts its threads. Each chunk gets a reading of `clock`, which is that
    /// of the trace's own timestamps: perf takes their top bits from it.
    pub fn create(
        settings: Settings,
        #[cfg_attr(not(feature = "compress"), expect(unused_mut))] mut description: Description,
        clock: fn() -> u64,
        gives_up: GivesUp,
    ) -> Result<Self> {
        #[cfg(feature = "compress")]
        if let Some(level) = settings.compression {
            (description.extras.features).add(feature::COMPRESSED, packer::feature(level));
        }
        let seeker = (settings.build_ids).then(|| Arc::new(Seeker::start(&settings)));
        Self::open(settings, description, clock, gives_up, seeker, None)
    }

    /// A later file of a series is told when its name is free, and displaces nothing.
    fn open(
        settings: Settings,
        description: Description,
        clock: fn() -> u64,
        gives_up: GivesUp,
        seeker: Option<Arc<Seeker>>,
        is_name_free: Option<Arc<AtomicBool>>,
    ) -> Result<Self> {
        let staging_bytes = settings.checked_staging()?;
        // At least the largest record.
        let sideband_bytes = (staging_bytes / 8).max(64 << 10);
        let (header, file_start) = file_start(&description.events, description.formats());
        let (pipe_start, opening) = (description.pipe_start(), description.opening_records());
        let fixed_features = writer::fixed_features(&description);
        let least = (file_start.len().max(pipe_start.len()) + opening.len()) as u64
            + fixed_features
            + 2 * BUILD_ID_ROOM;
        if let Some(max) = settings.max_bytes.filter(|max| *max < least) {
            let (max, least) = (Bytes(max), Bytes(least.next_multiple_of(1024)));
            return Err(Error::usage(format!(
                "{MAX_SIZE} {max} leaves no room for trace; give at least {least}"
            )));
        }
        let sample_room = usize::from(description.extras.has_samples) * (staging_bytes / 2);
        let blocks = staging::reserve(staging_bytes - sideband_bytes + sample_room).context(
            format_args!("reserve {} of staging", Bytes(settings.staging_bytes)),
        )?;
        if let Some(bundle) = &settings.bundle {
            let made = create_private_folder(&bundle.join(".build-id"));
            made.map_err(|cause| {
                Error::usage(format!("cannot make the bundle {bundle:?}: {cause}"))
            })?;
        }

        let write_failed = format_args!("write to {:?}", settings.output);
        let is_first = is_name_free.is_none();
        let stream = is_first
            .then(|| Stream::open(&settings.output))
            .transpose()?
            .flatten();
        let (output, file, start) = match &stream {
            Some(_) if settings.kernel_image => {
                return Err(Error::usage(format!(
                    "{KERNEL_IMAGE} makes a folder, so {OUTPUT} cannot be a stream; {BUNDLE} saves the image apart"
                )));
            }
            Some(stream) => (None, stream.file.try_clone(), pipe_start),
            None => {
                let create = match (settings.kernel_image, is_first) {
                    (true, _) => Output::create_folder,
                    (_, true) => Output::create,
                    _ => Output::beside,
                };
                let output = create(&settings.output)?;
                let file = output.file();
                (Some(output), file, file_start)
            }
        };
        let start = [start, opening].concat();
        let mut storage = Storage::new(
            file.context(write_failed)?,
            output.is_some(),
            settings.io,
            gives_up,
        );
        (storage
            .reserve(least)
            .and_then(|()| storage.write_cached(&start)))
        .context(write_failed)?;

        let binaries = seeker.as_ref().map(|seeker| seeker.binaries.clone());
        let index = output.as_ref().map(|output| Index::new(output.folder()));
        let draft_folder = output.as_ref().and_then(Output::draft_folder);
        let image_folder = draft_folder.map(|folder| folder.join(output::folder::IMAGE));
        let writer = Writer {
            storage,
            catalog: Catalog::new(&description, start.len() as u64, index, binaries),
            header: output.as_ref().map(|_| header),
            output,
            fixed_features,
            programs: description.extras.programs.clone(),
            sync: settings.sync,
            is_name_free: is_name_free.unwrap_or_else(|| Arc::new(AtomicBool::new(true))),
            failure: None,
            deleter: None,
        };
        let (mut filling, emptying) =
            staging::split(blocks, start.len() as u64).context("make an eventfd")?;
        let favour = settings.favour;
        let write = move || writer.run(emptying, favour);
        let writer = Helper::spawn(WRITER, write).context("start the writer")?;
        filling.writer.0 = writer.thread();
        let cap =
            (settings.max_bytes).map(|max| max - fixed_features - BUILD_ID_ROOM - LAST_MARKS_ROOM);
        let attr = description.events[0].attr;
        let mut framer = Framer::new(filling, sideband_bytes, attr, clock, cap);
        framer.sample_room = sample_room;
        if !description.extras.is_traceless {
            framer.begin_marks();
        }
        #[cfg(feature = "compress")]
        if let Some(level) = settings.compression {
            // Its first mark must precede all trace.
            framer.end_chunk_waiting();
            let packer = packer::Packer::start(level, &description);
            framer.packer = Some(packer.context("start the compressor")?);
        }
        Ok(Self {
            framer,
            image_folder,
            writer,
            seeker,
            _stream: stream,
            settings,
            description,
        })
    }

    /// Where an image of the kernel belongs, if that is traced. Ask before any trace is written.
    pub fn image_folders(&self) -> Vec<PathBuf> {
        let bundle = self
            .settings
            .bundle
            .as_deref()
            .filter(|_| self.traces_kernel());
        let in_bundle = bundle.and_then(binaries::image_folder);
        self.image_folder.iter().cloned().chain(in_bundle).collect()
    }

    fn traces_kernel(&self) -> bool {
        let sees_it = |event: &EventDesc| !event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
        self.description.events.iter().any(sees_it)
    }

    /// How much of staging awaits the writer.
    pub fn staged_percent(&self) -> u8 {
        self.framer.staging.staged_percent()
    }

    /// Completes the output. If the source ended in a `failure` before any trace was stored, that
    /// is the result, and nothing is displaced. A later one is in [`Stored::failure`].
    pub fn finish(mut self, failure: Option<Error>) -> Result<Stored> {
        let kernel = self.traces_kernel();
        let size_limit_reached = self.framer.close();
        let mut writer = self.writer.join();
        let failure = match failure {
            Some(error) if writer.catalog.chunks == 0 && !writer.catalog.has_trace() => {
                return Err(error);
            }
            failure => failure,
        };
        let (settings, catalog) = (&self.settings, &writer.catalog);
        self.description.header.set_trace_ids(&catalog.hardware_ids);
        let used = catalog.boundary + writer.fixed_features + Index::len_for(catalog.chunks);
        let room = (settings.max_bytes).map_or(u64::MAX, |max| max.saturating_sub(used));
        let (build_ids, mut notes) = (self.seeker).map_or_else(Default::default, |seeker| {
            seeker.binaries.listing(kernel, room)
        });
        let (mut programs, missed) = (writer.programs.as_deref())
            .map(Programs::feature)
            .unwrap_or_default();
        if (programs.len() + build_ids.len()) as u64 > room {
            programs.clear();
            notes.push(format!(
                "{MAX_SIZE} left no room for the code of BPF programs, so perf cannot decode it"
            ));
        } else if missed > 0 {
            let missed = counted(missed, "BPF program");
            notes.push(format!(
                "the file lacks the code of {missed}, gone or out of reach before we could read it"
            ));
        }

        let late = [
            (feature::BUILD_ID, build_ids),
            (feature::BPF_PROG_INFO, programs),
        ];
        let finished = writer.finish(&self.description, late);
        let (catalog, is_file) = (&writer.catalog, writer.output.is_some());
        let (kept, unkept) = match writer.output {
            Some(output) if catalog.has_trace() => output
                .finish()
                .map_or_else(|error| (Kept::default(), Some(error)), |kept| (kept, None)),
            Some(output) if settings.keep_if_empty => (output.finish_empty(), None),
            _ => (Kept::default(), None),
        };
        // A name that is about to change needs no explaining.
        notes.extend(
            kept.note
                .filter(|_| !settings.stamped || kept.path.is_none()),
        );
        let file_bytes = *finished.as_ref().unwrap_or(&catalog.boundary);
        let written = writer.failure.map_or(finished.map(drop), Err);
        let write_failure = written
            .context(format_args!("write to {:?}", settings.output))
            .err();
        Ok(Stored {
            series: None,
            dropped: is_file && !catalog.has_trace() && kept.path.is_none(),
            path: kept.path,
            file_bytes,
            trace_bytes: catalog.trace_bytes,
            chunks: catalog.chunks,
            only_status: catalog.flow != flow::FlowSearch::Ended,
            discarded: catalog.discarded,
            size_limit_reached,
            failure: unkept.or(failure).or(write_failure),
            notes,
        })
    }
}

impl AsFd for Store {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.framer.staging.room_made()
    }
}
