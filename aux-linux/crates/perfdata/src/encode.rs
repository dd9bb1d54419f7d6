//! Encodes the parts of a perf.data file that surround the records.

use std::io::{self, Write};

use aux_core::record::Header;
use zerocopy::IntoBytes;

use super::index::Index;
use super::layout::{FileHeader, MAGIC, STORED_ATTR_SIZE, Section, feature};
use aux_core::Attr;

/// One attr of a file, with the ids that its records carry.
#[derive(Clone, Debug)]
pub struct EventDesc {
    pub attr: Attr,
    pub name: String,
    pub ids: Vec<u64>,
}

/// The attr as every perf since 6.1 reads it. This drops `config3` and `config4`, which no decoder uses.
pub fn stored_attr(attr: &Attr) -> Vec<u8> {
    let mut attr = *attr;
    attr.size = STORED_ATTR_SIZE as u32;
    attr.as_bytes()[..STORED_ATTR_SIZE].to_vec()
}

/// A file's first bytes: its header, then the ids, the attrs and the tracepoints' `formats`. The
/// data section is empty and starts where these bytes end.
pub fn file_start(events: &[EventDesc], formats: &[u8]) -> (FileHeader, Vec<u8>) {
    let mut bytes = vec![0; size_of::<FileHeader>()];
    let mut attrs = Vec::new();
    for event in events {
        let ids = event.ids.as_bytes();
        attrs.extend(stored_attr(&event.attr));
        attrs.extend(section(bytes.len() as u64, ids).as_bytes());
        bytes.extend(ids);
    }
    let mut header = FileHeader {
        magic: MAGIC,
        size: size_of::<FileHeader>() as u64,
        attr_size: (STORED_ATTR_SIZE + size_of::<Section>()) as u64,
        attrs: section(bytes.len() as u64, &attrs),
        ..FileHeader::default()
    };
    bytes.extend(attrs);
    if !formats.is_empty() {
        header.event_types = section(bytes.len() as u64, formats);
        bytes.extend(formats);
    }
    header.data = section(bytes.len() as u64, &[]);
    bytes[..size_of::<FileHeader>()].copy_from_slice(header.as_bytes());
    (header, bytes)
}

/// Ends a file whose data `header` describes, with its `features`, which ascend by bit, and its
/// index. Sets their bits in `header`, and returns the file's size.
pub fn write_features(
    out: &mut dyn Write,
    header: &mut FileHeader,
    features: &[(u8, Vec<u8>)],
    index: Index,
) -> io::Result<u64> {
    let (before, after) =
        features.split_at(features.partition_point(|(bit, _)| *bit < feature::AUXTRACE));
    let size = |(bit, body): &(u8, Vec<u8>)| (*bit, body.len() as u64);
    let sizes = (before.iter().map(size))
        .chain([(feature::AUXTRACE, index.body_len())])
        .chain(after.iter().map(size));
    let table_size = ((features.len() + 1) * size_of::<Section>()) as u64;
    let mut offset = header.data.offset + header.data.size + table_size;
    for (bit, size) in sizes {
        header.features[usize::from(bit / 64)] |= 1 << (bit % 64);
        out.write_all(Section { offset, size }.as_bytes())?;
        offset += size;
    }
    before
        .iter()
        .try_for_each(|(_, body)| out.write_all(body))?;
    index.write_to(out)?;
    after.iter().try_for_each(|(_, body)| out.write_all(body))?;
    out.flush().map(|()| offset)
}

/// The 64-bit words of `bytes`, at any alignment.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (words, _) = bytes.as_chunks();
    words.iter().map(|word| u64::from_ne_bytes(*word))
}

/// Appends a record whose body is `parts`, padded to 8 bytes. It must come to under 64 KiB.
pub fn push_record(out: &mut Vec<u8>, kind: u32, misc: u16, parts: &[&[u8]]) {
    let body: usize = parts.iter().map(|part| part.len()).sum();
    let size = (size_of::<Header>() + body).next_multiple_of(8);
    debug_assert!(size <= u16::MAX.into());
    let end = out.len() + size;
    let size = size as u16;
    out.extend(Header { kind, misc, size }.as_bytes());
    parts.iter().for_each(|part| out.extend(*part));
    out.resize(end, 0);
}

/// `text` with at least one NUL after it, up to a multiple of 8 bytes.
pub fn padded(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

/// A string as the features store it: its padded length, then the text.
pub fn string(text: &[u8]) -> Vec<u8> {
    let text = padded(text);
    [(text.len() as u32).as_bytes(), &text].concat()
}

/// The number of `items`, then `preface`, then the items.
pub fn counted(items: &[Vec<u8>], preface: &[u8]) -> Vec<u8> {
    [(items.len() as u32).as_bytes(), preface, &items.concat()].concat()
}

/// Features by bit, ascending.
#[derive(Clone, Debug, Default)]
pub struct FeatureList(pub Vec<(u8, Vec<u8>)>);

impl FeatureList {
    pub fn add(&mut self, bit: u8, body: Vec<u8>) {
        let place = self.0.partition_point(|(before, _)| *before < bit);
        self.0.insert(place, (bit, body));
    }

    pub fn get(&self, bit: u8) -> Option<&[u8]> {
        let found = self.0.iter().find(|(its, _)| *its == bit);
        found.map(|(_, body)| &body[..])
    }
}

fn section(offset: u64, bytes: &[u8]) -> Section {
    let size = bytes.len() as u64;
    Section { offset, size }
}
