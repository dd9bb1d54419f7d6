//! Ring sizes for this machine, checked against its limits before anything is mapped.
//!
//! ```
//! use aux_core::Driver;
//! use aux_linux::plan::{Machine, RingSizes};
//!
//! let sizes: RingSizes = "64K,256K".parse()?;
//! match Machine::current()?.plan(Driver::IntelPt, 1, sizes, false) {
//!     Ok(plan) => assert_eq!(plan.watermark_bytes(), 64 << 10),
//!     // Names the limit, the value that lifts it and the largest sizes that fit.
//!     Err(refusal) => eprintln!("{refusal}"),
//! }
//! # Ok::<(), aux_linux::Error>(())
//! ```

mod choice;
mod machine;
mod planner;
mod refusal;
mod samples;
mod sizes;
#[cfg(test)]
mod tests;

pub use machine::{Machine, Memlock};
pub use planner::Plan;
pub use refusal::Limit;
pub use sizes::RingSizes;
