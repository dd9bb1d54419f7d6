//! The helper's loop. It keeps trace as a ring would: a full one stops tracing, or loses its oldest.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use aux_base::{Context, Error, Result};
use aux_command::Signals;
use aux_core::GapKind;
use aux_core::record::{Records, kind};
use aux_trigger::{Lookout, Wishes};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use zerocopy::IntoBytes;

use super::{Answer, Attachment, DISABLE, ENABLE, ERROR_KINDS, SNAPSHOT, SentGap, TAKE};
use crate::packets::SYNC;
use crate::processor::Processor;

/// How many stops are answered between two looks at the socket.
const BATCH: usize = 128;
/// The most bytes of mappings' records, and the most gaps, between two takes.
const MOST_RECORDS: usize = 4 << 20;
const MOST_GAPS: usize = 4096;

struct Helper<'a> {
    processor: Processor,
    ring_bytes: usize,
    watermark: Option<usize>,
    wakeups: BorrowedFd<'a>,
    has_woken: bool,
    trace: VecDeque<u8>,
    /// The position of the trace's end.
    head: u64,
    records: Vec<u8>,
    gaps: VecDeque<SentGap>,
    /// Whether the ring has filled since the last take.
    is_full: bool,
    /// It is the answer to every request.
    failure: Option<Error>,
}

/// Returns when asked to, or when its parent has gone.
pub(super) fn serve(attachment: Attachment, socket: &UnixStream, wakeups: BorrowedFd) {
    let signals = Signals::catch(&[libc::SIGCHLD]).context("catch signals");
    let _ = match signals.and_then(|signals| Ok((signals, Helper::new(attachment, wakeups)?))) {
        Ok((signals, mut helper)) => helper.run(socket, &signals),
        Err(error) => refuse(socket, &error),
    };
}

fn send(mut socket: &UnixStream, answer: Answer, parts: [&[u8]; 4]) -> io::Result<()> {
    let lens = parts.map(<[u8]>::len);
    socket.write_all(&[Answer { lens, ..answer }.as_bytes(), &parts.concat()].concat())
}

fn refuse(socket: &UnixStream, error: &Error) -> io::Result<()> {
    let kind = ERROR_KINDS.iter().position(|kind| *kind == error.kind());
    let answer = Answer {
        error_kind: kind.unwrap_or(0),
        ..Answer::default()
    };
    send(
        socket,
        answer,
        [&[], &[], &[], error.to_string().as_bytes()],
    )
}

impl<'a> Helper<'a> {
    fn new(attachment: Attachment, wakeups: BorrowedFd<'a>) -> Result<Self> {
        let tid = i32::try_from(attachment.tid).ok().and_then(Pid::from_raw);
        let tid =
            tid.ok_or_else(|| Error::usage(format!("there is no thread {}", attachment.tid)))?;
        let lookout = Lookout::new(&Wishes::default(), false)?;
        let mut processor = Processor::new(tid, attachment.inherit, attachment.filters, lookout)?;
        processor.traces_from_exec = attachment.enable_on_exec;
        processor.join_program()?;
        processor.shared.tape.pieces.clear();
        Ok(Self {
            processor,
            ring_bytes: attachment.ring_bytes,
            watermark: attachment.watermark,
            wakeups,
            has_woken: false,
            trace: VecDeque::new(),
            head: 0,
            records: Vec::new(),
            gaps: VecDeque::new(),
            is_full: false,
            failure: None,
        })
    }

    fn run(&mut self, mut socket: &UnixStream, signals: &Signals) -> io::Result<()> {
        send(socket, Answer::default(), [&[]; 4])?;
        loop {
            while signals.next().is_some() {}
            let is_busy = (0..BATCH).all(|_| self.advance());
            self.processor.shared.tether.release();
            self.absorb();
            let mut ready = [
                PollFd::new(socket, PollFlags::IN),
                PollFd::new(signals, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| {
                poll(&mut ready, is_busy.then(Timespec::default).as_ref())
            })?;
            if !ready[0].revents().is_empty() {
                let mut request = [0_u64; 2];
                socket.read_exact(request.as_mut_bytes())?;
                match (request, &self.failure) {
                    ([ENABLE | DISABLE | TAKE | SNAPSHOT, _], Some(error)) => {
                        refuse(socket, error)?
                    }
                    ([request @ (ENABLE | DISABLE), _], _) => {
                        self.processor.set_tracing(request == ENABLE);
                        send(socket, Answer::default(), [&[]; 4])?;
                    }
                    ([TAKE, _], _) => self.give(socket, usize::MAX)?,
                    ([SNAPSHOT, bytes], _) => self.give(socket, bytes as usize)?,
                    _ => return Ok(()),
                }
            }
        }
    }

    fn advance(&mut self) -> bool {
        let advanced = self.processor.advance();
        advanced.unwrap_or_else(|error| self.failure.replace(error).is_none())
    }

    fn absorb(&mut self) {
        for piece in std::mem::take(&mut self.processor.shared.tape.pieces) {
            let fits =
                self.watermark.is_none() || self.trace.len() + piece.trace.len() <= self.ring_bytes;
            if !fits && !std::mem::replace(&mut self.is_full, true) {
                self.gap(GapKind::Truncated, 0);
            }
            if !self.is_full {
                self.trace.extend(&piece.trace);
                self.head += piece.trace.len() as u64;
            }
            // The caller knows of its own pauses.
            if let Some((kind, amount)) = piece.gap.filter(|(kind, _)| kind.is_loss()) {
                self.gap(kind, amount);
            }
            let records = Records::new([&piece.records, &[]]).flatten();
            for record in records.filter(|record| record.header().kind == kind::MMAP2) {
                match self.records.len() < MOST_RECORDS {
                    true => self.records.extend(record.slices()[0]),
                    false => self.gap(GapKind::LostRecords, 1),
                }
            }
        }
        if self.is_full {
            self.processor.set_tracing(false);
        }
        self.trace
            .drain(..self.trace.len().saturating_sub(self.ring_bytes));
        let is_due = self.watermark.is_some_and(|mark| self.trace.len() >= mark);
        if (is_due || self.is_full || self.processor.is_empty()) && !self.has_woken {
            self.has_woken = rustix::io::write(self.wakeups, 1_u64.as_bytes()).is_ok();
        }
    }

    /// The newest are kept. Where one is dropped, the many after it still say that trace was lost.
    fn gap(&mut self, kind: GapKind, amount: u64) {
        self.gaps.drain(..self.gaps.len().saturating_sub(MOST_GAPS));
        self.gaps.push_back([kind as u64, self.head, amount]);
    }

    /// Sends the newest `bytes`, from the sync packet before them. Unless the ring circles, that empties it.
    fn give(&mut self, socket: &UnixStream, bytes: usize) -> io::Result<()> {
        self.processor.shared.tape.begin_anew();
        self.absorb();
        let trace = &*self.trace.make_contiguous();
        let wanted = trace.len().saturating_sub(bytes);
        let before = &trace[..trace.len().min(wanted + SYNC.len())];
        let sync =
            memchr::memmem::rfind(before, SYNC).or_else(|| memchr::memmem::find(trace, SYNC));
        let (start, oldest) = (sync.unwrap_or(trace.len()), self.head - trace.len() as u64);
        let is_inside = |[_, at, _]: &SentGap| *at >= oldest + start as u64;
        let gaps = Vec::from_iter(self.gaps.iter().copied().filter(is_inside));
        let answer = Answer {
            position: oldest + wanted.max(start) as u64,
            lead: wanted.saturating_sub(start),
            has_exited: (self.watermark.is_some() && trace.is_empty() && self.processor.is_empty())
                .into(),
            ..Answer::default()
        };
        let _ = rustix::io::read(self.wakeups, &mut [0; 8]);
        send(
            socket,
            answer,
            [&trace[start..], &self.records, gaps.as_bytes(), &[]],
        )?;
        self.records.clear();
        if self.watermark.is_some() {
            self.trace.clear();
            self.gaps.clear();
            self.is_full = false;
            self.has_woken &= self.processor.is_empty();
        }
        Ok(())
    }
}
