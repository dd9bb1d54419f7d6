//! How large a ring can be, what it locks, and when it should wake its reader.
//!
//! Everything here is arithmetic on numbers that the caller supplies, so a plan
//! can be made for another machine, or at compile time. Nothing overflows or
//! panics: sums that cannot be represented saturate, and then never fit.
//!
//! ```
//! use aux_core::Driver;
//! use aux_core::sizing::{Budget, PageSize, RingSize, Rings, Watermark};
//!
//! let page = PageSize::Kib4;
//! let data = RingSize::at_least(4 << 20, page).unwrap();
//! let aux = RingSize::at_least(8 << 20, page).unwrap();
//!
//! // Eight CPUs, the default perf_event_mlock_kb, and `ulimit -l` of 64 MiB.
//! let budget = Budget::new(page, 8, 516).memlock(64 << 20);
//! let shortfall = budget.check(Rings::new(8, data, aux)).unwrap_err();
//! assert_eq!(shortfall.memlock_bytes, 92 << 20);
//!
//! let aux = budget.largest_aux(8, data).unwrap();
//! assert_eq!(aux.bytes(), 4 << 20);
//! assert_eq!(Watermark::recommended(Driver::IntelPt, aux).bytes(), 1 << 20);
//! ```
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

mod allocation;
mod budget;
mod units;
mod watermark;

pub use allocation::Chunking;
pub use budget::{Budget, Rings, Shortfall};
pub use units::{ByteOrder, PageOrder, PageSize, RingSize};
pub use watermark::{Slack, Watermark};
