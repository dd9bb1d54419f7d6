//! Reading recordings: what `inspect`, `extract` and `repair` share.
