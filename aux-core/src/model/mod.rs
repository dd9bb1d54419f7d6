//! Deterministic models of the kernel drivers that fill an AUX ring.
//!
//! A [`Model`] applies one driver's rules to a real [`Producer`](crate::Producer),
//! with bytes that the caller supplies. A [`Scenario`] runs one against a tardy
//! reader and counts the loss. The rules come from the drivers' source, and tests
//! compare them with the drivers themselves. They cover normal mode, not overwrite mode.
//! A [`FakeEvent`] puts one behind a control page, to test a reader of your own.
//!
//! ```
//! use aux_core::model::{Config, Hardware, Model};
//! use aux_core::{AuxFlags, Ring};
//!
//! let mut buffer = [0; 8 * 4096];
//! let mut ring: Ring = Ring::new(&mut buffer)?.with_tail_alignment(4096)?;
//! let (producer, mut consumer) = ring.split();
//! let mut pt = Model::new(Config::new(Hardware::IntelPt, 4096, 4 * 4096), producer)?;
//! let _ = pt.start();
//!
//! let trace = [7; 8 * 4096];
//! let first = pt.trace(&trace);
//! assert_eq!((first.taken, first.wake), (4 * 4096, true));
//! consumer.grant()?.release();
//!
//! // The next run had already begun, with the old tail.
//! let second = pt.trace(&trace);
//! assert!(second.records()[0].flags.contains(AuxFlags::TRUNCATED));
//! assert!(!pt.is_running());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

mod config;
mod etr;
#[cfg(all(target_has_atomic = "64", not(loom)))]
mod fake;
mod limit;
mod pt;
mod run;
mod scenario;
mod tracer;

pub use config::{Config, ConfigError, Hardware};
#[cfg(all(target_has_atomic = "64", not(loom)))]
pub use fake::{FakeEvent, Mismatch, Setup};
pub use scenario::{Outcome, Reader, Scenario};
pub use tracer::{Model, Step};
