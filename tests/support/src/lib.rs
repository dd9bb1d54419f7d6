//! What the cross-crate tests and the benchmarks share.

pub mod folder;
pub mod harness;
pub mod host;
pub mod lab;
pub mod synthetic;
pub mod timeline;
