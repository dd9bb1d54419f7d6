//! A recording in several files, each of which decodes by itself.
//!
//! A thread of its own finishes each file and opens the next but one, so a switch costs the drain
//! only the writing of a preface.

mod archive;
mod carry;
mod tasks;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use aux_base::mention::{OUTPUT, SWITCH_OUTPUT, TIMESTAMP_FILENAME};
use aux_base::{Context, Error, Result, Snapshot, Switch};
use aux_core::record::Records;
use aux_core::{Attr, Position};
use aux_perfdata::description::Description;
use aux_perfdata::mark::Mark;
use aux_perfdata::procfs;
use aux_perfdata::sideband::Trailer;
use aux_perfdata::sink::{Queue, RecordSink, Sink};

use self::archive::Archive;
use self::carry::Carry;
pub use self::carry::Shape;
use crate::output::{Claim, is_standard_output, refusal};
use crate::{GivesUp, Settings, Store, Stored};
use aux_share::Helper;

/// Without a [`Settings::switch`] it is one file, and behaves as a [`Store`].
pub struct Series {
    store: Store,
    /// Dropped after the store.
    rotor: Option<Rotor>,
}

struct Rotor {
    switch: Switch,
    carry: Carry,
    /// The next file, or why there will be none.
    spare: Option<Result<Store>>,
    spares: Receiver<Result<Store>>,
    /// Dropped before the keeper, which that ends.
    retired: Sender<Store>,
    keeper: Helper<Archive>,
    is_asked: bool,
    timer: Option<Instant>,
    /// Where the present file's preface ends.
    began: u64,
    has_snapshot: bool,
    earlier_trace_bytes: u64,
}

impl Series {
    /// As for [`Store::create`].
    pub fn create(
        mut settings: Settings,
        description: Description,
        clock: fn() -> u64,
        gives_up: GivesUp,
    ) -> Result<Self> {
        settings.stamped |= settings.switch.is_some();
        if settings.stamped {
            let path = &settings.output;
            if is_standard_output(path) || path.metadata().is_ok_and(|file| !file.is_file()) {
                return Err(Error::usage(format!(
                    "{SWITCH_OUTPUT} and {TIMESTAMP_FILENAME} rename the output, so {OUTPUT} must be a regular file, not {path:?}"
                )));
            }
            // A link would lead nowhere after the first switch.
            let claim = Claim::new(path).map_err(|cause| refusal(path, cause))?;
            settings.output = claim.wanted().into();
            settings.keep_if_empty = false;
        }
        let store = Store::create(settings, description, clock, gives_up)?;
        Ok(Self { store, rotor: None })
    }

    /// Call it before anything is written, and before the caller's priority is raised.
    pub fn begin(mut self, shape: Shape, clock: fn() -> u64, now: Instant) -> Result<Self> {
        let Store {
            settings,
            description,
            seeker,
            ..
        } = &self.store;
        let Some(switch) = settings.switch else {
            return Ok(self);
        };
        let carry = Carry::new(procfs::describing(description.events.iter()), shape);
        let mut archive = Archive::new(settings);
        let (settings, description, seeker) =
            (settings.clone(), description.clone(), seeker.clone());
        let ((retired, to_finish), (opened, spares)) = (channel::<Store>(), channel());
        let keep = move || {
            loop {
                let is_name_free = Arc::new(AtomicBool::new(false));
                let spare = match archive.take_failure() {
                    Some(failure) => Err(failure),
                    None => Store::open(
                        settings.clone(),
                        description.clone(),
                        clock,
                        Box::new(|_| false),
                        seeker.clone(),
                        Some(is_name_free.clone()),
                    ),
                };
                let _ = opened.send(spare);
                let Ok(store) = to_finish.recv() else {
                    return archive;
                };
                archive.add(store, None);
                is_name_free.store(true, Ordering::SeqCst);
            }
        };
        self.store.framer.tap = Some(Vec::new());
        self.rotor = Some(Rotor {
            switch,
            carry,
            spare: None,
            spares,
            retired,
            keeper: Helper::spawn("aux-keeper", keep).context("start a thread")?,
            is_asked: false,
            timer: match switch {
                Switch::Time(period) => now.checked_add(period),
                _ => None,
            },
            began: self.store.framer.staging.offset(),
            has_snapshot: false,
            earlier_trace_bytes: 0,
        });
        Ok(self)
    }

    /// Has a switch come as soon as it can. False if there are none.
    pub fn ask_to_switch(&mut self) -> bool {
        (self.rotor.as_mut())
            .map(|rotor| rotor.is_asked = true)
            .is_some()
    }

    pub fn poll_at(&self) -> Option<Instant> {
        self.rotor.as_ref()?.timer
    }

    /// Whether to [`switch`](Self::switch) now. After a snapshot, this waits for the next file.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let (Some(rotor), framer) = (&mut self.rotor, &mut self.store.framer) else {
            return false;
        };
        let grown = framer.staging.offset() - rotor.began;
        rotor.is_asked |= match rotor.switch {
            Switch::Bytes(bytes) => grown >= bytes,
            Switch::Time(period) if rotor.timer.is_some_and(|due| now >= due) => {
                let next = rotor.timer.and_then(|due| due.checked_add(period));
                rotor.timer = next.filter(|next| *next > now).or(now.checked_add(period));
                true
            }
            Switch::Time(_) => false,
            _ => rotor.has_snapshot,
        };
        rotor.is_asked &= rotor.has_snapshot || !rotor.carry.shape.snapshots;
        if rotor.spare.is_none() {
            rotor.spare = match rotor.is_asked && rotor.has_snapshot {
                true => rotor.spares.recv().ok(),
                false => rotor.spares.try_recv().ok(),
            };
            if rotor.spare.is_some() && rotor.earlier_trace_bytes > 0 {
                // The name is free now, and the next checkpoint has the writer take it.
                framer.checkpointed = 0;
            }
        }
        rotor.is_asked && matches!(rotor.spare, Some(Ok(_)))
    }

    /// Goes on to the next file. The drain must have settled.
    pub fn switch(&mut self) {
        self.absorb_all();
        let Some(rotor) = &mut self.rotor else {
            return;
        };
        let Some(Ok(next)) = rotor.spare.take_if(|spare| spare.is_ok()) else {
            return;
        };
        let last = std::mem::replace(&mut self.store, next);
        rotor.earlier_trace_bytes += last.trace_bytes();
        let _ = rotor.retired.send(last);
        let preface = rotor.carry.preface();
        for record in Records::new([&preface, &[]]).map_while(Result::ok) {
            while self.store.record(record.slices()).is_none() {
                self.store.wait_for_room();
            }
        }
        self.store.framer.flush();
        self.store.checkpoint();
        self.store.framer.tap = Some(Vec::new());
        rotor.began = self.store.framer.staging.offset();
        (rotor.is_asked, rotor.has_snapshot) = (false, false);
    }

    fn absorb(&mut self) {
        if let (Some(rotor), Some(tap)) = (&mut self.rotor, &mut self.store.framer.tap) {
            rotor.carry.add_records(tap);
            tap.clear();
        }
    }

    fn absorb_all(&mut self) {
        if self.rotor.is_some() {
            self.store.framer.end_chunk_waiting();
            self.absorb();
        }
    }

    pub fn image_folders(&self) -> Vec<PathBuf> {
        self.store.image_folders()
    }

    pub fn staged_percent(&self) -> u8 {
        self.store.staged_percent()
    }

    /// As for [`Store::finish`], with the figures of all files added up.
    pub fn finish(self, failure: Option<Error>) -> Result<Stored> {
        let (mut archive, stopped) = match self.rotor {
            Some(rotor) => {
                drop(rotor.retired);
                let archive = rotor.keeper.join();
                let mut spares = rotor.spare.into_iter().chain(rotor.spares.try_iter());
                (archive, spares.find_map(Result::err))
            }
            None if self.store.settings.stamped => (Archive::new(&self.store.settings), None),
            None => return self.store.finish(failure),
        };
        archive.add(self.store, failure.or(stopped));
        archive.total()
    }
}

impl AsFd for Series {
    /// Each file has its own.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.store.as_fd()
    }
}

impl RecordSink for Series {
    fn record(&mut self, record: [&[u8]; 2]) -> Option<&mut [u8]> {
        self.store.record(record)
    }
}

impl Sink for Series {
    fn trace(&mut self, queue: Queue, position: Position, bytes: [&[u8]; 2]) -> usize {
        let Some(rotor) = &mut self.rotor else {
            return self.store.trace(queue, position, bytes);
        };
        if !rotor.carry.lead_in(queue, &mut self.store) {
            return 0;
        }
        let taken = self.store.trace(queue, position, bytes);
        // A store takes from one slice at a time.
        let from = bytes[usize::from(bytes[0].is_empty())];
        rotor.carry.add_trace(queue, position, &from[..taken]);
        taken
    }

    fn mark(&mut self, mark: Mark, attr: &Attr, trailer: Trailer) {
        if let (Some(rotor), Mark::Found(finding)) = (&mut self.rotor, mark) {
            rotor.carry.add_finding(finding, trailer);
        }
        self.store.mark(mark, attr, trailer);
    }

    fn label(&mut self, snapshot: &Snapshot, trailer: Trailer) {
        self.store.label(snapshot, trailer);
        self.absorb_all();
        if let Some(rotor) = &mut self.rotor {
            rotor.has_snapshot = true;
            rotor.carry.end_snapshot();
        }
    }

    fn ending(&mut self, cause: &Snapshot) {
        self.store.ending(cause);
    }

    fn open_chunk(&self) -> Option<u32> {
        self.store.open_chunk()
    }

    fn end_chunk(&mut self) -> bool {
        self.store.end_chunk()
    }

    fn abandon_chunk(&mut self) {
        self.store.abandon_chunk();
    }

    fn foresee(&mut self, records: &[u8]) {
        self.store.foresee(records);
    }

    fn checkpoint(&mut self) {
        self.store.checkpoint();
    }

    fn hand_over(&mut self) {
        self.store.hand_over();
        self.absorb();
    }

    fn wait_for_room(&mut self) {
        self.store.wait_for_room();
    }

    fn is_half_full(&mut self) -> bool {
        self.store.is_half_full()
    }

    fn has_room_for_samples(&mut self) -> bool {
        self.store.has_room_for_samples()
    }

    fn is_closed(&self) -> bool {
        self.store.is_closed()
    }

    fn must_stop(&self) -> bool {
        let has_failed = |rotor: &Rotor| matches!(rotor.spare, Some(Err(_)));
        self.store.must_stop() || self.rotor.as_ref().is_some_and(has_failed)
    }

    fn trace_bytes(&self) -> u64 {
        let earlier = self.rotor.as_ref().map(|rotor| rotor.earlier_trace_bytes);
        self.store.trace_bytes() + earlier.unwrap_or(0)
    }
}
