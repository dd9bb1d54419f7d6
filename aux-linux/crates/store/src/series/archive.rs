//! The finished files of a series: their names, their number and their totals.

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use aux_base::{Context, Error, Result};
use chrono::{DateTime, Local, TimeDelta};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::output::is_same_file;
use crate::{Settings, Store, Stored};

/// The most files that are remembered when none is to be deleted.
const MOST_LISTED: usize = 1024;
const MOST_NOTES: usize = 64;
const HUNDREDTH: TimeDelta = TimeDelta::milliseconds(10);

pub(super) struct Archive {
    base: PathBuf,
    most_files: Option<u32>,
    sync: bool,
    /// Oldest first, each as we left it.
    files: VecDeque<(PathBuf, Metadata)>,
    count: u64,
    last_stamp: Option<DateTime<Local>>,
    total: Stored,
}

impl Archive {
    pub fn new(settings: &Settings) -> Self {
        Self {
            base: settings.output.clone(),
            most_files: settings.most_files,
            sync: settings.sync,
            files: VecDeque::new(),
            count: 0,
            last_stamp: None,
            total: Stored {
                only_status: true,
                ..Stored::default()
            },
        }
    }

    /// Finishes `store`, whose source may have ended in a `failure`, and gives it its last name.
    pub fn add(&mut self, store: Store, failure: Option<Error>) {
        let now = Local::now();
        let stored = store.finish(failure).unwrap_or_else(|failure| Stored {
            only_status: true,
            failure: Some(failure),
            ..Stored::default()
        });
        let named = (stored.path.as_deref()).and_then(|path| self.keep(path, now).err());
        let total = &mut self.total;
        total.file_bytes += if stored.dropped { 0 } else { stored.file_bytes };
        total.trace_bytes += stored.trace_bytes;
        total.chunks += stored.chunks;
        total.only_status &= stored.only_status;
        total.size_limit_reached |= stored.size_limit_reached;
        if let Some((chunk, bytes)) = stored.discarded {
            total.discarded.get_or_insert((chunk, 0)).1 += bytes;
        }
        total.failure = total.failure.take().or(stored.failure).or(named);
        stored.notes.into_iter().for_each(|note| self.note(note));
    }

    fn note(&mut self, note: String) {
        let notes = &mut self.total.notes;
        if notes.len() < MOST_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn take_failure(&mut self) -> Option<Error> {
        self.total.failure.take()
    }

    fn keep(&mut self, path: &Path, now: DateTime<Local>) -> Result<()> {
        let renamed = self.stamp(path, now);
        let kept = renamed.as_deref().unwrap_or(path);
        self.count += 1;
        (self.files).extend(fs::metadata(kept).map(|file| (kept.into(), file)));
        renamed.context(format_args!("add the time to the name of {path:?}"))?;
        if self.sync {
            // Before an older file goes.
            let _ = (self.base.parent()).map(|folder| fs::File::open(folder)?.sync_all());
        }
        if self.files.len() > self.most_files.map_or(MOST_LISTED, |most| most as usize)
            && let Some((oldest, left)) = self.files.pop_front()
            && self.most_files.is_some()
            && fs::symlink_metadata(&oldest).is_ok_and(|there| is_untouched(&left, &there))
            && let Err(cause) = fs::remove_file(&oldest)
        {
            self.note(format!("cannot delete {oldest:?}: {cause}"));
        }
        Ok(())
    }

    /// Renames `path` as perf would. Where that name is taken, it takes the next hundredth of a second.
    fn stamp(&mut self, path: &Path, now: DateTime<Local>) -> io::Result<PathBuf> {
        let mut time = self
            .last_stamp
            .map_or(now, |last| now.max(last + HUNDREDTH));
        loop {
            let hundredths = time.timestamp_subsec_millis() / 10;
            let stamp = format!("{}{hundredths:02}", time.format("%Y%m%d%H%M%S"));
            let stamped = self.base.with_added_extension(stamp);
            match rename_new(path, &stamped) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => time += HUNDREDTH,
                renamed => {
                    self.last_stamp = Some(time);
                    return renamed.map(|()| stamped);
                }
            }
        }
    }

    /// As for [`Store::finish`].
    pub fn total(mut self) -> Result<Stored> {
        if let Some(failure) = self.total.failure.take_if(|_| self.total.chunks == 0) {
            return Err(failure);
        }
        let files = Vec::from_iter(self.files.into_iter().map(|(path, _)| path));
        Ok(Stored {
            path: files.last().cloned(),
            dropped: self.total.file_bytes == 0,
            series: Some((files, self.count)),
            ..self.total
        })
    }
}

/// An inode's number can be used again, and someone may have put their own file under our name.
fn is_untouched(left: &Metadata, there: &Metadata) -> bool {
    is_same_file(left, there) && left.modified().ok() == there.modified().ok()
}

/// Replaces nothing.
fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // As on NFS.
        Err(Errno::INVAL) => fs::hard_link(from, to).and_then(|()| fs::remove_file(from)),
        renamed => Ok(renamed?),
    }
}
