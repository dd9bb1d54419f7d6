//! System calls for processes and signals: the only `unsafe` in this crate.
#![allow(unsafe_code)]

mod confine;
pub mod guardian;
pub mod process;
pub mod signal;
pub mod warden;

use aux_base::checked;
