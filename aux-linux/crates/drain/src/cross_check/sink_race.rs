//! Tells from context switches when CPUs may have raced at a shared sink.
//!
//! A CPU leaves an ETR or ETF in two steps: it copies the trace out if it is the only user, and
//! then drops the count of users. Two that leave together may both copy nothing. One that comes
//! between another's two steps joins a stopped sink: its trace goes nowhere, and as it leaves it
//! copies nothing from an ETF, and the old trace again from an ETR. The kernel flags none of this.

use super::clue::{Clue, What};

/// No CPU takes this long to come or go.
pub(super) const LONGEST_STEP_NANOS: u64 = 100_000_000;

/// Watches one sink. A switch-in is recorded after its CPU joins and a switch-out before it
/// leaves, so the sink may have users when the records show none, but never the reverse.
#[derive(Default)]
pub(super) struct SinkWatch {
    /// The rings whose CPUs are known to be users.
    users: Vec<usize>,
    last: Option<(usize, Clue)>,
    last_copy_bytes: u64,
    /// Since the last copy: whether a user has left or come,
    uncopied: bool,
    /// whether two tasks on two CPUs did so close together,
    crossed: bool,
    /// and whether a race has been reported.
    reported: bool,
}

impl SinkWatch {
    /// Takes the next clue in order of time, and says whether it shows a possible race.
    pub fn sees_race(&mut self, ring: usize, clue: Clue) -> bool {
        if matches!(clue.what, What::Exec(_) | What::Mapped) {
            return false;
        }
        self.crossed |= self
            .last
            .replace((ring, clue))
            .is_some_and(|(other, last)| {
                other != ring
                    && last.tid != clue.tid
                    && clue.time.saturating_sub(last.time) < LONGEST_STEP_NANOS
            });
        if let What::Trace(bytes) = clue.what {
            let repeated = self.crossed && bytes == self.last_copy_bytes;
            (self.uncopied, self.crossed, self.reported) = (false, false, false);
            self.last_copy_bytes = bytes;
            return repeated;
        }
        let race = clue.what == What::SwitchIn && self.users.is_empty() && self.was_abandoned();
        self.users.retain(|&user| user != ring);
        if clue.what == What::SwitchIn {
            self.users.push(ring);
        }
        self.uncopied = true;
        race
    }

    /// Every user has been stopped. Gives the ring of a possible race.
    pub fn settle(&mut self) -> Option<usize> {
        let race = self.was_abandoned();
        (self.uncopied, self.crossed) = (false, false);
        self.last.filter(|_| race).map(|(ring, _)| ring)
    }

    fn was_abandoned(&mut self) -> bool {
        self.uncopied && self.crossed && !std::mem::replace(&mut self.reported, true)
    }
}

#[cfg(test)]
mod tests {
    use aux_core::Position;

    use super::*;
    use What::{SwitchIn as In, SwitchOut as Out, Trace};

    /// The places in `story` at which a race is seen, its length standing for the end.
    fn races(story: &[(usize, u32, What)]) -> Vec<usize> {
        let (mut watch, position) = (SinkWatch::default(), Position(0));
        let mut places: Vec<usize> = (story.iter().zip(0..))
            .filter(|&(&(ring, tid, what), time)| {
                watch.sees_race(
                    ring,
                    Clue {
                        time,
                        tid,
                        position,
                        what,
                    },
                )
            })
            .map(|(_, time)| time as usize)
            .collect();
        places.extend(watch.settle().map(|_| story.len()));
        places
    }

    #[test]
    fn a_copy_by_the_last_user_is_no_race() {
        let together = [
            (0, 1, In),
            (1, 2, In),
            (0, 1, Out),
            (1, 2, Out),
            (1, 2, Trace(64)),
        ];
        let alone = [(0, 1, In), (0, 1, Out), (0, 1, Trace(128))];
        assert_eq!(races(&[&together[..], &alone].concat()), [0; 0]);
    }

    #[test]
    fn one_thread_or_one_cpu_cannot_race() {
        let migrating = [
            (0, 1, In),
            (0, 1, Out),
            (1, 1, In),
            (1, 1, Trace(64)),
            (0, 1, Trace(64)),
        ];
        assert_eq!(races(&migrating), [0; 0]);
        assert_eq!(
            races(&[(0, 1, In), (0, 1, Out), (0, 2, In), (0, 2, Out)]),
            [0; 0]
        );
    }

    #[test]
    fn two_that_leave_together_with_no_copy_are_seen() {
        let both = [(0, 1, In), (1, 2, In), (0, 1, Out), (1, 2, Out)];
        assert_eq!(races(&both), [4]);
        assert_eq!(races(&[&both[..], &[(0, 1, In), (1, 2, In)]].concat()), [4]);
    }

    #[test]
    fn a_whole_visit_during_anothers_copy_is_seen() {
        let visit = [
            (0, 1, In),
            (0, 1, Out),
            (1, 2, In),
            (1, 2, Out),
            (0, 1, Trace(64)),
        ];
        assert_eq!(races(&visit), [2]);
    }

    #[test]
    fn one_that_joins_a_stopped_sink_is_seen_by_its_copy_or_the_lack_of_one() {
        let joined = [
            (0, 1, In),
            (0, 1, Out),
            (0, 1, Trace(64)),
            (1, 2, In),
            (1, 2, Out),
        ];
        assert_eq!(races(&joined), [5]);
        assert_eq!(races(&[&joined[..], &[(1, 2, Trace(64))]].concat()), [5]);
        assert_eq!(races(&[&joined[..], &[(1, 2, Trace(80))]].concat()), [0; 0]);
    }
}
