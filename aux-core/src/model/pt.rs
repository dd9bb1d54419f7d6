//! Intel PT: a stop marker and an interrupt marker, each at the end of a chunk.

use super::Config;
use super::run::{Run, Space, down};
use crate::AuxFlags;

pub(super) enum Refusal {
    /// The free space ends inside the head's chunk.
    NoRoom,
    /// The stop marker is not ahead of the head, so hardware would lap the reader.
    StopBehindHead,
}

/// The rules of `pt_buffer_reset_markers`.
pub(super) fn place_markers(space: Space, config: &Config) -> Result<Run, Refusal> {
    let page = config.page;
    let wanted = config
        .watermark
        .checked_next_power_of_two()
        .unwrap_or(usize::MAX);
    let chunk = wanted.max(page).min(config.max_chunk).min(space.size);

    let tail = space.last.saturating_add(1);
    if down(tail, chunk) <= space.head {
        return Err(Refusal::NoRoom);
    }
    // The driver rounds the head and the free space down separately, which
    // loses a page for some tails that are not aligned.
    let last_page = if down(tail, page) == tail { page } else { 0 };
    let end = down(space.head, page)
        .saturating_add(down(space.until(space.last), page))
        .saturating_add(last_page);
    let stop = down(end, chunk);
    if stop <= space.head {
        return Err(Refusal::StopBehindHead);
    }
    let interrupt = down(space.wakeup.min(end.saturating_sub(page)), chunk);
    Ok(Run::racing(
        space,
        interrupt,
        config.skid,
        stop,
        AuxFlags::TRUNCATED,
    ))
}
