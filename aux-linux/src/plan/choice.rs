//! Sharing one mapping's memory between its data ring and its AUX ring.

use aux_core::sizing::RingSize;

/// What a ring's size may be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Range {
    pub least: RingSize,
    pub most: RingSize,
}

impl Range {
    pub(super) fn exactly(size: RingSize) -> Self {
        Self {
            least: size,
            most: size,
        }
    }

    fn largest_within(self, bytes: u64) -> Option<RingSize> {
        let size = RingSize::at_most(bytes, self.most.page_size())?;
        (size >= self.least).then(|| size.min(self.most))
    }
}

/// Below this, a burst of sideband records can overflow the data ring.
const COMFORTABLE_DATA_BYTES: u64 = 64 << 10;

/// The data ring that an AUX ring should not squeeze out.
pub(super) fn data_floor_bytes(aux: RingSize) -> u64 {
    (aux.bytes() / 4).min(COMFORTABLE_DATA_BYTES)
}

/// The data and AUX sizes that make most of `room`, which also holds the control
/// page. Trace comes first, but leaves the data ring its floor if it can.
pub(super) fn choose(data: Range, aux: Range, room: u64) -> Option<(RingSize, RingSize)> {
    let room = room.checked_sub(aux.most.page_size().bytes())?;
    let mut aux_size = aux.largest_within(room.checked_sub(data.least.bytes())?)?;
    loop {
        let data_size = data.largest_within(room - aux_size.bytes())?;
        let squeezed = data_size < data.most && data_size.bytes() < data_floor_bytes(aux_size);
        match aux.largest_within(aux_size.bytes() / 2) {
            Some(smaller) if squeezed => aux_size = smaller,
            _ => return Some((data_size, aux_size)),
        }
    }
}
