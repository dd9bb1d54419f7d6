//! Where the records and the trace of a recording go.

use aux_base::Snapshot;
use aux_core::{Attr, Position};

use crate::mark::Mark;
use crate::sideband::Trailer;

/// One AUX ring, as a file names it. A decoder has a queue for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Queue {
    pub index: u32,
    pub cpu: Option<u32>,
    /// The traced thread, or -1.
    pub tid: i32,
}

/// Takes records.
pub trait RecordSink {
    /// Takes a whole record, and lends its copy for changes. `None` if there is no room.
    fn record(&mut self, record: [&[u8]; 2]) -> Option<&mut [u8]>;
}

/// Takes a recording. Only [`wait_for_room`](Self::wait_for_room) blocks.
///
/// Trace goes in *chunks*. A chunk's length is promised as it begins, so no other trace, and only
/// a limited amount of records, is taken until the rest of it has been offered. The defaults
/// are for a sink that has no chunks, and always has room.
pub trait Sink: RecordSink {
    /// Takes some of `bytes`, which start at `position`, and says how many. The caller may
    /// release those, and must offer the rest again.
    fn trace(&mut self, queue: Queue, position: Position, bytes: [&[u8]; 2]) -> usize;

    /// Takes a mark, which is never turned away.
    fn mark(&mut self, mark: Mark, attr: &Attr, trailer: Trailer);

    /// All of this snapshot has been taken.
    fn label(&mut self, _snapshot: &Snapshot, _trailer: Trailer) {}

    /// The recording ended for this cause, which is told as a snapshot's would be.
    fn ending(&mut self, _cause: &Snapshot) {}

    /// The index of the queue whose chunk further trace could continue.
    fn open_chunk(&self) -> Option<u32> {
        None
    }

    /// Lets no trace continue the open chunk. False if that must wait for room.
    fn end_chunk(&mut self) -> bool {
        true
    }

    /// The rest of the open chunk will never be offered.
    fn abandon_chunk(&mut self) {}

    /// These records are held back for now, and the files that they map may not last.
    fn foresee(&mut self, _records: &[u8]) {}

    /// Makes all that was taken readable, even if we are killed. Call it only once every ring
    /// is empty, since it lets perf sort and release the records so far.
    fn checkpoint(&mut self) {}

    /// Starts to store what was taken. Call it before sleeping.
    fn hand_over(&mut self);

    /// Sleeps until there is more room, after something was turned away.
    fn wait_for_room(&mut self) {}

    /// Whether less than half of its room is free.
    fn is_half_full(&mut self) -> bool {
        false
    }

    /// Whether it can take samples, and still have all of its room for trace.
    fn has_room_for_samples(&mut self) -> bool {
        true
    }

    /// Whether it has reached a size limit, and will never take more.
    fn is_closed(&self) -> bool {
        false
    }

    /// Whether the recording must end: the size limit is reached, or the output has failed.
    fn must_stop(&self) -> bool {
        false
    }

    /// How much trace it has taken or been promised.
    fn trace_bytes(&self) -> u64;
}
