//! The perf.data format.

pub(crate) mod description;
pub(crate) mod encode;
pub(crate) mod index;
pub(crate) mod layout;
pub(crate) mod mark;
pub(crate) mod sideband;
