//! System calls and mappings: the only `unsafe` in this crate.
#![allow(unsafe_code)]

pub(crate) mod cpu;
pub(crate) mod event;
pub(crate) mod mapping;
pub(crate) mod unforked;

use aux_base::checked;
