//! A tracer on trace hardware.

use std::os::fd::{AsFd, BorrowedFd};

use aux_base::Context;
use aux_core::record::Record;
use aux_core::{Position, TimeConv};
use aux_sys::mapping::join;

use super::trace::Bytes;
use super::{Decoding, Engine, Reader, Trace, reader};
use crate::pmu::Configured;
use crate::{Error, Result};

pub(super) struct OnPmu {
    pub reader: Reader,
    pub configured: Configured,
    pub is_on: bool,
    /// In overwrite mode: whether the task could run during the last snapshot.
    pub ran_on: Option<bool>,
    /// In overwrite mode: whether an exec may yet switch tracing on, even during a snapshot.
    pub awaits_exec: bool,
}

impl Engine for OnPmu {
    fn enable(&mut self) -> Result<()> {
        self.require_exec()?;
        self.reader.enable().inspect(|()| self.is_on = true)
    }

    fn disable(&mut self) -> Result<()> {
        self.require_exec()?;
        self.reader.disable().inspect(|()| self.is_on = false)
    }

    fn take(&mut self) -> Result<Trace<'_>> {
        self.reader.take()
    }

    fn snapshot(&mut self, bytes: usize) -> Result<Trace<'_>> {
        let (ran_on, has_begun) = (
            self.ran_on.ok_or_else(reader::not_overwritten)?,
            !self.awaits_exec(),
        );
        let Reader {
            rings,
            event,
            journal,
            sideband,
            restart,
            spare,
            ..
        } = &mut self.reader;
        let (rings, witness) = rings.get().ok_or_else(reader::forked)?;
        let (mut position, mut copy) = (Position(0), &[][..]);
        sideband.clear();
        if has_begun {
            let visit = &mut |record: &Record| sideband.note(record);
            let decodable = rings.snapshot(event, journal, bytes, ran_on, visit);
            let decodable = decodable.context("take a snapshot")?;
            (position, copy) = (
                decodable.newest(bytes).position(),
                join(decodable.slices(), spare),
            );
            self.ran_on = Some(self.is_on && !restart.is_on_traced_thread());
            if self.is_on {
                event.enable().context("enable tracing")?;
            }
        }
        sideband.report(journal);
        let (lead, bytes) = copy.split_at(copy.len().saturating_sub(bytes));
        Ok(Trace {
            bytes: Bytes::Copied {
                lead,
                bytes,
                gaps: journal.gaps(),
            },
            position,
            sideband,
            has_exited: false,
            witness,
        })
    }

    fn decoding(&self) -> Decoding {
        Decoding::of(&self.configured, self.reader.sideband.trace_ids())
    }

    fn time_conv(&self) -> Option<TimeConv> {
        self.reader.rings.peek()?.time_conv()
    }

    fn wakeups(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl OnPmu {
    /// The exec writes the event's first record.
    #[inline]
    fn awaits_exec(&mut self) -> bool {
        self.awaits_exec = self.awaits_exec
            && self
                .reader
                .rings
                .get()
                .is_some_and(|(rings, _)| !rings.has_records());
        self.awaits_exec
    }

    #[inline]
    fn require_exec(&mut self) -> Result<()> {
        match self.awaits_exec() {
            true => Err(Error::usage(
                "with `overwrite` and `enable_on_exec`, tracing cannot be switched before the exec",
            )),
            false => Ok(()),
        }
    }
}
