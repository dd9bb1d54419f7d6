//! One snapshot of a file that has several.

use aux_core::GapKind::{Detached, LostRecords, Unattached};
use aux_core::monitor::Finding;

use super::reader::Item;

pub(super) struct Window {
    /// How many labels are left before it. It is -1 once it has closed.
    ahead: i128,
    /// The time of the last label before it.
    pub opened: Option<u64>,
}

impl Window {
    pub fn new(index: u64) -> Self {
        Self {
            ahead: index.into(),
            opened: None,
        }
    }

    /// Earlier records are kept for their names and mappings, and for the gaps that harm later trace.
    pub fn shows(&mut self, item: &Item) -> bool {
        let ahead = self.ahead;
        if let Item::Label(_, origin) = item {
            self.opened = if ahead > 0 { origin.time } else { self.opened };
            self.ahead -= 1;
        }
        match item {
            Item::Found(_, Finding::Gap(Detached | LostRecords | Unattached, ..), _) => ahead >= 0,
            Item::Info | Item::Start(..) | Item::Other(_) => ahead >= 0,
            _ => ahead == 0,
        }
    }
}
