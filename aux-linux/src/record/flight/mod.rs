//! The feature `flight`: triggers as sources of snapshots, and rotation.

mod settings;

use std::collections::BTreeSet;
use std::time::Instant;

use aux_base::mention::*;
use aux_command::{Child, Ready, Warden};
use aux_store::{Series, Settings};
use aux_trigger::{Checked, Scope, Triggers};

use super::recording::Notices;
use super::session::HardwareSession;
use super::{Ending, Recorder};
use crate::capture::{Subjects, Target};
use crate::{Error, Reason, Result, Snapshot};

/// Refuses what cannot work, before the command is started.
pub(super) fn refuse_conflicts(recorder: &Recorder) -> Result<()> {
    let Settings {
        switch,
        most_files,
        max_bytes,
        ..
    } = recorder.store;
    let conflict = if recorder.has_functions() && recorder.target.is_cpu_wide() {
        format!(
            "{SNAPSHOT_ON} sets breakpoints in processes, not on CPUs; give a command, {PROCESSES} or {THREADS}"
        )
    } else if most_files == Some(0) {
        format!("{SWITCH_MAX_FILES} must leave at least 1 file")
    } else if recorder.store.kernel_image && (switch.is_some() || recorder.store.stamped) {
        format!(
            "{KERNEL_IMAGE} makes one folder, which {SWITCH_OUTPUT} and {TIMESTAMP_FILENAME} cannot rename; {BUNDLE} saves the image apart"
        )
    } else if switch.is_some() && max_bytes.is_some() {
        format!(
            "{MAX_SIZE} ends a recording, and {SWITCH_OUTPUT} goes on for ever; bound it with {SWITCH_MAX_FILES}"
        )
    } else {
        return switch.iter().try_for_each(|switch| switch.check());
    };
    Err(Error::usage(conflict))
}

/// Must come before any event is opened.
pub(super) fn seize(child: &Child, recorder: &Recorder, notices: &mut Notices) -> Option<Warden> {
    let is_wanted =
        recorder.has_functions() && recorder.target == Target::Command && !recorder.no_ptrace;
    let seized = is_wanted.then(|| child.seize(true))?;
    let refused = |errno| {
        format!(
            "{SNAPSHOT_ON} may not use ptrace here ({errno}), so it goes on as with {NO_PTRACE}"
        )
    };
    seized.map_err(|errno| notices.tell(refused(errno))).ok()
}

pub(super) fn open_triggers(
    (checked, warden): (Checked, Option<Warden>),
    recorder: &Recorder,
    subjects: &Subjects,
) -> Result<Option<Triggers>> {
    let is_launched = recorder.target == Target::Command;
    let threads: &dyn Fn() -> BTreeSet<i32> = &|| subjects.threads();
    let scope = Scope {
        threads: Some(threads).filter(|_| !recorder.target.is_cpu_wide()),
        cpus: &subjects.online,
        inherit: recorder.is_per_cpu() && !recorder.no_inherit,
        is_launched,
    };
    let on_death = (recorder
        .snapshots
        .is_some_and(|snapshots| snapshots.on_failure))
    .then_some(!subjects.has_command);
    let open = || Triggers::open(checked, on_death, &scope, warden);
    recorder.awaits_trigger().then(open).transpose()
}

impl HardwareSession {
    pub(super) fn begin_flight(&mut self) -> Result<()> {
        (self.triggers.iter())
            .try_for_each(|triggers| self.waiter.watch(triggers, Ready::Triggers))?;
        self.tell_of_triggers();
        Ok(())
    }

    pub(super) fn flight_due(&self) -> Option<Instant> {
        let triggers = self.triggers.as_ref().and_then(Triggers::poll_at);
        triggers
            .into_iter()
            .chain(self.drain.copier.sink.poll_at())
            .min()
    }

    pub(super) fn poll_flight(&mut self, now: Instant) -> Result<()> {
        if self.triggers.is_some() {
            // The signal that ends us may kill the command too, and that is one snapshot.
            self.heed_endings();
        }
        if self.ending.is_some() {
            return Ok(());
        }
        let due = self.triggers.as_mut().map(Triggers::poll);
        due.into_iter()
            .flatten()
            .try_for_each(|snapshot| self.snapshot(snapshot))?;
        self.triggers.iter_mut().for_each(Triggers::resume);
        self.tell_of_triggers();
        self.switch_if_due(now)
    }

    pub(super) fn switch_if_due(&mut self, now: Instant) -> Result<()> {
        if self.ending.is_none() && self.drain.copier.sink.is_due(now) {
            self.look_for_latecomers();
            self.drain.settle()?;
            self.waiter.forget(&self.drain.copier.sink);
            self.drain.copier.sink.switch();
            self.waiter.watch(&self.drain.copier.sink, Ready::Room)?;
        }
        Ok(())
    }

    fn tell_of_triggers(&mut self) {
        let notes = self.triggers.iter_mut().flat_map(Triggers::take_notes);
        notes.for_each(|note| self.notices.tell(note));
    }

    /// Frees the traced processes, and gives the snapshots that are still to be taken.
    pub(super) fn end_flight(&mut self, notes: &mut Vec<String>) -> Vec<Snapshot> {
        let Some(mut triggers) = self.triggers.take() else {
            return Vec::new();
        };
        let mut due = triggers.poll_last();
        due.retain(|due| {
            due.reason != Reason::Death || due.signal.map(Ending::Signal) != self.ending
        });
        let (missed, last_notes) = triggers.close();
        notes.extend(last_notes);
        (self.tally.skipped, self.tally.untimed) = (missed.skipped, missed.untimed);
        due
    }
}

pub(super) fn ask_to_switch(series: &mut Series, notices: &mut Notices) {
    if !series.ask_to_switch() {
        notices.tell(format!(
            "a new file needs {SWITCH_OUTPUT}, so none was begun"
        ));
    }
}
