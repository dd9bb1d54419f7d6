//! Intel PT: a stop marker and an interrupt marker, each at the end of a chunk.

use super::Config;
use super::run::{Run, Space, down};
use crate::{AuxFlags, Counter, Segment};

pub(super) enum Refusal {
    /// The free space ends inside the head's chunk.
    NoRoom,
    /// The stop marker is not ahead of the head, so hardware would lap the reader.
    StopBehindHead,
}

fn chunk(space: Space, config: &Config) -> usize {
    let wanted = config
        .watermark
        .checked_next_power_of_two()
        .unwrap_or(usize::MAX);
    wanted
        .max(config.page)
        .min(config.max_chunk)
        .min(space.size)
}

/// The bytes from the head to the end of its chunk.
fn rest_of_chunk(space: Space, config: &Config) -> usize {
    let chunk = chunk(space, config);
    space.until(down(space.head, chunk).saturating_add(chunk))
}

/// With single-entry tables every chunk has both markers, whatever the tail.
pub(super) fn single_entry_run(space: Space, config: &Config) -> Option<Run> {
    let rest = rest_of_chunk(space, config);
    // The hardware's own choice, within the driver's margin: 384 bytes in the lab.
    let warning = (config.page / 32).saturating_mul(3);
    let (len, flags) = match config.skid < warning.max(1) {
        true => (
            rest.saturating_sub(warning).saturating_add(config.skid),
            AuxFlags::NONE,
        ),
        false => (rest, AuxFlags::TRUNCATED),
    };
    (rest <= space.until(space.last).saturating_add(1)).then_some(Run { len, flags })
}

/// The rule of `pt_handle_status`: a run that ends within 512 bytes of its chunk's end is
/// padded up to it. Returns the length of the padding.
pub(super) fn pad_margin<C: Counter>(
    segment: &mut Segment<'_, '_, C>,
    size: usize,
    written: usize,
    config: &Config,
) -> usize {
    let rest = rest_of_chunk(Space::of(segment, size), config).saturating_sub(written);
    if rest > config.page / 8 {
        return 0;
    }
    for offset in written..written.saturating_add(rest) {
        segment.write(offset, &[0]);
    }
    rest
}

/// The rules of `pt_buffer_reset_markers`.
pub(super) fn place_markers(space: Space, config: &Config) -> Result<Run, Refusal> {
    let (page, chunk) = (config.page, chunk(space, config));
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
