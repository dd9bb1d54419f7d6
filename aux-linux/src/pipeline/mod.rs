//! From rings to a perf.data: drain → staging → writer.
//!
//! The drain runs on the caller's thread, and no ring waits for storage while staging
//! lasts. The writer has a thread of its own and never touches a ring.

mod binaries;
mod catalog;
pub(crate) mod clue;
mod drain;
mod flow;
#[cfg(feature = "unstable-harness")]
pub mod harness;
mod lane;
mod progress;
mod staging;
mod storage;
mod writer;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use aux_core::{Gap, GapKind, Ledger, Position};
pub(crate) use drain::Drain;
pub(crate) use lane::Lane;
#[cfg(feature = "cli")]
pub(crate) use {progress::Progress, storage::Io};

use self::binaries::Binaries;
use self::catalog::Catalog;
use self::drain::{LAST_MARKS_ROOM, LISTED_GAPS};
use self::storage::Storage;
use self::writer::Writer;
use crate::endings::Endings;
use crate::output::{self, Kept, Output, Stream};
use crate::perfdata::description::Description;
use crate::perfdata::encode::file_start;
use crate::perfdata::index::Index;
use crate::plan::Bytes;
use crate::sys::mapping::LazyMemory;
use crate::{Error, Result};
use aux_base::Context;
use aux_core::AttrFlags;

/// How often a source should sweep its lanes and take a checkpoint.
pub(crate) const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(200);
const MIN_STAGING: u64 = 256 << 10;
/// What a size limit keeps for build ids.
const BUILD_ID_ROOM: u64 = 4096;

/// Where a recording goes, and how.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub output: PathBuf,
    pub staging_bytes: u64,
    /// The most that staging gathers before the writer gets it.
    pub block_bytes: usize,
    pub max_bytes: Option<u64>,
    pub io: storage::Io,
    pub sync: bool,
    pub build_ids: bool,
    pub bundle: Option<PathBuf>,
    /// Whether a file with no trace is kept, where it displaces nothing.
    pub keep_if_empty: bool,
    pub progress: Option<progress::Show>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            output: "perf.data".into(),
            staging_bytes: 8 << 20,
            block_bytes: staging::LARGEST_BLOCK,
            max_bytes: None,
            io: storage::Io::default(),
            sync: false,
            build_ids: true,
            bundle: None,
            keep_if_empty: true,
            progress: None,
        }
    }
}

impl Settings {
    /// The size of staging, if it is within our limits.
    pub fn checked_staging(&self) -> Result<usize> {
        let most = (u64::from(u32::MAX) + 1).min(isize::MAX as u64 / 2 + 1);
        if !(MIN_STAGING..=most).contains(&self.staging_bytes) {
            let (bytes, least, most) = (Bytes(self.staging_bytes), Bytes(MIN_STAGING), Bytes(most));
            return Err(Error::usage(format!(
                "--staging {bytes} is not between {least} and {most}"
            )));
        }
        Ok(self.staging_bytes as usize)
    }
}

/// What reached the output.
#[derive(Debug)]
pub(crate) struct Stored {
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
    pub ledger: Ledger<LISTED_GAPS>,
    pub duration: Duration,
    pub size_limit_reached: bool,
    /// Why the recording ended early. What came before it is in the output.
    pub failure: Option<Error>,
    pub notes: Vec<String>,
}

/// Opens the output, lets `source` feed a [`Drain`], and completes the output.
///
/// If `source` fails before any trace was stored, so does this. A later failure is in
/// [`Stored::failure`]. `endings` can end the wait for a stream's reader.
pub(crate) fn run(
    settings: &Settings,
    mut description: Description,
    endings: Option<&Endings>,
    source: impl FnOnce(&mut Drain) -> Result<()>,
) -> Result<Stored> {
    let (mut memory, sideband_bytes) = staging_memory(settings.checked_staging()?)?;
    let link = staging::Link::new().context("make an eventfd")?;
    let (header, file_start) = file_start(&description.events);
    let (pipe_start, opening) = (description.pipe_start(), description.opening_records());
    let fixed_trailer = writer::fixed_trailer(&description);
    let least = (file_start.len().max(pipe_start.len()) + opening.len()) as u64
        + fixed_trailer
        + 2 * BUILD_ID_ROOM;
    if let Some(max) = settings.max_bytes.filter(|max| *max < least) {
        let (max, least) = (Bytes(max), Bytes(least.next_multiple_of(1024)));
        return Err(Error::usage(format!(
            "--max-size {max} leaves no room for trace; give at least {least}"
        )));
    }
    if let Some(bundle) = &settings.bundle {
        let made = output::create_private_folder(&bundle.join(".build-id"));
        made.map_err(|cause| Error::usage(format!("cannot make the bundle {bundle:?}: {cause}")))?;
    }

    let write_failed = format_args!("write to {:?}", settings.output);
    let stream = Stream::open(&settings.output)?;
    let (mut output, file) = match &stream {
        Some(stream) => (None, stream.file.try_clone()),
        None => {
            let output = Output::create(&settings.output)?;
            let file = output.file();
            (Some(output), file)
        }
    };
    let file = file.context(write_failed)?;
    let folder = output.as_ref().map(|output| output.folder().to_owned());
    let folder = folder.as_deref();
    let start = [
        if folder.is_some() {
            file_start
        } else {
            pipe_start
        },
        opening,
    ]
    .concat();
    let binaries = Binaries::new(settings.bundle.as_deref());
    let binaries = settings.build_ids.then_some(&binaries);
    let mut writer = Writer {
        storage: Storage::new(&file, folder.is_some(), settings.io, endings),
        catalog: Catalog::new(
            &description,
            start.len() as u64,
            folder.map(Index::new),
            binaries,
        ),
        header: folder.map(|_| header),
        fixed_trailer,
        sync: settings.sync,
        failure: None,
    };
    let begun = writer
        .storage
        .reserve(least)
        .and_then(|()| writer.storage.write_cached(&start));
    begun.context(write_failed)?;

    let counters = progress::Counters::default();
    let (mut inlet, outlet) = staging::split(
        memory.bytes(),
        settings.block_bytes,
        start.len() as u64,
        &link,
    );
    let cap = settings
        .max_bytes
        .map(|max| max - fixed_trailer - BUILD_ID_ROOM - LAST_MARKS_ROOM);
    let drained = thread::scope(|scope| {
        let helper = |name: &str| {
            thread::Builder::new()
                .name(name.into())
                .stack_size(256 << 10)
        };
        let output = &mut output;
        let publish = move || {
            // Deleting a large file takes longer than staging lasts.
            if let Some(displaced) = output.as_mut().and_then(Output::publish) {
                let _ = helper("aux-delete").spawn_scoped(scope, || drop(displaced));
            }
            if let Some(folder) = folder.filter(|_| settings.sync) {
                // The file's name must survive a power cut too.
                let _ = std::fs::File::open(folder).and_then(|folder| folder.sync_all());
            }
        };
        let writer = &mut writer;
        let writing = helper("aux-writer").spawn_scoped(scope, move || {
            writer.run(outlet, publish);
            binaries.inspect(|binaries| binaries.close());
        });
        inlet.writer = Some(writing.context("start the writer")?.thread().clone());
        // Without this thread, the files are sought at the end.
        let _ = binaries
            .map(|binaries| helper("aux-binaries").spawn_scoped(scope, move || binaries.seek()));
        let (counters, link, staging_bytes) = (
            &counters,
            &link,
            settings.staging_bytes as usize - sideband_bytes,
        );
        let show = |show| {
            helper("aux-progress")
                .spawn_scoped(scope, move || {
                    progress::run(show, counters, link, staging_bytes)
                })
                .ok()
        };
        let showing = settings.progress.and_then(show);

        let attr = description.events[0].attr;
        let mut drain = Drain::new(inlet, sideband_bytes, attr, counters, cap);
        drain.binaries = binaries;
        let result = source(&mut drain);
        let duration = drain.started.elapsed();
        counters.finished.store(true, Relaxed);
        showing.iter().for_each(|showing| showing.thread().unpark());
        Ok((result, duration, drain.close()))
    });
    let (failure, duration, (mut ledger, size_limit_reached)) = match drained {
        Ok((Err(error), ..)) | Err(error) if writer.catalog.chunks == 0 => return Err(error),
        drained => drained.map(|(result, duration, closed)| (result.err(), duration, closed))?,
    };

    description.facts.hardware_ids = std::mem::take(&mut writer.catalog.hardware_ids);
    let (build_ids, mut notes) = keep_binaries(settings, &description, &writer);
    let finished = writer.finish(&description, build_ids);
    let has_trace = writer.catalog.has_trace();
    let (kept, unkept) = match output {
        Some(output) if has_trace => output
            .finish()
            .map_or_else(|error| (Kept::default(), Some(error)), |kept| (kept, None)),
        Some(output) if settings.keep_if_empty => (output.finish_empty(), None),
        _ => (Kept::default(), None),
    };
    notes.extend(kept.note);
    if let Some((chunk, bytes)) = writer.catalog.discarded {
        let gap = Gap::new(
            GapKind::WriteFailed,
            chunk.cpu.try_into().ok(),
            Position(chunk.offset),
            duration.as_nanos() as u64,
        );
        ledger.log(gap.of(bytes));
    }
    let file_bytes = *finished.as_ref().unwrap_or(&writer.catalog.boundary);
    let write_failure = writer
        .failure
        .map_or(finished.map(drop), Err)
        .context(write_failed)
        .err();
    Ok(Stored {
        dropped: folder.is_some() && !has_trace && kept.path.is_none(),
        path: kept.path,
        file_bytes,
        trace_bytes: writer.catalog.trace_bytes,
        chunks: writer.catalog.chunks,
        only_status: writer.catalog.flow != flow::FlowSearch::Ended,
        ledger,
        duration,
        size_limit_reached,
        failure: unkept.or(failure).or(write_failure),
        notes,
    })
}

/// The memory for blocks, and how much of `bytes` is kept for sideband instead.
fn staging_memory(bytes: usize) -> Result<(LazyMemory, usize)> {
    // At least the largest record.
    let sideband = (bytes / 8).max(64 << 10);
    let memory = LazyMemory::new(bytes - sideband);
    Ok((
        memory.context(format_args!("reserve {} of staging", Bytes(bytes as u64)))?,
        sideband,
    ))
}

/// Completes the bundle if one is wanted. Returns the BUILD_ID feature, and what to tell the user.
fn keep_binaries(
    settings: &Settings,
    description: &Description,
    writer: &Writer,
) -> (Vec<u8>, Vec<String>) {
    let catalog = &writer.catalog;
    let Some(binaries) = catalog.binaries else {
        return Default::default();
    };
    let kernel = !description.events[0]
        .attr
        .flags
        .intersects(AttrFlags::EXCLUDE_KERNEL);
    let used = catalog.boundary + writer.fixed_trailer + Index::len_for(catalog.chunks);
    let room = settings
        .max_bytes
        .map_or(u64::MAX, |max| max.saturating_sub(used));
    binaries.finish(kernel, room)
}
