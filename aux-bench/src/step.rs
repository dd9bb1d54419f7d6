//! The `step` source beside a bare single-step loop.

pub fn run() {}
