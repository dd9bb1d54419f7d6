//! Whether PT's trace holds more than status. Each enable writes packets, so bytes prove nothing.

/// Reads packets until it meets one that is not about time, mode or synchronisation.
/// It takes whatever it does not know for flow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FlowSearch {
    /// This many bytes come before the next packet.
    Skipping(u8),
    /// After the first byte of a two-byte opcode.
    Extended,
    /// Within a CYC packet, whose bytes each say whether another follows.
    Cycles,
    Ended,
}

impl FlowSearch {
    pub const START: Self = Self::Skipping(0);

    /// A chunk follows, which may be another ring's.
    pub fn start_chunk(&mut self) {
        if *self != Self::Ended {
            *self = Self::START;
        }
    }

    pub fn scan(&mut self, trace: &[u8]) {
        for &byte in trace {
            *self = match (*self, byte) {
                (Self::Ended, _) => return,
                (Self::START, 0x00) => Self::START, // PAD
                (Self::START, 0x02) => Self::Extended,
                (Self::START, 0x19) => Self::Skipping(7), // TSC
                (Self::START, 0x59 | 0x99) => Self::Skipping(1), // MTC, MODE
                (Self::START, _) if byte & 7 == 3 => Self::START, // CYC
                (Self::START, _) if byte & 7 == 7 => Self::Cycles,
                (Self::START, _) => Self::Ended,
                (Self::Skipping(left), _) => Self::Skipping(left - 1),
                (Self::Cycles, _) if byte & 1 == 1 => Self::Cycles,
                (Self::Cycles, _) => Self::START,
                (Self::Extended, 0x82 | 0x23) => Self::START, // an eighth of a PSB, PSBEND
                (Self::Extended, 0x03) => Self::Skipping(2),  // CBR
                (Self::Extended, 0x73 | 0xc8) => Self::Skipping(5), // TMA, VMCS
                (Self::Extended, 0x43) => Self::Skipping(6),  // PIP
                (Self::Extended, _) => Self::Ended,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each payload byte would be a TIP.PGE if it were taken for an opcode.
    const STATUS: &[&[u8]] = &[
        b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82",
        b"\x19\x11\x11\x11\x11\x11\x11\x11",
        b"\x02\x73\x11\x11\x11\x11\x11",
        b"\x02\x43\x11\x11\x11\x11\x11\x11",
        b"\x02\xc8\x11\x11\x11\x11\x11",
        b"\x02\x03\x11\x11",
        b"\x99\x11",
        b"\x02\x23",
        b"\x59\x11",
        b"\xfb",
        b"\x0f\x11\x10",
        b"\0",
    ];

    fn finds_flow(trace: &[u8]) -> bool {
        let mut search = FlowSearch::START;
        trace.chunks(3).for_each(|piece| search.scan(piece));
        search.start_chunk();
        search == FlowSearch::Ended
    }

    #[test]
    fn status_is_not_flow_and_hides_none_that_follows() {
        assert!(!finds_flow(&STATUS.concat()));
        let (tip_pge, tnt, ptw, overflow) = (b"\x11\0", b"\x06\0", b"\x02\x12", b"\x02\xf3");
        for status in STATUS {
            for flow in [tip_pge, tnt, ptw, overflow] {
                assert!(
                    finds_flow(&[status, &flow[..]].concat()),
                    "{status:x?} {flow:x?}"
                );
            }
        }
    }
}
