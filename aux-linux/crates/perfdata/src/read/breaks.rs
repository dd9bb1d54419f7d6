//! The places in an extracted stream at which a decoder must synchronise.

/// One stream's. Gaps are told of before or after their trace, so they are placed at the end.
#[derive(Default)]
pub(super) struct Breaks {
    /// The ring position and the offset at which each unbroken run of chunks starts.
    runs: Vec<(u64, u64)>,
    /// The ring positions of gaps.
    gaps: Vec<u64>,
    run_start: u64,
    pub unlisted: u64,
}

impl Breaks {
    /// The offset of the latest run.
    pub fn run_start(&self) -> u64 {
        self.run_start
    }

    /// `room` is how many more breaks may be listed, over all streams.
    pub fn begin_run(&mut self, position: u64, offset: u64, room: &mut usize) {
        self.run_start = offset;
        if offset == 0 || self.has_room(room) {
            self.runs.push((position, offset));
        }
    }

    pub fn add(&mut self, position: u64, room: &mut usize) {
        if self.gaps.last() != Some(&position) && self.has_room(room) {
            self.gaps.push(position);
        }
    }

    fn has_room(&mut self, room: &mut usize) -> bool {
        let had = *room > 0;
        *room -= usize::from(had);
        self.unlisted += u64::from(!had);
        had
    }

    /// In order, and inside a stream of `len` bytes.
    pub fn offsets(&self, len: u64) -> Vec<u64> {
        let mut offsets: Vec<u64> = self.runs.iter().map(|&(_, offset)| offset).collect();
        let origin = self.runs.first().map_or(0, |&(position, _)| position);
        let distance = |position: u64| position.wrapping_sub(origin);
        for &gap in &self.gaps {
            let next = (self.runs).partition_point(|&(start, _)| distance(start) <= distance(gap));
            if let Some(&(position, start)) = self.runs[..next].last() {
                let end = self.runs.get(next).map_or(len, |&(_, offset)| offset);
                offsets.push(start.saturating_add(gap.wrapping_sub(position)).min(end));
            }
        }
        offsets.retain(|offset| (1..len).contains(offset));
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }
}
