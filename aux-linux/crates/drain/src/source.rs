//! What the drain needs of the kernel.

use aux_base::Result;
use aux_core::{Consumer, Grant, Overrun, Position};

/// A ring's reading end, as for [`Consumer`]. Unlike one, it cannot be moved away from its memory.
pub trait Unread<'m> {
    fn grant(&mut self) -> Result<Grant<'_, 'm>, Overrun>;
    fn position(&self) -> Position;
    fn skip_to_head(&mut self) -> Position;
}

impl<'m> Unread<'m> for Consumer<'m> {
    fn grant(&mut self) -> Result<Grant<'_, 'm>, Overrun> {
        Consumer::grant(self)
    }

    fn position(&self) -> Position {
        Consumer::position(self)
    }

    fn skip_to_head(&mut self) -> Position {
        Consumer::skip_to_head(self)
    }
}

/// The reading ends of a pair.
pub struct Ends<'s, 'd, 'a> {
    pub data: &'s mut dyn Unread<'d>,
    /// `None` if the pair has no trace, or its hardware overwrites the ring.
    pub aux: Option<&'s mut dyn Unread<'a>>,
}

/// Some of the events that write to a pair.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Events {
    Trace,
    /// Those that record names, mappings and switches. They stay on while trace is off.
    Sideband,
    /// Those that the user named beside the trace. They run while tracing is meant to be on.
    Samples,
}

/// A hash of each part of an AUX ring. All differ once the hardware has gone round.
pub type Fingerprint = [u32; 128];

/// What came of opening the events of a CPU that has returned.
pub struct Reopened {
    /// Whether all of them opened.
    pub is_complete: bool,
    /// Whether the old rings are gone.
    pub has_new_rings: bool,
    /// The ids of the new events, each with the id that the file knows it by.
    pub renamed: Vec<(u64, u64)>,
    /// The id that the file knows the rings' owner by.
    pub id: u64,
}

/// Pairs of rings, numbered from 0, with the events that write to them.
pub trait Source {
    /// `None` while the pair has no rings, as for a CPU that is offline.
    fn ends(&mut self, pair: usize) -> Option<Ends<'_, 'static, 'static>>;

    fn has_trace(&self, pair: usize) -> bool;

    /// When a trace event has been switched off, its head is published.
    fn switch(&mut self, pair: usize, events: Events, on: bool) -> Result<()>;

    /// How long the events have run. Of sideband, only those count that follow the traced tasks.
    fn running_nanos(&self, pair: usize, events: Events) -> i64;

    /// How many records the data ring has dropped; `None` if the kernel does not count them.
    fn lost_records(&self, pair: usize) -> Option<u64>;

    /// The ring of samples beside the pair, if it has one.
    fn samples(&mut self, _pair: usize) -> Option<&mut dyn Unread<'static>> {
        None
    }

    /// How many that ring has dropped.
    fn lost_samples(&self, _pair: usize) -> Option<u64> {
        None
    }

    /// The head of an AUX ring that is being overwritten, as last published.
    fn circling_head(&self, pair: usize) -> Position;

    fn fingerprint(&self, pair: usize) -> Option<Fingerprint>;

    /// Stops the trace events, and lends the head and the memory of their ring.
    fn freeze(&mut self, pair: usize) -> Result<Option<(Position, &[u8])>>;

    /// Whether the pair has events that die with its CPU, and that has been offline since they opened.
    fn has_lost_cpu(&self, pair: usize) -> bool;

    /// Whether that CPU is online again.
    fn cpu_is_back(&self, pair: usize) -> bool;

    /// Replaces the events that died.
    fn reopen(&mut self, pair: usize) -> Reopened;
}
