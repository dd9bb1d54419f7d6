//! `perf_event_open`, `mmap` and `bpf`: the `unsafe` of the library and of its triggers.
#![allow(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate")]

pub mod bpf;
pub mod cpu;
pub mod descriptors;
pub mod event;
pub mod mapping;
pub mod pidfd;
pub mod unforked;
