//! Where a ring's trace and gaps fall along an axis, in a fixed number of cells.

use std::ops::RangeInclusive;

use aux_core::GapKind;

/// The most cells that a timeline keeps or shows.
const CELLS: u64 = 64;

/// Each cell covers `1 << shift` units, and they grow as the recording does.
#[derive(Debug, Default)]
pub struct Timeline {
    shift: u32,
    /// In order of `index`, which spans less than [`CELLS`].
    cells: Vec<Cell>,
    span: Option<RangeInclusive<u64>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    index: u64,
    pub bytes: u64,
    /// The most serious gap here.
    pub gap: Option<GapKind>,
}

impl Cell {
    fn absorb(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        if !self.gap.is_some_and(GapKind::is_loss) {
            self.gap = other.gap.or(self.gap);
        }
    }
}

/// The smallest shift at which `span` fits the cells.
fn shift_for(span: &RangeInclusive<u64>) -> u32 {
    let fits = |shift: &u32| (span.end() >> shift) - (span.start() >> shift) < CELLS;
    (0..u64::BITS).find(fits).unwrap_or(u64::BITS - 1)
}

fn join(a: RangeInclusive<u64>, b: RangeInclusive<u64>) -> RangeInclusive<u64> {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

impl Timeline {
    /// The span that covers all of `timelines`.
    pub fn common_span<'a>(
        timelines: impl Iterator<Item = &'a Self>,
    ) -> Option<RangeInclusive<u64>> {
        timelines.filter_map(|line| line.span.clone()).reduce(join)
    }

    pub(super) fn add(&mut self, at: u64, bytes: u64, gap: Option<GapKind>) {
        let span = (self.span.take()).map_or(at..=at, |span| join(span, at..=at));
        let shift = shift_for(&span);
        self.span = Some(span);
        if shift > self.shift {
            for cell in std::mem::take(&mut self.cells) {
                let index = cell.index >> (shift - self.shift);
                self.merge(Cell { index, ..cell });
            }
            self.shift = shift;
        }
        let index = at >> shift;
        self.merge(Cell { index, bytes, gap });
    }

    fn merge(&mut self, cell: Cell) {
        match (self.cells).binary_search_by_key(&cell.index, |cell| cell.index) {
            Ok(found) => self.cells[found].absorb(cell),
            Err(place) => self.cells.insert(place, cell),
        }
    }

    /// One cell for each column of `span`, which must cover this timeline.
    pub fn columns(&self, span: &RangeInclusive<u64>) -> Vec<Cell> {
        let shift = shift_for(span);
        let first = span.start() >> shift;
        let mut columns = vec![Cell::default(); ((span.end() >> shift) - first + 1) as usize];
        for &cell in &self.cells {
            columns[((cell.index >> (shift - self.shift)) - first) as usize].absorb(cell);
        }
        columns
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_byte_lands_in_the_column_of_its_time(
            points in prop::collection::vec((any::<u64>(), 0..64u32, 1..100u64), 1..200),
        ) {
            let mut line = Timeline::default();
            let points: Vec<_> = points.iter().map(|&(at, by, bytes)| (at >> by, bytes)).collect();
            points.iter().for_each(|&(at, bytes)| line.add(at, bytes, None));

            let span = Timeline::common_span([&line].into_iter()).unwrap();
            let (columns, shift) = (line.columns(&span), shift_for(&span));
            prop_assert!(columns.len() as u64 <= CELLS);
            let mut expected = vec![0; columns.len()];
            for (at, bytes) in points {
                expected[((at >> shift) - (span.start() >> shift)) as usize] += bytes;
            }
            prop_assert_eq!(columns.iter().map(|cell| cell.bytes).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn collisions_do_not_hide_a_loss() {
        let mut line = Timeline::default();
        for kind in [GapKind::Collision, GapKind::Truncated, GapKind::Collision] {
            line.add(7, 0, Some(kind));
        }
        assert_eq!(line.columns(&(7..=7))[0].gap, Some(GapKind::Truncated));
    }
}
