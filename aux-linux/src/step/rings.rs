//! Plays the kernel's part: fills a data ring and an AUX ring, and wakes the drain.

use aux_core::record::{ItraceStart, Task, kind};
use aux_core::{AuxFlags, Consumer, Driver, GapKind, Producer, TimeConv};
use zerocopy::IntoBytes;

use super::event::{self, EVENT_ID};
use super::packets::Encoder;
use super::stepper::News;
use crate::perfdata::sideband::{Sideband, Stamp};
use crate::pipeline::{Drain, Lane};
use aux_core::Attr;

/// Packets are published once this many bytes wait. One stop adds far fewer, so a
/// segment always fits the smallest ring, and never splits a packet.
const SEGMENT_BYTES: usize = 2048;

pub(super) struct Rings<'r, 'd> {
    pub drain: &'r mut Drain<'d>,
    lane: Lane,
    data: (Producer<'r>, Consumer<'r>),
    aux: (Producer<'r>, Consumer<'r>),
    attr: Attr,
    time: TimeConv,
    pid: u32,
    started: bool,
}

impl<'r, 'd> Rings<'r, 'd> {
    pub fn new(
        drain: &'r mut Drain<'d>,
        [data, aux]: [(Producer<'r>, Consumer<'r>); 2],
        pid: i32,
        time: TimeConv,
    ) -> Self {
        let attr = event::attr();
        let lane = Lane::new(0, None, pid, Driver::IntelPt, attr, EVENT_ID);
        Self {
            drain,
            lane,
            data,
            aux,
            attr,
            time,
            pid: pid.cast_unsigned(),
            started: false,
        }
    }

    /// Publishes the `news`, after the trace that came before it.
    pub fn publish(&mut self, encoder: &mut Encoder, news: &mut Vec<News>) {
        if encoder.pending().len() >= SEGMENT_BYTES {
            self.publish_trace(encoder, AuxFlags::NONE);
        }
        for news in news.drain(..) {
            let flags = if matches!(news, News::Gap) {
                AuxFlags::PARTIAL
            } else {
                AuxFlags::NONE
            };
            self.publish_trace(encoder, flags);
            if matches!(news, News::Offspring) {
                self.empty();
                self.lane.gap(GapKind::Unattached, 0);
            }
            let (pid, tid) = (self.pid, self.pid);
            let is_first = !std::mem::replace(&mut self.started, true);
            self.publish_records(encoder, |records| {
                match news {
                    News::Named { name, by_exec } => records.comm(pid, tid, &name, by_exec),
                    News::Mapped(mapping) => records.user_mapping(&mapping.record, &mapping.path),
                    News::Gap | News::Offspring => {}
                }
                if is_first {
                    records.record(
                        kind::ITRACE_START,
                        0,
                        ItraceStart { pid, tid }.as_bytes(),
                        &[],
                    );
                }
            });
        }
    }

    /// Publishes the end of the command.
    pub fn publish_exit(&mut self, encoder: &mut Encoder) {
        self.publish_trace(encoder, AuxFlags::NONE);
        let (pid, parent) = (self.pid, std::process::id());
        self.publish_records(encoder, |records| {
            let task = Task {
                pid,
                ppid: parent,
                tid: pid,
                ptid: parent,
                time: records.stamp.time,
            };
            records.record(kind::EXIT, 0, task.as_bytes(), &[]);
        });
    }

    /// Makes all the packets so far readable in the output.
    pub fn checkpoint(&mut self, encoder: &mut Encoder) {
        self.publish_trace(encoder, AuxFlags::NONE);
        self.empty();
        self.drain.checkpoint();
        self.drain.publish_progress();
    }

    fn publish_trace(&mut self, encoder: &mut Encoder, flags: AuxFlags) {
        if encoder.pending().is_empty() && flags == AuxFlags::NONE {
            return;
        }
        let ended = self.produce(|rings| &mut rings.aux.0, encoder.pending(), flags);
        encoder.mark_taken();
        if let Some(aux) = ended {
            self.publish_records(encoder, |records| {
                records.record(kind::AUX, 0, aux.as_bytes(), &[])
            });
        }
    }

    fn publish_records(&mut self, encoder: &mut Encoder, write: impl FnOnce(&mut Sideband)) {
        let (time, mut out) = (self.time.nanoseconds(encoder.now()), Vec::new());
        let stamp = Stamp {
            pid: self.pid,
            tid: self.pid,
            time,
            cpu: u32::MAX,
            id: EVENT_ID,
        };
        write(&mut Sideband {
            out: &mut out,
            attr: &self.attr,
            stamp,
        });
        self.produce(|rings| &mut rings.data.0, &out, AuxFlags::NONE);
    }

    /// Adds `bytes` to a ring as one segment. A full ring holds us, and so the command, until
    /// the drain has emptied it. Gives `None` if the recording has ended and it never will.
    fn produce(
        &mut self,
        ring: for<'s> fn(&'s mut Self) -> &'s mut Producer<'r>,
        bytes: &[u8],
        flags: AuxFlags,
    ) -> Option<aux_core::record::Aux> {
        // The drain takes a ring with less than two bytes free for one that has lost trace.
        let has_room = |ring: &mut Producer| {
            ring.begin_for(bytes.len() + 1)
                .is_ok_and(|room| room.free() > bytes.len())
        };
        if !has_room(ring(self)) {
            self.empty();
        }
        has_room(ring(self)).then_some(())?;
        let mut segment = ring(self).resume();
        let written = segment.write(0, bytes);
        let ended = segment.end(written, flags).ok()?;
        if ended.wake {
            self.service();
            self.drain.wake_writer();
        }
        ended.record
    }

    fn service(&mut self) -> bool {
        self.drain
            .service(&mut self.lane, &mut self.data.1, Some(&mut self.aux.1))
    }

    fn empty(&mut self) {
        while !self.service() {
            self.drain.wait_for_room();
        }
    }
}
