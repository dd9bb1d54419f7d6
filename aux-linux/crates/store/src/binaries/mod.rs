//! The traced binaries: their build ids for the file, and copies for decoding elsewhere.
//!
//! A path may lead elsewhere by the end of a run, or in our mount namespace. So each file
//! is sought when it is first seen, by a thread that neither the drain nor the writer waits for.

mod build_id;
mod bundle;
mod mapping;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use aux_base::mention::BUNDLE;
use aux_core::record::{Records, kind};

use self::build_id::{KERNEL, VDSO};
use self::mapping::Mapping;

/// Bounds the memory and the features of a recording that sees ever new files.
const MAX_FILES: usize = 4096;
/// The most mappings of one file that wait to be tried.
const MAX_LEADS: usize = 8;
const GONE: &str = "the file that ran was replaced or out of reach before we could open it";

pub(super) struct Binaries {
    bundle: Option<PathBuf>,
    started: SystemTime,
    list: Mutex<List>,
    news: Condvar,
}

#[derive(Default)]
struct List {
    files: Vec<Binary>,
    feature_bytes: u64,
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
    /// Why it is not in the bundle.
    lack: Option<String>,
}

impl Binaries {
    pub(super) fn new(bundle: Option<PathBuf>) -> Self {
        Self {
            bundle,
            started: SystemTime::now(),
            list: Mutex::default(),
            news: Condvar::new(),
        }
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
        if !is_file && (path != VDSO || self.bundle.is_none()) {
            return;
        }
        let List {
            files,
            feature_bytes,
            ..
        } = &mut *self.list();
        let is_it = |file: &Binary| file.first.is_of_same_file(&mapping) && file.path == path;
        let index = files.iter().position(is_it).unwrap_or(files.len());
        if index == files.len() && index < MAX_FILES {
            *feature_bytes += build_id::ENTRY_BYTES + path.len() as u64;
            files.push(Binary {
                path: path.into(),
                first: mapping,
                leads: Vec::new(),
                settled: mapping.build_id().is_some() && self.bundle.is_none(),
                id: mapping.build_id().map(Vec::from),
                lack: Some(GONE.into()),
            });
        }
        if let Some(file) = files.get_mut(index).filter(|file| !file.settled) {
            file.leads.truncate(MAX_LEADS - 1);
            file.leads.push(mapping);
            self.news.notify_one();
        }
    }

    /// The most that the files seen so far add to the features.
    pub(super) fn feature_bytes(&self) -> u64 {
        self.list().feature_bytes
    }

    /// No more will be noticed.
    pub(super) fn close(&self) {
        self.list().closed = true;
        self.news.notify_one();
    }

    /// Follows leads, until the list is closed and none is left.
    pub(super) fn seek(&self) {
        let mut list = self.list();
        loop {
            let Some(index) = list.files.iter().position(|file| !file.leads.is_empty()) else {
                if list.closed {
                    return;
                }
                list = self.news.wait(list).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let file = &mut list.files[index];
            let (path, lead) = (file.path.clone(), file.leads.remove(0));
            drop(list);
            let found = self.follow(&path, &lead);
            list = self.list();
            if let Some((id, lack)) = found {
                let file = &mut list.files[index];
                (file.id, file.lack, file.settled) = (id, lack, true);
                file.leads.clear();
            }
        }
    }

    /// The id of the file behind `lead`, and why it could not be bundled. `None` if it was not found.
    fn follow(&self, path: &[u8], lead: &Mapping) -> Option<(Option<Vec<u8>>, Option<String>)> {
        let (id, saved) = if path == VDSO {
            let image = build_id::own_vdso().ok()?;
            let id = build_id::of_image(&image)?;
            let saved = self
                .bundle
                .as_ref()
                .map(|bundle| bundle::save_vdso(bundle, &id, &image));
            (id, saved)
        } else {
            let (file, id) = lead.open(path, self.started)?;
            let Some(id) = id else {
                return Some((
                    None,
                    Some("it has no build id; link it with --build-id".into()),
                ));
            };
            let saved = self
                .bundle
                .as_ref()
                .map(|bundle| bundle::save_file(bundle, path, &id, &file));
            (id, saved)
        };
        let lack = saved.and_then(Result::err).map(|cause| cause.to_string());
        Some((Some(id), lack))
    }

    /// The BUILD_ID feature, in at most `room` bytes, and what to tell the user. `kernel`
    /// is whether that was traced.
    pub(super) fn finish(&self, kernel: bool, room: u64) -> (Vec<u8>, Vec<String>) {
        self.close();
        self.seek();
        let (files, mut feature, mut notes) = (&self.list().files, Vec::new(), Vec::new());
        let shown = |path: &[u8]| format!("{:?}", OsStr::from_bytes(path));
        if let Some(id) = kernel.then(build_id::of_kernel).flatten() {
            build_id::append_entry(&mut feature, KERNEL, &id, room);
            if let Some(Err(cause)) = self
                .bundle
                .as_ref()
                .map(|bundle| bundle::save_kernel(bundle, &id))
            {
                notes.push(format!("the bundle lacks {}: {cause}", shown(KERNEL)));
            }
        }
        let mut displaced = Vec::new();
        for (index, file) in files.iter().enumerate() {
            // One file is listed twice if the kernel gave its id, and `/proc` its inode.
            let is_twin = |other: &&Binary| other.path == file.path && other.id == file.id;
            if files[..index].iter().any(|other| is_twin(&other)) {
                continue;
            }
            if let Some(id) = &file.id {
                build_id::append_entry(&mut feature, &file.path, id, room);
                let is_namesake = |other: &&Binary| other.path == file.path && other.id.is_some();
                if files[..index].iter().filter(is_namesake).count() == 1 {
                    notes.push(format!(
                        "different files ran as {}, and perf may decode one as another",
                        shown(&file.path)
                    ));
                }
            }
            let is_bundled = files.iter().filter(is_twin).any(|twin| twin.lack.is_none());
            match &file.lack {
                Some(lack) if self.bundle.is_some() && !is_bundled => {
                    notes.push(format!("the bundle lacks {}: {lack}", shown(&file.path)));
                }
                _ if self.bundle.is_none() && file.is_displaced() => displaced.push(&file.path),
                _ => {}
            }
        }
        if let [first, more @ ..] = &displaced[..] {
            let more = match more.len() {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            notes.push(format!(
                "{}{more} may not be the file that ran, and perf would decode with it; {BUNDLE} saves what ran",
                shown(first)
            ));
        }
        (feature, notes)
    }
}

impl Binary {
    /// Whether its path now leads to another program. perf reads code without checking ids.
    fn is_displaced(&self) -> bool {
        mapping::open_regular(&self.path).is_ok_and(|file| build_id::of_file(&file) != self.id)
    }
}
