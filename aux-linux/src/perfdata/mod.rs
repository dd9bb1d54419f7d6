//! The perf.data format.

pub(crate) mod encode;
pub(crate) mod layout;
