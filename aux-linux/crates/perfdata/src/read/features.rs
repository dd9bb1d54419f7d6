//! The optional sections that describe the recording machine.

use std::collections::{BTreeMap, BTreeSet};

use aux_core::record::Header;
use zerocopy::FromBytes;

use super::flaw::{FlawKind, Flaws};
use super::{Input, c_text};
use crate::layout::{Section, feature};
use aux_base::Result;

/// The most that is kept in memory, in all.
pub(super) const MAX_BYTES: u64 = 4 << 20;

/// Sections up to this size are always kept, so that a large one cannot crowd out a name.
const SMALL: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct Features {
    /// By bit. Never the AUXTRACE index, which grows with the trace.
    pub bodies: BTreeMap<u8, Vec<u8>>,
    /// Those left out for their size.
    pub oversized: BTreeSet<u8>,
    /// The size of the AUXTRACE index.
    pub index_size: Option<u64>,
    large_bytes: u64,
}

impl Features {
    /// The string that is the body of feature `bit`.
    pub fn text(&self, bit: u8) -> Option<String> {
        self.bodies.get(&bit)?.get(size_of::<u32>()..).map(c_text)
    }

    /// Whether `bit` may have a body of `size` bytes in place of its present one.
    pub fn make_room(&mut self, bit: u8, size: u64) -> bool {
        let charge = |size| if size > SMALL { size } else { 0 };
        let present = self.bodies.get(&bit).map_or(0, Vec::len) as u64;
        let total = (self.large_bytes.saturating_sub(charge(present))).saturating_add(charge(size));
        if total <= MAX_BYTES {
            self.large_bytes = total;
        } else {
            self.oversized.insert(bit);
        }
        total <= MAX_BYTES
    }

    /// Takes in a HEADER_FEATURE record. An empty one ends the list.
    pub fn add_record(&mut self, record: &[u8]) -> Option<()> {
        let (id, body) = u64::read_from_prefix(&record[size_of::<Header>()..]).ok()?;
        let bit = u8::try_from(id).ok().filter(|_| !body.is_empty())?;
        if bit != feature::AUXTRACE && self.make_room(bit, body.len() as u64) {
            self.bodies.insert(bit, body.to_vec());
        }
        Some(())
    }

    /// Takes in a HEADER_BUILD_ID record. The feature is a run of these.
    pub fn add_build_id(&mut self, record: &[u8]) {
        let present = self.bodies.get(&feature::BUILD_ID).map_or(0, Vec::len);
        if self.make_room(feature::BUILD_ID, (present + record.len()) as u64) {
            let body = self.bodies.entry(feature::BUILD_ID).or_default();
            body.extend(record);
        }
    }

    /// Reads the table at the input's position, and then the sections that are whole.
    pub fn read_table(&mut self, input: &mut Input, bits: &[u8], flaws: &mut Flaws) -> Result<()> {
        let mut sections = Vec::new();
        for &bit in bits {
            let Some(section) = input.peek_value::<Section>()? else {
                let detail = "the table of features is incomplete";
                flaws.add(FlawKind::Cut, input.position(), 0, detail);
                return Ok(());
            };
            input.consume(size_of::<Section>());
            sections.push((section, bit));
        }
        // A stream must be read forwards, and simpleperf's table is not in file order.
        sections.sort_by_key(|(section, _)| (section.offset, section.size));
        for (Section { offset, size }, bit) in sections {
            let Some(end) = offset
                .checked_add(size)
                .filter(|_| offset >= input.position())
            else {
                let detail = format!("feature {bit} overlaps another part of the file");
                flaws.add(FlawKind::Damaged, input.position(), 0, detail);
                continue;
            };
            let mut body = None;
            if input.go_to(offset)? && bit != feature::AUXTRACE && self.make_room(bit, size) {
                body = Some(input.take(size)?);
            }
            if !input.go_to(end)? {
                let detail = "the features that describe the machine are incomplete";
                let offset = offset.min(input.position());
                flaws.add(FlawKind::Cut, offset, input.position() - offset, detail);
                break;
            }
            if bit == feature::AUXTRACE {
                self.index_size = Some(size);
            }
            self.bodies.extend(body.map(|body| (bit, body)));
        }
        Ok(())
    }
}
