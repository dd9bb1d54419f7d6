//! Brings the sink to where its output can be cut in two, with tracing still on.

use std::time::Duration;

use aux_base::Result;
use aux_perfdata::sink::Sink;

use crate::{Drain, Source};

/// For the CPU that is between a record and its head, should something have interrupted it there.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

impl<K: Source, S: Sink> Drain<K, S> {
    /// Afterwards the sink has each piece of trace together with its record, and every gap that
    /// can be known of. This waits for room.
    pub fn settle(&mut self) -> Result<()> {
        // The cross-check is a sweep behind.
        for _ in 0..2 {
            self.sweep()?;
            self.catch_up()?;
            let (latest, tracing) = (self.copier.shared.latest_time, self.is_tracing());
            self.cross_check.proceed(&mut self.pairs, latest, tracing);
        }
        for index in 0..self.pairs.len() {
            if self.is_tracing() {
                self.audit_pair(index)?;
            }
            let started = self.copier.now();
            while !self.is_in_step(index)? && self.copier.now() - started < LONGEST_WAIT {}
        }
        self.sweep_samples();
        Ok(())
    }

    /// Services a pair. The kernel publishes a record and then a head, and we read them in that
    /// order too, so either may be ahead. Neither is once no more trace comes, and none is owed.
    fn is_in_step(&mut self, index: usize) -> Result<bool> {
        let before = self.pairs[index].reader.position;
        self.service(index)?;
        self.catch_up()?;
        let reader = &self.pairs[index].reader;
        let is_owed = before.is_before(reader.monitor.announced());
        Ok(self.snapshotter.is_some() || reader.position == before && !is_owed)
    }
}
