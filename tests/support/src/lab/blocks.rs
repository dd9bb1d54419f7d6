//! The blocks that the hardware's `put_block` functions write, one layout for each kind of trace.

use super::recording::number;

/// One whole block of the module's packets.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The CPU that made it.
    pub cpu: u16,
    /// How many whole blocks that CPU had written before it.
    pub serial: u64,
    /// On how many ticks that CPU had by then run a workload untraced.
    pub untraced: u64,
    /// The address that the task was at.
    pub ip: u64,
    /// The decoder queue that holds it. With a shared sink, that may be another CPU's.
    pub queue: u32,
    /// The ring position of its first byte.
    pub position: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Pt,
    RawEtm,
    FramedEtm,
    Spe,
}

impl Format {
    pub fn block_size(self) -> usize {
        match self {
            Self::Pt => 69,
            Self::RawEtm => 59,
            Self::FramedEtm => 64,
            Self::Spe => 39,
        }
    }

    /// The length of the padding or the synchronisation packet that `bytes` starts with.
    pub fn filler(self, bytes: &[u8]) -> Option<usize> {
        match (self, bytes) {
            (Self::Pt, [0x19, _, _, _, _, _, _, _, ..]) => Some(8),
            (Self::Pt, [0x02, 0x03, 0x0a, 0x00, ..] | [0x99, 0x01, 0x02, 0x23, ..]) => Some(4),
            (Self::Pt, _) if bytes.starts_with(PSB) => Some(PSB.len()),
            (Self::RawEtm, _) if bytes.starts_with(&ETM_SYNC) => Some(ETM_SYNC.len()),
            (Self::Pt | Self::RawEtm | Self::Spe, [0, ..]) | (Self::RawEtm, [0x70, ..]) => Some(1),
            (Self::FramedEtm, _) => (unframe(bytes.get(..16)?)? == ETM_SYNC).then_some(16),
            _ => None,
        }
    }

    /// The block that `bytes` starts with, if it is whole. They lie at `position` in `queue`.
    pub fn block(self, bytes: &[u8], queue: u32, position: u64) -> Option<Block> {
        let bytes = bytes.get(..self.block_size())?;
        let [serial, untraced, ip] = match self {
            Self::Pt => pt(bytes),
            Self::RawEtm => etm(bytes),
            Self::FramedEtm => etm(&unframe(bytes)?),
            Self::Spe => spe(bytes),
        }?;
        Some(Block {
            cpu: (serial >> 48) as u16,
            serial: serial & LOW_48,
            untraced,
            ip,
            queue,
            position,
        })
    }
}

const PSB: &[u8] = [[0x02, 0x82]; 8].as_flattened();
/// A-Sync and Trace Info.
const ETM_SYNC: [u8; 14] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0x01, 0x00];
const LOW_48: u64 = (1 << 48) - 1;

fn pt(b: &[u8]) -> Option<[u64; 3]> {
    let whole = b[..3] == [0x02, 0xc3, 0x88]
        && b[11..14] == [0x02, 0xc3, 0x88]
        && b[30..48] == [0; 18]
        && b[48..50] == [0x99, 0x01]
        && (b[50], b[59], b[68]) == (0xd1, 0xdd, 0x01)
        && b[51..59] == b[60..68];
    whole.then(|| [3, 14, 51].map(|at| number(b, at, 8)))
}

fn etm(b: &[u8]) -> Option<[u64; 3]> {
    let context_id = if b[28] & 0x80 == 0 { 0 } else { 4 };
    let filler = match &b[29 + context_id..] {
        [0xf7, 0x02, time @ ..] if time[..8].iter().all(|&byte| byte >= 0x80) => &time[9..],
        [0xf7, rest @ ..] => rest,
        _ => return None,
    };
    let whole = (b[0], b[1], b[10], b[19]) == (0x04, 0x9d, 0x9d, 0x85)
        && filler.iter().all(|&byte| byte == 0x80);
    let address = |at| {
        let word = number(b, at, 8);
        word & !0xffff | (word & 0x7f00) << 1 | (word & 0x7f) << 2
    };
    let value = |at| address(at) & !LOW_48 | (address(at) & LOW_48) >> 2;
    whole.then(|| [value(2), value(11), address(20)])
}

/// The data in frames that begin with a trace id and have no other.
fn unframe(frames: &[u8]) -> Option<Vec<u8>> {
    if frames[0] & 1 == 0 {
        return None;
    }
    let data = frames.chunks(16).flat_map(|frame| {
        let low_bit = |i: usize| {
            if i & 1 == 0 {
                frame[15] >> (i / 2) & 1
            } else {
                0
            }
        };
        (0..15).map(move |i| frame[i] | low_bit(i))
    });
    Some(data.skip(1).collect())
}

fn spe(b: &[u8]) -> Option<[u64; 3]> {
    let whole = (b[0], b[23], b[26]) == (0xb0, 0x98, 0x99)
        && b[9..15] == [0x49, 0x00, 0x52, 0x06, 0x00, 0xb2]
        && (b[30] == 0x71 || b[38] == 0x01);
    let untraced = number(b, 24, 2) | number(b, 27, 2) << 16;
    // The packet holds 56 bits of the address.
    let ip = (number(b, 1, 7) << 8).cast_signed() >> 8;
    whole.then(|| [number(b, 15, 8), untraced, ip.cast_unsigned()])
}
