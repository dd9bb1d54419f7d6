//! Getting blocks onto a disk or down a pipe.

use std::fs::File;
use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use aux_share::{Deputy, Queueing};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_setfl};
use rustix::io::{Errno, pwritev, writev};

use super::route::Route;
use super::staging::{ALIGNMENT, Block};

/// The most blocks in one write.
pub(super) const BATCH: usize = 16;
const RESERVE_AHEAD: u64 = 16 << 20;
const ASK_AGAIN: Duration = Duration::from_millis(50);

/// Whether to stop waiting for a stream's reader, who has taken nothing for this long.
pub type GivesUp = Box<dyn Fn(Duration) -> bool + Send>;

/// Whether a file is written through the page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Io {
    #[default]
    Auto,
    Direct,
    Buffered,
}

pub(super) struct Storage {
    file: File,
    /// Whether it is a regular file, which we may reserve room in and rewrite.
    seekable: bool,
    /// The offset of the next byte.
    pub offset: u64,
    io: Io,
    route: Route,
    /// Of the thread that writes the blocks.
    queueing: Option<Queueing>,
    is_direct: bool,
    reserved: u64,
    gives_up: GivesUp,
    /// When to ask it next.
    ask_at: Instant,
    /// Does the writing to a stream.
    pub deputy: Option<Deputy>,
}

impl Storage {
    pub fn new(file: File, seekable: bool, io: Io, gives_up: GivesUp) -> Self {
        let io = if seekable { io } else { Io::Buffered };
        Self {
            file,
            seekable,
            offset: 0,
            io,
            route: Route::START,
            queueing: None,
            is_direct: false,
            reserved: 0,
            gives_up,
            ask_at: Instant::now(),
            deputy: None,
        }
    }

    /// Makes sure that the disk has room for `bytes` more, where its file system can promise that.
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        let needed = self.offset + bytes;
        if !self.seekable || needed <= self.reserved {
            return Ok(());
        }
        // In small steps: tmpfs allocates every page, and a long call makes the scheduler delay the drain.
        let ahead = needed + (needed / 64).min(RESERVE_AHEAD);
        let reserve = |end: u64| {
            fallocate(
                &self.file,
                FallocateFlags::KEEP_SIZE,
                self.reserved,
                end - self.reserved,
            )
            .map(|()| end)
        };
        self.reserved = match reserve(ahead).or_else(|_| reserve(needed)) {
            Ok(end) => end,
            Err(errno @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => return Err(errno.into()),
            Err(_) => u64::MAX,
        };
        Ok(())
    }

    /// Writes consecutive blocks. `offset` says how far it got.
    pub fn write_blocks(&mut self, blocks: &[Block], is_behind: bool) -> io::Result<()> {
        if self.io != Io::Auto {
            return self.write_batch(blocks, self.io == Io::Direct);
        }
        let (from, started) = (self.offset, Instant::now());
        let direct = self.route.is_direct(from, is_behind);
        let before = direct.then(|| self.queued());
        self.write_batch(blocks, direct)?;
        let queued = before.map_or(Duration::ZERO, |it| self.queued().saturating_sub(it));
        (self.route).wrote(direct, self.offset - from, started.elapsed(), queued);
        Ok(())
    }

    fn queued(&mut self) -> Duration {
        (self.queueing.get_or_insert_with(Queueing::of_this_thread)).total()
    }

    fn write_batch(&mut self, blocks: &[Block], direct: bool) -> io::Result<()> {
        let mut run = [IoSlice::new(&[]); BATCH];
        let mut count = 0;
        for block in blocks {
            let bytes = block.bytes();
            // Only a checkpoint leaves ragged edges, and they go through the cache.
            let (head, tail) = match direct {
                true => (
                    block.offset.wrapping_neg() as usize % ALIGNMENT,
                    (block.offset as usize).wrapping_add(bytes.len()) % ALIGNMENT,
                ),
                false => (0, 0),
            };
            let (head, rest) = bytes.split_at(head.min(bytes.len()));
            let (middle, tail) = rest.split_at(rest.len().saturating_sub(tail));
            if !head.is_empty() {
                self.write(&mut run[..std::mem::take(&mut count)], direct)?;
                self.write_cached(head)?;
            }
            run[count] = IoSlice::new(middle);
            count += 1;
            if !tail.is_empty() {
                self.write(&mut run[..std::mem::take(&mut count)], direct)?;
                self.write_cached(tail)?;
            }
        }
        self.write(&mut run[..count], direct)
    }

    pub fn write_cached(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(&mut [IoSlice::new(bytes)], false)
    }

    fn write(&mut self, mut slices: &mut [IoSlice], direct: bool) -> io::Result<()> {
        IoSlice::advance_slices(&mut slices, 0);
        let mut last_taken = Instant::now();
        while !slices.is_empty() {
            self.set_direct(direct && self.io != Io::Buffered);
            let (file, offset, until) = (&self.file, &mut self.offset, self.ask_at);
            let (result, waited) = match self.seekable {
                true => {
                    let written = pwritev(file, slices, *offset);
                    (
                        written.map(|len| advance(&mut slices, offset, len)),
                        Duration::ZERO,
                    )
                }
                false => Deputy::run(self.deputy.as_mut(), || {
                    let result = feed(file, &mut slices, offset, &mut last_taken, until);
                    (result, last_taken.elapsed())
                }),
            };
            match result {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(Errno::INVAL) if self.is_direct => self.io = Io::Buffered,
                Err(Errno::AGAIN) if (self.gives_up)(waited) => {
                    return Err(io::Error::other("a signal ended the wait for its reader"));
                }
                Err(Errno::AGAIN) => self.ask_at = Instant::now() + ASK_AGAIN,
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn set_direct(&mut self, direct: bool) {
        if direct != self.is_direct {
            match fcntl_setfl(
                &self.file,
                if direct {
                    OFlags::DIRECT
                } else {
                    OFlags::empty()
                },
            ) {
                Ok(()) => self.is_direct = direct,
                Err(_) => self.io = Io::Buffered,
            }
        }
    }

    /// The file, ready for writes of any size and place.
    pub fn plain_file(&mut self) -> &File {
        self.set_direct(false);
        &self.file
    }
}

fn advance(slices: &mut &mut [IoSlice], offset: &mut u64, written: usize) -> usize {
    *offset += written as u64;
    IoSlice::advance_slices(slices, written);
    written
}

/// Gives `slices` to a stream's reader, and waits for it `until` about then. The result is that of
/// the last write.
fn feed(
    stream: &File,
    slices: &mut &mut [IoSlice],
    offset: &mut u64,
    last_taken: &mut Instant,
    until: Instant,
) -> Result<usize, Errno> {
    let patience = ASK_AGAIN.try_into().ok();
    loop {
        match writev(stream, slices).map(|len| advance(slices, offset, len)) {
            Ok(1..) if !slices.is_empty() => *last_taken = Instant::now(),
            Err(Errno::AGAIN) if Instant::now() < until => {
                let _ = poll(
                    &mut [PollFd::new(stream, PollFlags::OUT)],
                    patience.as_ref(),
                );
            }
            result => return result,
        }
    }
}
