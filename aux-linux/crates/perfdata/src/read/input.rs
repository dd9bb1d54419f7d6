//! A buffered window on a file or a stream.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, IntoBytes};

use aux_base::Context;
use aux_base::Result;

/// Holds any record, and stays in the processor's cache while trace passes through.
const CAPACITY: usize = 256 << 10;

/// What to read after a seek, since another is likely to follow.
const FIRST_READ: usize = 1 << 10;

trait Source: Read + Seek {
    /// Fills `bytes` from `offset`, and leaves the position alone.
    fn read_aside(&self, bytes: &mut [u8], offset: u64) -> Option<()>;
}

impl Source for File {
    fn read_aside(&self, bytes: &mut [u8], offset: u64) -> Option<()> {
        self.read_exact_at(bytes, offset).ok()
    }
}
impl Source for io::Cursor<&[u8]> {
    fn read_aside(&self, bytes: &mut [u8], offset: u64) -> Option<()> {
        self.get_ref()
            .get(offset.try_into().ok()?..)?
            .read_exact(bytes)
            .ok()
    }
}

pub struct Input<'a> {
    source: Box<dyn Source + 'a>,
    /// `None` for a stream, which cannot seek.
    len: Option<u64>,
    buffer: Box<[u8]>,
    /// `buffer[start..end]` is read from the source and not yet consumed.
    start: usize,
    end: usize,
    /// The offset of `buffer[start]` in the source.
    position: u64,
    read_ahead: usize,
}

impl<'a> Input<'a> {
    /// Reads a file from its start, and anything else as a stream.
    pub fn from_file(mut file: File) -> Result<Self> {
        let metadata = file.metadata().context("examine the input")?;
        let seekable = metadata.is_file() && file.stream_position().is_ok_and(|at| at == 0);
        Ok(Self::new(file, seekable.then_some(metadata.len())))
    }

    /// Reads `bytes` as a file, or as a stream unless `seekable`.
    pub fn from_bytes(bytes: &'a [u8], seekable: bool) -> Self {
        let len = seekable.then_some(bytes.len() as u64);
        Self::new(io::Cursor::new(bytes), len)
    }

    fn new(source: impl Source + 'a, len: Option<u64>) -> Self {
        Self {
            source: Box::new(source),
            len,
            buffer: vec![0; CAPACITY].into(),
            start: 0,
            end: 0,
            position: 0,
            read_ahead: FIRST_READ,
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn is_seekable(&self) -> bool {
        self.len.is_some()
    }

    /// The bytes that earlier calls have brought in.
    pub(super) fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// At least `wanted` bytes, which must fit the buffer. Fewer only at the end of input.
    pub(super) fn peek(&mut self, wanted: usize) -> Result<&[u8]> {
        if self.buffered().len() < wanted {
            self.refill(wanted)?;
        }
        Ok(self.buffered())
    }

    /// The next value, unless the input ends first.
    pub(super) fn peek_value<T: FromBytes>(&mut self) -> Result<Option<T>> {
        let bytes = self.peek(size_of::<T>())?;
        Ok(T::read_from_prefix(bytes).ok().map(|(value, _)| value))
    }

    /// Whether the input is a file that ends at `offset`.
    pub(super) fn ends_at(&self, offset: u64) -> bool {
        self.len == Some(offset)
    }

    /// The value that lies `ahead` bytes on in a file, without moving there.
    pub(super) fn value_ahead<T: FromBytes + IntoBytes>(&self, ahead: u64) -> Option<T> {
        let near = usize::try_from(ahead)
            .ok()
            .and_then(|ahead| self.buffered().get(ahead..));
        if let Some((value, _)) = near.and_then(|bytes| T::read_from_prefix(bytes).ok()) {
            return Some(value);
        }
        let mut value = T::new_zeroed();
        self.source
            .read_aside(value.as_mut_bytes(), self.position.checked_add(ahead)?)?;
        Some(value)
    }

    fn refill(&mut self, wanted: usize) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let limit = wanted.max(self.read_ahead);
        self.read_ahead = CAPACITY.min(limit * 2);
        while self.end < wanted {
            match self.source.read(&mut self.buffer[self.end..limit]) {
                Ok(0) => break,
                Ok(count) => self.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    let offset = self.position + self.end as u64;
                    return Err(error).context(format_args!("read the input at byte {offset}"));
                }
            }
        }
        Ok(())
    }

    /// Moves past `count` bytes that are [buffered](Self::buffered).
    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
        self.position += count as u64;
    }

    /// Hands the next `count` bytes to `sink`, in pieces. False if the input ends first.
    pub(super) fn pour(
        &mut self,
        mut count: u64,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        while count > 0 {
            let bytes = self.peek(1)?;
            if bytes.is_empty() {
                return Ok(false);
            }
            let piece = count.min(bytes.len() as u64) as usize;
            sink(&bytes[..piece])?;
            self.consume(piece);
            count -= piece as u64;
        }
        Ok(true)
    }

    /// Up to `count` bytes: fewer at the end of input. The caller bounds `count`.
    pub(super) fn take(&mut self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.pour(count, |piece| {
            bytes.extend(piece);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Moves to `offset`. False if the input ends first, or a stream has passed it.
    pub(super) fn go_to(&mut self, offset: u64) -> Result<bool> {
        let ahead = offset.checked_sub(self.position);
        let near = ahead.is_some_and(|ahead| ahead <= self.buffered().len() as u64);
        match (self.len, ahead) {
            (Some(len), _) if !near => {
                let target = offset.min(len);
                let sought = self.source.seek(SeekFrom::Start(target));
                self.position = sought.context("seek in the input")?;
                (self.start, self.end, self.read_ahead) = (0, 0, FIRST_READ);
                Ok(target == offset)
            }
            (_, Some(ahead)) => self.pour(ahead, |_| Ok(())),
            (_, None) => Ok(false),
        }
    }
}
