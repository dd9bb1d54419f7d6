//! The start of a file or a pipe stream: what it is, and its events.

use zerocopy::{FromBytes, IntoBytes};

use super::events::{ATTR_SIZES, Events, MAX_IDS};
use super::{Input, damaged, unsupported};
use crate::layout::{FileHeader, MAGIC, Section, TRACING_MAGIC};
use aux_base::{Error, ErrorKind, Result};

/// A pipe stream's header: the magic and this number.
const PIPE_HEADER_SIZE: u64 = 16;

/// The most that the attrs, or one event's ids, may take.
const MAX_SECTION: u64 = MAX_IDS as u64 * 8;

/// How the records are bounded.
#[derive(Debug)]
pub(super) enum Container {
    /// They run to the end of the stream.
    Pipe,
    /// They run to the end of the file, whatever size the header gives.
    Unfinished,
    /// They stop at `data_end`, where a table of these features begins.
    /// The events, which may come last, are described up to `events_end`.
    Finished {
        data_end: u64,
        features: Vec<u8>,
        events_end: u64,
    },
}

/// Reads up to the first record. A pipe stream's events are among its records.
pub(super) fn open(input: &mut Input) -> Result<(Container, Events)> {
    check_magic(input.peek(size_of::<u64>())?)?;
    match input.peek_value::<[u64; 2]>()? {
        Some([_, PIPE_HEADER_SIZE]) => {
            input.consume(PIPE_HEADER_SIZE as usize);
            Ok((Container::Pipe, Events::default()))
        }
        _ => open_file(input),
    }
}

fn check_magic(start: &[u8]) -> Result<()> {
    let unpack = |format, tool| {
        format!("the input is {format}, not perf.data: pipe it through `{tool} -dc` and read `-`")
    };
    let message = match start {
        _ if start.starts_with(MAGIC.as_bytes()) => return Ok(()),
        _ if start.starts_with(MAGIC.swap_bytes().as_bytes()) => {
            let order = ["big", "little"][usize::from(cfg!(target_endian = "big"))];
            return Err(unsupported(format!(
                "the file is a {order}-endian perf.data: read it on a {order}-endian machine"
            )));
        }
        [] => "the input is empty, so it is not perf.data".into(),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => unpack("a zstd stream", "zstd"),
        [0x1f, 0x8b, ..] => unpack("a gzip stream", "gzip"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => unpack("an xz stream", "xz"),
        _ => "the input is not perf.data: it does not begin with PERFILE2".into(),
    };
    Err(Error::new(ErrorKind::InvalidData, message))
}

/// The error for input that ends before any trace could begin.
pub(super) fn cut_in_header(input: &Input) -> Error {
    let end = input.position() + input.buffered().len() as u64;
    let message = format!("the file is cut at byte {end}, inside its header, and holds no trace");
    Error::new(ErrorKind::InvalidData, message)
}

fn open_file(input: &mut Input) -> Result<(Container, Events)> {
    let Some(header) = input.peek_value::<FileHeader>()? else {
        return Err(cut_in_header(input));
    };
    let data_end = check_header(&header)?;
    let features: Vec<u8> = (0..=u8::MAX)
        .filter(|&bit| header.features[usize::from(bit / 64)] >> (bit % 64) & 1 != 0)
        .collect();

    let (events, events_end) = read_events(input, &header)?;
    if !input.go_to(header.data.offset)? {
        return Err(cut_in_header(input));
    }
    // perf writes the size last; `aux-linux record` writes the feature bits last.
    let container = match header.data.size == 0 || features.is_empty() {
        true => Container::Unfinished,
        false => Container::Finished {
            data_end,
            features,
            events_end,
        },
    };
    Ok((container, events))
}

/// Returns the offset at which the data ends.
fn check_header(header: &FileHeader) -> Result<u64> {
    use std::mem::offset_of;
    let FileHeader {
        size,
        attr_size,
        attrs,
        data,
        ..
    } = *header;
    let bad = |field: usize, what: String| Err(damaged(field as u64, what));
    if size != size_of::<FileHeader>() as u64 {
        let what = format!("the header claims {size} bytes, not 104 or 16");
        return bad(offset_of!(FileHeader, size), what);
    }
    if !ATTR_SIZES.contains(&attr_size.saturating_sub(size_of::<Section>() as u64)) {
        let what = format!("an attr cannot take {attr_size} bytes");
        return bad(offset_of!(FileHeader, attr_size), what);
    }
    if attrs.size == 0 || attrs.size % attr_size != 0 {
        let what = format!("{} bytes are no list of {attr_size}-byte attrs", attrs.size);
        return bad(offset_of!(FileHeader, attrs), what);
    }
    match data.offset.checked_add(data.size) {
        Some(end) if data.offset >= size => Ok(end),
        _ => {
            let what = format!(
                "{} bytes of data cannot start at {}",
                data.size, data.offset
            );
            bad(offset_of!(FileHeader, data), what)
        }
    }
}

fn read_events(input: &mut Input, header: &FileHeader) -> Result<(Events, u64)> {
    let mut last = 0;
    // Ids precede the attrs that point to them, so a stream's start has to be kept.
    let start = match input.is_seekable() {
        true => Vec::new(),
        false => input.take(header.data.offset.min(MAX_SECTION))?,
    };
    let mut fetch = |Section { offset, size }, described_at| {
        let Some(end) = offset.checked_add(size).filter(|_| size <= MAX_SECTION) else {
            let what = format!("a list of {size} bytes is over the limit of {MAX_SECTION}");
            return Err(damaged(described_at, what));
        };
        last = end.max(last);
        if size == 0 {
            return Ok(Vec::new());
        } else if end <= start.len() as u64 {
            return Ok(start[offset as usize..end as usize].to_vec());
        } else if !input.is_seekable() && !input.peek(1)?.is_empty() {
            return Err(unsupported(format!(
                "the file describes its events as late as byte {offset}, so it cannot be \
                 streamed: save it and give its path"
            )));
        }
        input.go_to(offset)?;
        let bytes = input.take(size)?;
        match bytes.len() as u64 == size {
            true => Ok(bytes),
            false => Err(cut_in_header(input)),
        }
    };

    let attrs = fetch(header.attrs, std::mem::offset_of!(FileHeader, attrs) as u64)?;
    let mut events = Events::default();
    let mut offset = header.attrs.offset;
    for entry in attrs.chunks_exact(header.attr_size as usize) {
        if let Ok((attr, ids)) = Section::read_from_suffix(entry) {
            events.add(attr, &fetch(ids, offset + attr.len() as u64)?)?;
        }
        offset += header.attr_size;
    }
    let Section { offset, size } = header.event_types;
    if size > 0 && offset.saturating_add(size) == header.data.offset {
        let formats = fetch(header.event_types, 0).ok();
        events.formats = (formats.filter(|it| it.starts_with(TRACING_MAGIC))).unwrap_or_default();
    }
    Ok((events, last))
}
