//! What the file and the user are told of the binaries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use aux_base::mention::{BUNDLE, NO_CACHE};

use super::build_id::{self, KERNEL};
use super::{Binaries, Binary, MAX_FILES, bundle, mapping};

impl Binaries {
    /// The BUILD_ID feature, in at most `room` bytes, and what to tell the user. `kernel`
    /// is whether that was traced.
    pub fn listing(&self, kernel: bool, room: u64) -> (Vec<u8>, Vec<String>) {
        self.seek(|list| list.busy == 0);
        // Whoever notices a file waits for the list, so nothing is opened while we have it.
        let (files, is_full) = {
            let list = self.list();
            (
                Vec::from_iter(list.files.iter().map(Binary::facts)),
                list.is_full,
            )
        };
        let (mut feature, mut notes) = (Vec::new(), Vec::new());
        let is_copied = |file: &Binary| file.is_wanted && file.lack.is_none();
        let cache = self.cache().filter(|_| files.iter().any(is_copied));
        notes.extend(cache.map(|cache| {
            format!("the binaries that ran are kept in {cache:?}, where perf looks for them; {NO_CACHE} turns that off")
        }));
        let place = if self.cache().is_some() {
            "build-id cache"
        } else {
            "bundle"
        };
        if is_full {
            notes.push(format!(
                "only the first {MAX_FILES} binaries are listed and kept"
            ));
        }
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
            let is_bundled = files.iter().filter(is_twin).any(is_copied);
            match &file.lack {
                Some(lack) if file.is_wanted && !is_bundled => {
                    notes.push(format!("the {place} lacks {}: {lack}", shown(&file.path)));
                }
                _ if !file.is_wanted && !is_bundled && file.is_displaced() => {
                    displaced.push(&file.path)
                }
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
    fn facts(&self) -> Self {
        Self {
            path: self.path.clone(),
            leads: Vec::new(),
            id: self.id.clone(),
            lack: self.lack.clone(),
            held: None,
            ..*self
        }
    }

    /// Whether its path now leads to another program. perf reads code without checking ids.
    fn is_displaced(&self) -> bool {
        mapping::open_regular(&self.path).is_ok_and(|file| build_id::of_file(&file) != self.id)
    }
}
