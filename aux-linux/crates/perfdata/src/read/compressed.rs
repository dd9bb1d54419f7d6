//! The records that `perf record -z` packs. They make one zstd stream, which is cut into
//! records of its own wherever it suits perf. Trace is never among them.

use aux_core::record::Header;
use zerocopy::FromBytes;
use zstd::stream::raw::{Decoder, Operation};

use crate::layout::kind::{COMPRESSED, HEADER_ATTR};

const HEADER: usize = size_of::<Header>();
/// How much is unpacked at a time, which is more than the longest record.
const PIECE: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Unpacker {
    decoder: Option<Decoder<'static>>,
    packed: Vec<u8>,
    /// How much of `packed` the decoder has taken.
    taken: usize,
    plain: Vec<u8>,
    /// The latest record is `plain[start..end]`.
    start: usize,
    end: usize,
    /// Once the stream is broken, nothing more of it can be read.
    broken: bool,
}

impl Unpacker {
    pub fn was_used(&self) -> bool {
        self.decoder.is_some()
    }

    /// Takes a compressed record, once [`Self::next`] has given all of the last.
    pub fn add(&mut self, kind: u32, record: &[u8]) -> Result<(), String> {
        let body = &record[HEADER..];
        let data = match kind {
            COMPRESSED => Some(body),
            _ => (u64::read_from_prefix(body).ok())
                .and_then(|(len, rest)| rest.get(..len.try_into().ok()?)),
        };
        self.broken |= data.is_none();
        let data = data
            .filter(|_| !self.broken)
            .ok_or("a compressed record cannot be unpacked")?;
        if self.decoder.is_none() {
            self.decoder = Some(Decoder::new().map_err(|cause| cause.to_string())?);
        }
        data.clone_into(&mut self.packed);
        self.taken = 0;
        Ok(())
    }

    pub fn record(&self) -> &[u8] {
        &self.plain[self.start..self.end]
    }

    /// Moves on to the next whole record, if there is one yet.
    pub fn next(&mut self) -> Result<Option<Header>, String> {
        self.start = self.end;
        if self.broken || !self.was_used() {
            return Ok(None);
        }
        self.find().inspect_err(|_| self.broken = true)
    }

    fn find(&mut self) -> Result<Option<Header>, String> {
        loop {
            let rest = &self.plain[self.start..];
            if let Ok((header @ Header { kind, size, .. }, _)) = Header::read_from_prefix(rest) {
                if !(1..HEADER_ATTR).contains(&kind) || usize::from(size) < HEADER {
                    return Err(format!(
                        "no compressed record has type {kind} and {size} bytes"
                    ));
                } else if usize::from(size) <= rest.len() {
                    self.end = self.start + usize::from(size);
                    return Ok(Some(header));
                }
            }
            if !self.unpack()? {
                return Ok(None);
            }
        }
    }

    /// False if the decoder needs the next compressed record.
    fn unpack(&mut self) -> Result<bool, String> {
        let Some(decoder) = &mut self.decoder else {
            return Ok(false);
        };
        self.plain.drain(..self.start);
        (self.start, self.end) = (0, 0);
        let kept = self.plain.len();
        self.plain.resize(kept + PIECE, 0);
        let status = decoder.run_on_buffers(&self.packed[self.taken..], &mut self.plain[kept..]);
        let status =
            status.map_err(|cause| format!("the compressed records are corrupt: {cause}"))?;
        self.plain.truncate(kept + status.bytes_written);
        self.taken += status.bytes_read;
        Ok(status.bytes_read + status.bytes_written > 0)
    }

    /// The bytes of a last record that never came whole.
    pub fn left_over(&self) -> u64 {
        match self.broken {
            true => 0,
            false => (self.plain.len() - self.end) as u64,
        }
    }
}
