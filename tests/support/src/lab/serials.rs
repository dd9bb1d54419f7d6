//! The module's numbered blocks, read back from a recording.

use std::collections::{BTreeSet, HashMap};

use super::blocks::{Block, Format};
use super::{Chunk, Recording};

/// What the blocks in a recording say about its completeness.
#[derive(Debug, Default)]
pub struct Serials {
    /// Every whole block, in file order for each ring.
    pub blocks: Vec<Block>,
    /// Blocks that the hardware wrote and the file lacks, up to the last that it has.
    pub lost: u64,
    /// Blocks that are repeated or out of order.
    pub disordered: u64,
    /// Places where a workload ran on while the hardware was off or stopped.
    pub pauses: u64,
    /// Ring positions at which a stretch of stray bytes ends, where no flag explains it.
    pub damage: Vec<u64>,
}

impl Recording {
    /// Reads the module's blocks out of the trace.
    pub fn serials(&self) -> Serials {
        let (mut serials, format, runs) = (Serials::default(), self.format(), self.runs());
        for run in &runs {
            let cuts = self.cuts(run);
            let (mut at, mut stray_from) = (0, None);
            while at <= run.bytes.len() {
                let (bytes, position) = (&run.bytes[at..], run.position + at as u64);
                let block = format.block(bytes, run.queue, position);
                let known =
                    block.map_or_else(|| format.filler(bytes), |_| Some(format.block_size()));
                if block.is_some() || bytes.is_empty() {
                    let excused = |from| cuts.range(from..=position).next().is_some();
                    if stray_from.take().is_some_and(|from| !excused(from)) {
                        serials.damage.push(position);
                    }
                } else if known.is_none() {
                    stray_from.get_or_insert(position);
                }
                // What is left of a cut packet could pass for a whole one, and hide what follows.
                let is_cut = |len: usize| {
                    let within = position + 1..position + len as u64;
                    cuts.range(within).next().is_some() || hides_block(format, bytes, len)
                };
                at += match known {
                    Some(len) if block.is_some() || !is_cut(len) => len,
                    _ => 1,
                };
                serials.blocks.extend(block);
            }
        }
        // A shared sink hands each CPU's trace to whichever ring stops last.
        if format == Format::FramedEtm && runs.iter().any(|run| run.queue != runs[0].queue) {
            serials
                .blocks
                .sort_by_key(|block| (block.cpu, block.serial));
        }
        serials.count_gaps();
        serials
    }

    /// The positions at which, by the kernel's flags, the hardware may have cut a block.
    fn cuts(&self, run: &Chunk) -> BTreeSet<u64> {
        // An ETR loses its oldest trace, and the others their newest.
        let at_start = self.format() == Format::FramedEtm;
        let records = self.aux_records.iter().filter(|r| run.is_ring_of(r));
        records
            .filter(|r| r.truncated() || r.collided())
            .map(|r| r.position + if at_start { 0 } else { r.size })
            .collect()
    }
}

fn hides_block(format: Format, bytes: &[u8], len: usize) -> bool {
    (1..len).any(|at| format.block(&bytes[at..], 0, 0).is_some())
}

impl Serials {
    fn count_gaps(&mut self) {
        let mut expected: HashMap<u16, (u64, u64)> = HashMap::new();
        for block in &self.blocks {
            let (serial, untraced) = expected.entry(block.cpu).or_default();
            match block.serial.checked_sub(*serial) {
                Some(skipped) => {
                    self.lost += skipped;
                    self.pauses += u64::from(block.untraced != *untraced);
                    (*serial, *untraced) = (block.serial + 1, block.untraced);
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
