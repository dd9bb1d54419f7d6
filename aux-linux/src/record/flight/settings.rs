//! What a [`Recorder`] can be asked with the feature `flight`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use aux_base::mention::{BUNDLE, SLOWER_THAN, SNAPSHOT_ON, SWITCH_OUTPUT, TIMESTAMP_FILENAME};

use crate::record::recording::Notices;
use crate::{Recorder, Switch};

/// Under `sudo -E` the home is another's. Our folders there would lock them out, and their links would lead us anywhere.
fn own_cache() -> Option<PathBuf> {
    let home = std::env::home_dir()?;
    let cache = home.join(".debug");
    let us = rustix::process::geteuid().as_raw();
    let is_ours = |path: &PathBuf| (path.metadata().ok()).map(|file| [us, 0].contains(&file.uid()));
    (is_ours(&home)? && is_ours(&cache) != Some(false)).then_some(cache)
}

/// These need the feature `flight`.
impl Recorder {
    /// Adds a function, as `NAME[@FILE]`, whose calls take a snapshot. It implies
    /// [`snapshots`](Self::snapshots). With no snapshot, no file is kept.
    ///
    /// A command is held by [`ptrace`](Self::ptrace), so that no call is missed and each snapshot ends at its call.
    ///
    /// ```no_run
    /// let recorder = aux_linux::Recorder::new().snapshot_on("handle_request").switch_max_files(Some(10));
    /// let summary = recorder.slower_than(Some(std::time::Duration::from_millis(20))).run(["./server"])?;
    /// println!("{:#?}", summary.snapshots());
    /// # Ok::<(), aux_linux::Error>(())
    /// ```
    pub fn snapshot_on(mut self, function: &str) -> Self {
        self.wishes.functions.push(function.to_owned());
        self
    }

    /// Has those functions take one only when a call has taken longer than this.
    pub fn slower_than(mut self, limit: Option<Duration>) -> Self {
        self.wishes.slower_than = limit;
        self
    }

    /// The least time between two snapshots for one function, or for deaths by one signal. The
    /// default is a second.
    pub fn snapshot_interval(mut self, interval: Option<Duration>) -> Self {
        self.wishes.interval = interval;
        self
    }

    /// Whether a snapshot for a trigger or a failure keeps the traced binaries in `~/.debug`, as it
    /// does by default. A [`bundle`](Self::bundle) takes the place of that folder.
    pub fn build_id_cache(mut self, build_id_cache: bool) -> Self {
        self.no_cache = !build_id_cache;
        self
    }

    /// Records to a series of files, each of which decodes by itself and gets the time of its end
    /// added to its name.
    pub fn switch_output(mut self, switch: Option<Switch>) -> Self {
        self.store.switch = switch;
        self
    }

    /// Deletes all but so many of this recording's finished files. It implies [`Switch::Signal`].
    pub fn switch_max_files(mut self, files: Option<u32>) -> Self {
        self.store.most_files = files;
        self
    }

    /// Adds the time of its end to the name of a single file too.
    pub fn timestamp_filename(mut self, timestamp_filename: bool) -> Self {
        self.store.stamped = timestamp_filename;
        self
    }

    /// Fills in what the settings imply.
    pub(in crate::record) fn with_implied(mut self, mut notices: Notices) -> (Self, Notices) {
        if self.has_functions() {
            self.snapshots.get_or_insert_default();
        }
        if self.store.most_files.is_some() {
            self.store.switch.get_or_insert(Switch::Signal);
        }
        if self.awaits_trigger() && !self.no_cache && self.store.bundle.is_none() {
            self.store.cache = own_cache();
            if self.store.cache.is_none() {
                notices.tell(format!(
                    "this user has no ~/.debug of their own, so snapshots will keep no binaries; set HOME, or give {BUNDLE}"
                ));
            }
        }
        (self, notices)
    }

    /// The first of these settings that was given, for a capture, which takes none.
    pub(in crate::record) fn flight_setting(&self) -> Option<char> {
        let given = [
            (self.has_functions(), SNAPSHOT_ON),
            (self.wishes.slower_than.is_some(), SLOWER_THAN),
            (
                self.store.switch.is_some() || self.store.most_files.is_some(),
                SWITCH_OUTPUT,
            ),
            (self.store.stamped, TIMESTAMP_FILENAME),
        ];
        given
            .into_iter()
            .find_map(|(is_given, setting)| is_given.then_some(setting))
    }
}
