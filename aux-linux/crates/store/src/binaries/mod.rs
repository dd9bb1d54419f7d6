//! The traced binaries: their build ids for the file, and copies for decoding elsewhere.
//!
//! A path may lead elsewhere by the end of a run, or in our mount namespace. So each file
//! is sought when it is first seen, by a thread that neither the drain nor the writer waits for.

mod build_id;
mod bundle;
mod listing;
mod mapping;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use aux_core::record::{Records, kind};

use self::build_id::VDSO;
pub(super) use self::bundle::image_folder;
pub use self::mapping::Mapping;
use crate::Settings;
use aux_share::Helper;

/// Bounds the memory and the features of a recording that sees ever new files.
const MAX_FILES: usize = 4096;
/// The most mappings of one file that wait to be tried.
const MAX_LEADS: usize = 8;
/// The most files that are held open in case a snapshot needs them.
const MAX_HELD: usize = 256;
const GONE: &str = "the file that ran was replaced or out of reach before we could open it";

/// The list, and the thread that follows its leads until this is dropped.
pub(super) struct Seeker {
    pub binaries: Arc<Binaries>,
    /// Without it, the files are sought at the end.
    _thread: Option<Helper<()>>,
}

impl Seeker {
    pub fn start(settings: &Settings) -> Self {
        let binaries = Arc::new(Binaries {
            bundle: settings.bundle.clone(),
            cache: settings.cache.clone().filter(|_| settings.bundle.is_none()),
            started: SystemTime::now(),
            list: Mutex::default(),
            news: Condvar::new(),
        });
        let theirs = binaries.clone();
        let seek = move || theirs.seek(|list| list.closed);
        Self {
            binaries,
            _thread: Helper::spawn("aux-binaries", seek).ok(),
        }
    }
}

impl Drop for Seeker {
    fn drop(&mut self) {
        self.binaries.list().closed = true;
        self.binaries.news.notify_all();
    }
}

pub(super) struct Binaries {
    /// Gets each file as soon as it is seen.
    bundle: Option<PathBuf>,
    /// Gets them only once a snapshot needs them.
    cache: Option<PathBuf>,
    started: SystemTime,
    list: Mutex<List>,
    news: Condvar,
}

#[derive(Default)]
struct List {
    files: Vec<Binary>,
    feature_bytes: u64,
    /// How many leads are being followed.
    busy: usize,
    held: usize,
    is_full: bool,
    closed: bool,
}

struct Binary {
    path: Vec<u8>,
    first: Mapping,
    /// Mappings through which it may yet be found.
    leads: Vec<Mapping>,
    /// Whether there is no more to do for it.
    settled: bool,
    id: Option<Vec<u8>>,
    /// Why it has no copy.
    lack: Option<String>,
    /// Whether it is to have one.
    is_wanted: bool,
    /// The file itself, until then.
    held: Option<File>,
}

impl Binaries {
    fn cache(&self) -> Option<&Path> {
        self.cache.as_deref().filter(|_| cfg!(feature = "flight"))
    }

    /// Where copies go.
    fn folder(&self) -> Option<&Path> {
        self.bundle.as_deref().or(self.cache())
    }

    fn list(&self) -> MutexGuard<'_, List> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes note of the mappings among whole records.
    pub fn notice_all(&self, records: &[u8]) {
        let records = Records::new([records, &[]]).map_while(Result::ok);
        let mappings = records.filter(|record| record.header().kind == kind::MMAP2);
        mappings.for_each(|record| self.notice(record.slices()[0]));
    }

    /// Takes note of a whole MMAP2 record. It touches no file.
    pub(super) fn notice(&self, record: &[u8]) {
        let Some((mapping, path)) = Mapping::parse(record) else {
            return;
        };
        let is_file = path.starts_with(b"/") && !path.starts_with(b"//");
        if mapping.is_data || !is_file && (path != VDSO || self.bundle.is_none()) {
            return;
        }
        let List {
            files,
            feature_bytes,
            is_full,
            ..
        } = &mut *self.list();
        let is_it = |file: &Binary| file.first.is_of_same_file(&mapping) && file.path == path;
        let index = files.iter().position(is_it).unwrap_or(files.len());
        *is_full |= index == MAX_FILES;
        if index == files.len() && index < MAX_FILES {
            *feature_bytes += build_id::ENTRY_BYTES + path.len() as u64;
            files.push(Binary {
                path: path.into(),
                first: mapping,
                leads: Vec::new(),
                settled: mapping.build_id().is_some() && self.folder().is_none(),
                id: mapping.build_id().map(Vec::from),
                lack: Some(GONE.into()),
                is_wanted: self.bundle.is_some(),
                held: None,
            });
        }
        if let Some(file) = files.get_mut(index).filter(|file| !file.settled) {
            file.leads.truncate(MAX_LEADS - 1);
            file.leads.push(mapping);
            self.news.notify_all();
        }
    }

    /// Has the cache get the files seen so far. It touches none.
    pub fn keep_in_cache(&self) {
        if self.cache().is_some() {
            for file in self.list().files.iter_mut().filter(|file| !file.is_wanted) {
                (file.is_wanted, file.settled) = (true, false);
                file.leads.push(file.first);
            }
            self.news.notify_all();
        }
    }

    /// The most that the files seen so far add to the features.
    pub(super) fn feature_bytes(&self) -> u64 {
        self.list().feature_bytes
    }

    /// Follows leads, until none is left and `is_done`.
    fn seek(&self, is_done: fn(&List) -> bool) {
        let mut list = self.list();
        loop {
            let Some(index) = list.files.iter().position(|file| !file.leads.is_empty()) else {
                if is_done(&list) {
                    return;
                }
                list = self.news.wait(list).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let file = &mut list.files[index];
            let (path, lead, is_wanted) = (file.path.clone(), file.leads.remove(0), file.is_wanted);
            let held = file.held.take().map(|held| (held, file.id.clone()));
            list.held -= usize::from(held.is_some());
            list.busy += 1;
            drop(list);
            let found = self.follow(&path, &lead, held, self.folder().filter(|_| is_wanted));
            list = self.list();
            list.busy -= 1;
            self.news.notify_all();
            let List { files, held, .. } = &mut *list;
            let file = &mut files[index];
            let Some(found) = found else {
                continue;
            };
            file.id = found.id;
            if !is_wanted && self.cache().is_some() && *held < MAX_HELD && file.held.is_none() {
                file.held = found.file;
                *held += usize::from(file.held.is_some());
            }
            // Else a snapshot has come meanwhile, and left a lead for its copy.
            if file.is_wanted == is_wanted {
                file.lack = found.lack.or(file.lack.take().filter(|_| !is_wanted));
                file.settled = true;
                file.leads.clear();
            }
        }
    }

    /// Finds the file behind `lead`, unless it is `held`, and copies it to any `folder`.
    fn follow(
        &self,
        path: &[u8],
        lead: &Mapping,
        held: Option<(File, Option<Vec<u8>>)>,
        folder: Option<&Path>,
    ) -> Option<Found> {
        let (file, id, saved) = if path == VDSO {
            let image = build_id::own_vdso().ok()?;
            let id = build_id::of_image(&image)?;
            let saved = folder.map(|folder| bundle::save_vdso(folder, &id, &image));
            (None, Some(id), saved)
        } else {
            let (file, id) = held.or_else(|| lead.open(path, self.started))?;
            let saved = folder.map(|folder| match &id {
                Some(id) => bundle::save_file(folder, path, id, &file),
                None => Err(std::io::Error::other(
                    "it has no build id; link it with --build-id",
                )),
            });
            (Some(file), id, saved)
        };
        let lack = saved.and_then(Result::err).map(|cause| cause.to_string());
        Some(Found { file, id, lack })
    }
}

struct Found {
    file: Option<File>,
    id: Option<Vec<u8>>,
    /// Why it could not be copied.
    lack: Option<String>,
}
