//! `extract` and `repair` beside `cp`.

pub fn run() {}
