//! The ring, the control page, the records, snapshots and the ledger, through the public API.

mod snapshot;
mod trace;
