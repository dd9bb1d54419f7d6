//! A tracer on the software source.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aux_base::Context;
use aux_base::event::EventSpec;
use aux_core::TimeConv;
use aux_core::record::Records;
use aux_step::{Attachment, Filters, Remote};
use aux_sys::unforked::Unforked;

use super::builder::reworded;
use super::reader::{forked, not_overwritten, overwritten};
use super::sideband::Sideband;
use super::trace::Bytes;
use super::{Decoding, Engine, Trace, Tracer, TracerBuilder};
use crate::plan::Machine;
use crate::{Error, Result};

struct Stepped {
    remote: Unforked<Remote>,
    wakeups: OwnedFd,
    sideband: Sideband,
    overwrite: bool,
}

pub(super) fn open(builder: &TracerBuilder, spec: EventSpec) -> Result<Tracer> {
    aux_step::check_event(&spec)?;
    let is_ours = |tid: &u32| std::path::Path::new(&format!("/proc/self/task/{tid}")).exists();
    let tid = (builder.pid.filter(|tid| !is_ours(tid)))
        .ok_or_else(|| Error::usage("step// traces another process; name a child with `pid`"))?;
    let rings = Machine::plan_in_memory(builder.sizes, builder.overwrite)?;
    let (remote, wakeups) = Remote::attach(Attachment {
        tid,
        inherit: builder.inherit,
        enable_on_exec: builder.enable_on_exec,
        filters: Filters::parse(&builder.filters).map_err(reworded)?,
        ring_bytes: rings.aux_bytes(),
        watermark: (!builder.overwrite).then_some(rings.watermark_bytes() as usize),
    })?;
    Ok(Tracer {
        engine: Box::new(Stepped {
            remote: Unforked::new(remote).context("reserve memory")?,
            wakeups,
            sideband: Sideband::new(0, None),
            overwrite: builder.overwrite,
        }),
        event: spec.name,
        attr: aux_step::attr(),
        notes: builder
            .other_threads(tid.cast_signed())
            .into_iter()
            .collect(),
        tid: tid.cast_signed(),
    })
}

impl Stepped {
    fn lend(&mut self, snapshot_bytes: Option<usize>) -> Result<Trace<'_>> {
        let (remote, witness) = self.remote.get().ok_or_else(forked)?;
        let take = match (snapshot_bytes, self.overwrite) {
            (None, false) => remote.take()?,
            (Some(bytes), true) => remote.snapshot(bytes)?,
            (None, true) => return Err(overwritten()),
            (Some(_), false) => return Err(not_overwritten()),
        };
        self.sideband.clear();
        (Records::new([&take.records, &[]]).flatten())
            .for_each(|record| self.sideband.note(&record));
        let ((lead, bytes), gaps) = (take.trace.split_at(take.lead), &take.gaps);
        Ok(Trace {
            bytes: Bytes::Copied { lead, bytes, gaps },
            position: take.position,
            sideband: &self.sideband,
            has_exited: take.has_exited,
            witness,
        })
    }
}

impl Engine for Stepped {
    fn enable(&mut self) -> Result<()> {
        self.remote.get().ok_or_else(forked)?.0.set_tracing(true)
    }

    fn disable(&mut self) -> Result<()> {
        self.remote.get().ok_or_else(forked)?.0.set_tracing(false)
    }

    fn take(&mut self) -> Result<Trace<'_>> {
        self.lend(None)
    }

    fn snapshot(&mut self, bytes: usize) -> Result<Trace<'_>> {
        self.lend(Some(bytes))
    }

    fn decoding(&self) -> Decoding {
        Decoding::IntelPt {
            cpu: [0; 3],
            mtc_freq: 0,
            nom_freq: 0,
            cpuid_0x15_eax: 0,
            cpuid_0x15_ebx: 0,
        }
    }

    fn time_conv(&self) -> Option<TimeConv> {
        Some(self.remote.peek()?.time)
    }

    fn wakeups(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }
}
