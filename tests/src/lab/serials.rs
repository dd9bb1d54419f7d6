//! The module's numbered blocks, read back from a recording.

use std::collections::HashMap;

use super::Recording;
use super::recording::number;

/// One whole block of the module's packets.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Which of the module's rings it was made for.
    pub ring: u16,
    /// How many whole blocks the hardware had written for that ring before it.
    pub serial: u64,
    /// How many blocks the hardware had by then been off or stopped for.
    pub missed: u64,
    /// The address that the task was at.
    pub ip: u64,
}

/// What the blocks in a recording say about its completeness.
#[derive(Debug, Default)]
pub struct Serials {
    /// Every whole block, in file order for each ring.
    pub blocks: Vec<Block>,
    /// Blocks that the hardware wrote and the file lacks, up to the last that it has.
    pub lost: u64,
    /// Blocks that are repeated or out of order.
    pub disordered: u64,
    /// Places where the task ran on while the hardware was off or stopped.
    pub pauses: u64,
    /// Ring positions at which a stretch of stray bytes ends, other than at a truncation.
    pub damage: Vec<u64>,
}

const PT_BLOCK: usize = 69;

/// The layout is that of `encode` in the module's `pt.c`.
fn pt_block(bytes: &[u8]) -> Option<Block> {
    let b = bytes.get(..PT_BLOCK)?;
    let whole = b[..16] == *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82"
        && b[24..31] == *b"\x99\x01\x02\x23\x02\xc3\x88"
        && b[39..42] == *b"\x02\xc3\x88"
        && (b[50], b[59], b[68]) == (0xd1, 0xdd, 0x01)
        && b[51..59] == b[60..68];
    whole.then(|| Block {
        ring: number(b, 37, 2) as u16,
        serial: number(b, 31, 6),
        missed: number(b, 42, 8),
        ip: number(b, 51, 8),
    })
}

impl Recording {
    /// Reads the module's blocks out of the trace.
    pub fn serials(&self) -> Serials {
        let mut serials = Serials::default();
        for run in self.runs() {
            let truncated_at = |position| {
                let mut records = self.aux_records.iter().filter(|r| run.is_ring_of(r));
                records.any(|r| r.truncated() && r.position + r.size == position)
            };
            let (mut at, mut stray) = (0, false);
            while at <= run.bytes.len() {
                let block = pt_block(&run.bytes[at..]);
                let position = run.position + at as u64;
                if stray && (block.is_some() || at == run.bytes.len()) && !truncated_at(position) {
                    serials.damage.push(position);
                }
                stray = block.is_none();
                at += if stray { 1 } else { PT_BLOCK };
                serials.blocks.extend(block);
            }
        }
        serials.count_gaps();
        serials
    }
}

impl Serials {
    fn count_gaps(&mut self) {
        let mut expected: HashMap<u16, (u64, u64)> = HashMap::new();
        for block in &self.blocks {
            let (serial, missed) = expected.entry(block.ring).or_default();
            match block.serial.checked_sub(*serial) {
                Some(skipped) => {
                    self.lost += skipped;
                    self.pauses += u64::from(block.missed != *missed);
                    (*serial, *missed) = (block.serial + 1, block.missed);
                }
                None => self.disordered += 1,
            }
        }
    }

    /// Asserts that the file has trace, and that nothing which the hardware wrote
    /// before its last block is missing, repeated, reordered or damaged.
    #[track_caller]
    pub fn assert_intact(&self) -> &Self {
        assert!(!self.blocks.is_empty(), "the recording holds no block");
        let (lost, disordered, damage) = (self.lost, self.disordered, &self.damage);
        assert!(
            lost == 0 && disordered == 0 && damage.is_empty(),
            "of {} blocks: {lost} lost, {disordered} disordered, damage before {damage:?}",
            self.blocks.len()
        );
        self
    }
}
