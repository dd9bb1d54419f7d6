//! The command of a recording. It runs as it would without us, and always ends when told to.
//!
//! This crate knows processes, signals, terminals and the control channel, and nothing of trace.
#![allow(missing_docs, reason = "an internal crate")]

mod caught;
mod child;
mod control;
mod endings;
mod group;
mod orders;
mod sys;
mod terminal;
mod waiter;

pub use caught::Caught;
pub use child::Child;
pub use control::Request;
pub use endings::Endings;
pub use group::Group;
pub use orders::Orders;
pub use sys::process::inherited;
pub use sys::signal::{Received, Signals, signal_thread};
pub use sys::warden::Warden;
pub use waiter::{Ready, Waiter};
