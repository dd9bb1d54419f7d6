//! The ring, the control page, the records, snapshots and the ledger, through the public API.

mod abi;
mod consumer;
mod dma;
mod dump;
mod exhaustive;
mod kernel;
mod ledger;
mod producer;
mod records;
mod snapshot;
mod time;
mod trace;
