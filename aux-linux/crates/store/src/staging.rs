//! The bounded pool between the drain and the writer.
//!
//! It holds the output's bytes in order, in blocks that go round two wait-free queues:
//! a real-time drain must never spin on a lock that the writer holds.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::thread::Thread;

use aux_base::lazy_memory;
use memmap2::MmapMut;
use rtrb::RingBuffer;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

/// A block's byte at file offset `n` lies at an address equal to `n` modulo this, as direct I/O needs.
pub(super) const ALIGNMENT: usize = 4096;
const SMALLEST_BLOCK: usize = 2 * ALIGNMENT;
const LARGEST_BLOCK: usize = 256 << 10;

/// Some consecutive bytes of the output.
pub(super) struct Block {
    memory: MmapMut,
    start: usize,
    end: usize,
    /// The offset of its first byte in the output.
    pub offset: u64,
    /// Whether the output is consistent up to its end, and the header should say so.
    pub checkpoint: bool,
}

impl Block {
    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..self.end]
    }
}

/// What the drain and the writer tell each other beside blocks.
struct Link {
    /// Signalled by the writer for a drain that waits for room, and when it fails.
    room_made: OwnedFd,
    room_wanted: AtomicBool,
    failed: AtomicBool,
    /// The size of the blocks on their way to the output.
    staged: AtomicUsize,
}

impl Link {
    fn signal(&self) {
        let _ = rustix::io::write(&self.room_made, &1_u64.to_ne_bytes());
    }
}

/// The drain's end.
pub(super) struct FillingEnd {
    open: Option<Block>,
    /// A stack, so that a writer that keeps up leaves most of the pool untouched.
    free: Vec<MmapMut>,
    returned: rtrb::Consumer<MmapMut>,
    filled: rtrb::Producer<Block>,
    block_size: usize,
    offset: u64,
    /// Blocks sent since the writer was last woken.
    unannounced: usize,
    link: Arc<Link>,
    pub writer: WakeOnDrop,
}

/// The writer's end.
pub(super) struct EmptyingEnd {
    filled: rtrb::Consumer<Block>,
    returned: rtrb::Producer<MmapMut>,
    link: Arc<Link>,
}

/// At most `bytes` of blocks.
pub(super) fn reserve(bytes: usize) -> io::Result<Vec<MmapMut>> {
    let block_size = 1 << (bytes / 8).clamp(SMALLEST_BLOCK, LARGEST_BLOCK).ilog2();
    (0..bytes / block_size)
        .map(|_| lazy_memory(block_size))
        .collect()
}

/// Both ends of a pool of `blocks`, for the output from `offset` on.
pub(super) fn split(blocks: Vec<MmapMut>, offset: u64) -> io::Result<(FillingEnd, EmptyingEnd)> {
    let link = Arc::new(Link {
        room_made: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        room_wanted: false.into(),
        failed: false.into(),
        staged: 0.into(),
    });
    let (fill, filled) = RingBuffer::new(blocks.len());
    let (give_back, returned) = RingBuffer::new(blocks.len());
    let filling = FillingEnd {
        open: None,
        block_size: blocks[0].len(),
        free: blocks,
        returned,
        filled: fill,
        offset,
        unannounced: 0,
        link: link.clone(),
        writer: WakeOnDrop(None),
    };
    let returned = give_back;
    Ok((
        filling,
        EmptyingEnd {
            filled,
            returned,
            link,
        },
    ))
}

/// Has the writer see at once that the end before it has been dropped.
pub(super) struct WakeOnDrop(pub Option<Thread>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Thread::unpark);
    }
}

impl FillingEnd {
    /// The offset in the output of the next byte.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether `bytes` can be pushed now. If not, [`Self::room_made`] is signalled when there is more.
    pub fn has_room(&mut self, bytes: usize) -> bool {
        self.room() >= bytes || {
            self.wake_writer();
            self.link.room_wanted.store(true, Relaxed);
            // ORDERING: pairs with the fence in `give_back`: it sees the wish, or we see the block.
            fence(SeqCst);
            self.room() >= bytes
        }
    }

    fn room(&mut self) -> usize {
        while let Ok(memory) = self.returned.pop() {
            self.free.push(memory);
        }
        let free = self.free.len() * self.block_size;
        match &self.open {
            Some(block) => free + self.block_size - block.end,
            None => free.saturating_sub(self.offset as usize % ALIGNMENT),
        }
    }

    pub fn staged_percent(&self) -> u8 {
        let all = self.filled.buffer().capacity() * self.block_size;
        (self.staged() / (all / 100)) as u8
    }

    /// How much awaits the writer.
    pub fn staged(&self) -> usize {
        self.link.staged.load(Relaxed)
    }

    /// Takes all of `bytes`, or none.
    pub fn push_whole(&mut self, bytes: &[u8]) -> bool {
        bytes.is_empty() || self.has_room(bytes.len()) && self.push(bytes) == bytes.len()
    }

    /// Whether more than half the pool awaits the writer.
    pub fn is_half_full(&mut self) -> bool {
        !self.has_room(self.filled.buffer().capacity() / 2 * self.block_size)
    }

    fn open_block(&mut self) -> Option<&mut Block> {
        if self.open.is_none() && self.has_room(1) {
            let (offset, start) = (self.offset, self.offset as usize % ALIGNMENT);
            let block = |memory| Block {
                memory,
                start,
                end: start,
                offset,
                checkpoint: false,
            };
            self.open = self.free.pop().map(block);
        }
        self.open.as_mut()
    }

    /// Copies as much of `bytes` as there is room for, and says how much.
    pub fn push(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while !rest.is_empty()
            && let Some(block) = self.open_block()
        {
            let space = &mut block.memory[block.end..];
            let (piece, after) = rest.split_at(rest.len().min(space.len()));
            space[..piece.len()].copy_from_slice(piece);
            block.end += piece.len();
            let full = block.end == block.memory.len();
            self.offset += piece.len() as u64;
            rest = after;
            if full {
                self.send();
            }
        }
        bytes.len() - rest.len()
    }

    /// The bytes from `offset` on, if they have not yet gone to the writer.
    pub fn unsent(&mut self, offset: u64) -> Option<&mut [u8]> {
        let block = self.open.as_mut()?;
        let skip = offset.checked_sub(block.offset)? as usize;
        block.memory.get_mut(block.start + skip..block.end)
    }

    /// Sends all that was pushed, marked as a checkpoint. False if there is no room for the mark.
    pub fn checkpoint(&mut self) -> bool {
        let marked = self
            .open_block()
            .map(|block| block.checkpoint = true)
            .is_some();
        self.send();
        self.wake_writer();
        marked
    }

    fn send(&mut self) {
        if let Some(block) = self.open.take() {
            self.link.staged.fetch_add(self.block_size, Relaxed);
            // The queue has a slot for every block.
            let _ = self.filled.push(block);
            self.unannounced += 1;
            if self.unannounced * 4 >= self.filled.buffer().capacity() {
                self.wake_writer();
            }
        }
    }

    /// Tells the writer of the blocks sent. A wakeup can cost as much as copying a block,
    /// and the writer may take our CPU, so it waits until the rings have their room back.
    pub fn wake_writer(&mut self) {
        if std::mem::take(&mut self.unannounced) > 0 {
            self.writer.0.iter().for_each(Thread::unpark);
        }
    }

    /// Whether the writer has given up. It goes on returning blocks.
    pub fn writer_failed(&self) -> bool {
        self.link.failed.load(Relaxed)
    }

    /// Readable when the writer has news.
    pub fn room_made(&self) -> BorrowedFd<'_> {
        self.link.room_made.as_fd()
    }

    /// Sleeps until the writer has made the room that was last found lacking.
    pub fn wait_for_room(&mut self) {
        let _ = poll(
            &mut [PollFd::new(&self.link.room_made, PollFlags::IN)],
            None,
        );
        let _ = rustix::io::read(&self.link.room_made, &mut [0; 8]);
    }

    /// Sends the rest, and lets the writer finish.
    pub fn close(mut self) {
        self.send();
    }
}

impl EmptyingEnd {
    /// Waits for blocks and moves some to `batch`. False once the drain has closed and none is left.
    pub fn next_batch(&mut self, batch: &mut Vec<Block>) -> bool {
        // A quarter at most, so that room comes back while the rest is written.
        let most = batch
            .capacity()
            .min(self.filled.buffer().capacity().div_ceil(4));
        loop {
            let closed = self.filled.is_abandoned();
            // ORDERING: pairs with the release as the drain drops its end, after its last block.
            fence(SeqCst);
            batch.extend(std::iter::from_fn(|| self.filled.pop().ok()).take(most));
            if !batch.is_empty() || closed {
                return !batch.is_empty();
            }
            std::thread::park();
        }
    }

    /// Whether a quarter of the pool is queued behind the current batch.
    pub fn is_behind(&self) -> bool {
        self.filled.slots() * 4 >= self.filled.buffer().capacity()
    }

    pub fn give_back(&mut self, batch: &mut Vec<Block>) {
        for block in batch.drain(..) {
            self.link.staged.fetch_sub(block.memory.len(), Relaxed);
            let _ = self.returned.push(block.memory);
        }
        // ORDERING: pairs with the fence in `has_room`.
        fence(SeqCst);
        if self.link.room_wanted.swap(false, Relaxed) {
            self.link.signal();
        }
    }

    pub fn report_failure(&self) {
        self.link.failed.store(true, SeqCst);
        self.link.signal();
    }
}
