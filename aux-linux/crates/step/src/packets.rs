//! Encodes executed instructions as Intel PT packets, as a CPU tracing user code with
//! `tsc` and `noretcomp` would.

use std::ops::Range;

use super::instruction::{Flow, Instruction};

/// A decoder can start, or recover, about this many bytes apart.
const PSB_PERIOD: u64 = 4096;

/// With no call or return, a timestamp comes after this many instructions.
const STAMP_PERIOD: u64 = 32;

/// The most stretches of code between two packets.
const MOST_PASSED: usize = 64;

pub(super) const SYNC: &[u8] = [PSB; 8].as_flattened();
const PSB: [u8; 2] = [0x02, 0x82];
const PSBEND: [u8; 2] = [0x02, 0x23];
const OVF: [u8; 2] = [0x02, 0xf3];
const MODE_64_BIT: [u8; 2] = [0x99, 0x01];
const TSC: u8 = 0x19;
const TIP: u8 = 0x0d;
const TIP_PGE: u8 = 0x11;
const TIP_PGD: u8 = 0x01;
const FUP: u8 = 0x1d;

/// A short TNT packet is a stop bit, up to six outcomes, and a zero.
const NO_OUTCOMES: u8 = 1;
const SIX_OUTCOMES: u8 = 1 << 6;

pub(super) struct Encoder {
    /// What TSC packets count: instructions, and any time that is added. To perf, 0 is no time.
    pub now: u64,
    /// The time of the last TSC packet, and that of the last outcome.
    stamped: u64,
    decided: u64,
    /// Whole packets that have not been taken.
    bytes: Vec<u8>,
    /// The bytes taken so far.
    taken: u64,
    /// The position from which a PSB is due.
    next_psb: u64,
    /// The stop bit, then the outcomes that wait for a TNT packet.
    outcomes: u8,
    /// What the next address is compressed against.
    last_ip: u64,
    /// The instruction that a decoder expects next; `None` while trace is off.
    expected: Option<u64>,
    /// The code that it has walked through since the last packet.
    passed: Vec<Range<u64>>,
}

impl Encoder {
    pub fn new() -> Self {
        Self {
            now: 1,
            stamped: 0,
            decided: 0,
            bytes: Vec::new(),
            taken: 0,
            next_psb: 0,
            outcomes: NO_OUTCOMES,
            last_ip: 0,
            expected: None,
            passed: Vec::new(),
        }
    }

    /// Notes that `instruction` completed and led to `next`, which a filter may not want.
    pub fn executed(&mut self, instruction: &Instruction, next: u64, is_wanted: bool) {
        let is_silent = matches!(
            instruction.flow,
            Flow::Plain | Flow::Slippery | Flow::Direct(_)
        );
        // A loop with no packet in it would not show how often it went round.
        let loops = is_silent && self.passed.iter().any(|code| code.contains(&next));
        if self.expected != Some(instruction.address) || loops || self.passed.len() > MOST_PASSED {
            self.passed.clear();
            self.pause();
            self.sync_if_due();
            self.timestamp();
            self.address(TIP_PGE, instruction.address);
        }
        (self.expected, self.now) = (Some(next), self.now + 1);
        match self.passed.last_mut() {
            _ if !is_silent => self.passed.clear(),
            Some(last) if last.end == instruction.address => last.end = instruction.end(),
            _ => self.passed.push(instruction.address..instruction.end()),
        }
        match instruction.flow {
            // No PSB here: only after a packet does its address name one point in the flow.
            Flow::Plain | Flow::Slippery => return,
            // It has no packet, so a decoder gives it the time of the branch before.
            Flow::Direct(_) => return self.stamp_last_outcome(),
            Flow::Conditional { target, .. } => {
                if self.outcomes >= SIX_OUTCOMES {
                    self.flush_outcomes();
                }
                self.outcomes = self.outcomes << 1 | u8::from(next == target);
                self.decided = self.now;
                if self.now >= self.stamped + STAMP_PERIOD {
                    self.stamp_last_outcome();
                }
            }
            Flow::Indirect(_) => {
                self.timestamp();
                self.address(if is_wanted { TIP } else { TIP_PGD }, next);
                self.expected.take_if(|_| !is_wanted);
            }
            Flow::Kernel => {
                self.timestamp();
                self.disable();
            }
        }
        self.sync_if_due();
    }

    /// Turns trace off before the next instruction, as an interrupt or a fault does.
    pub fn pause(&mut self) {
        if let Some(address) = self.expected {
            self.timestamp();
            self.address(FUP, address);
            self.disable();
        }
    }

    /// Says that the flow from here to the next instruction noted is unknown.
    pub fn overflow(&mut self) {
        self.pause();
        self.sync_if_due();
        self.bytes.extend(OVF);
        // Decoders differ on whether an overflow resets address compression; a PSB does.
        self.next_psb = 0;
    }

    /// Turns trace off, and has what follows decode by itself.
    pub fn begin_anew(&mut self) {
        self.pause();
        self.next_psb = 0;
    }

    /// How many bytes wait to be taken.
    pub fn pending(&self) -> usize {
        self.bytes.len()
    }

    /// The whole packets since the last take.
    pub fn take(&mut self) -> Vec<u8> {
        self.taken += self.bytes.len() as u64;
        std::mem::take(&mut self.bytes)
    }

    fn disable(&mut self) {
        self.bytes.push(TIP_PGD);
        self.expected = None;
    }

    fn sync_if_due(&mut self) {
        let position = self.taken + self.bytes.len() as u64;
        if position < self.next_psb {
            return;
        }
        self.next_psb = position + PSB_PERIOD;
        self.flush_outcomes();
        self.bytes.extend(SYNC);
        self.last_ip = 0;
        self.timestamp();
        self.bytes.extend(MODE_64_BIT);
        if let Some(address) = self.expected {
            self.address(FUP, address);
        }
        self.bytes.extend(PSBEND);
    }

    fn timestamp(&mut self) {
        self.flush_outcomes();
        self.stamp(self.now);
    }

    /// A timestamp is for the first outcome of the next packet.
    fn stamp_last_outcome(&mut self) {
        if self.outcomes != NO_OUTCOMES {
            let last = self.outcomes & 1;
            self.outcomes >>= 1;
            self.flush_outcomes();
            self.stamp(self.decided);
            self.outcomes = NO_OUTCOMES << 1 | last;
            self.flush_outcomes();
        }
    }

    fn stamp(&mut self, time: u64) {
        self.stamped = time;
        self.bytes.push(TSC);
        self.bytes.extend(&time.to_le_bytes()[..7]);
    }

    /// A packet with as few bytes of `address` as differ from the last one.
    fn address(&mut self, packet: u8, address: u64) {
        self.flush_outcomes();
        let sign_extends = (address << 16) as i64 >> 16 == address as i64;
        let (form, len) = match address ^ self.last_ip {
            0..=0xffff => (1, 2),
            0x1_0000..=0xffff_ffff => (2, 4),
            _ if sign_extends => (3, 6),
            _ => (6, 8),
        };
        self.bytes.push(form << 5 | packet);
        self.bytes.extend(&address.to_le_bytes()[..len]);
        self.last_ip = address;
    }

    fn flush_outcomes(&mut self) {
        if self.outcomes != NO_OUTCOMES {
            self.bytes.push(self.outcomes << 1);
            self.outcomes = NO_OUTCOMES;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instruction::Target;

    const JUMP: Flow = Flow::Indirect(Target::Unknown);

    fn time(ticks: u8) -> [u8; 8] {
        [0x19, ticks, 0, 0, 0, 0, 0, 0]
    }

    fn at(address: u64, flow: Flow) -> Instruction {
        Instruction {
            address,
            len: 2,
            flow,
        }
    }

    /// An encoder that has passed one plain instruction and expects 0x1002.
    fn started() -> Encoder {
        let mut encoder = Encoder::new();
        encoder.executed(&at(0x1000, Flow::Plain), 0x1002, true);
        encoder
    }

    fn packets(events: impl FnOnce(&mut Encoder)) -> Vec<u8> {
        let mut encoder = started();
        encoder.take();
        events(&mut encoder);
        encoder.take()
    }

    #[test]
    fn trace_opens_with_a_sync_point_and_an_enable() {
        let psb = [0x02, 0x82].repeat(8);
        let sync = [&psb[..], &time(1), &[0x99, 1, 0x02, 0x23]].concat();
        let expected = [&sync[..], &time(1), &[0x31, 0x00, 0x10]].concat();
        assert_eq!(started().take(), expected);
    }

    #[test]
    fn the_last_outcome_before_a_call_has_its_own_time() {
        let bytes = packets(|encoder| {
            let (target, condition) = (0x1002, None);
            let branch = at(0x1002, Flow::Conditional { target, condition });
            encoder.executed(&branch, 0x1002, true);
            encoder.executed(&branch, 0x1004, true);
            encoder.executed(&at(0x1004, Flow::Direct(0x2000)), 0x2000, true);
        });
        assert_eq!(bytes, [&[0b110][..], &time(4), &[0b100]].concat());
    }

    #[test]
    fn outcomes_pack_six_to_a_byte_oldest_first() {
        let bytes = packets(|encoder| {
            let mut address = 0x1002;
            for taken in [true, false, false, true, true, false, true] {
                let (target, condition) = (address + 0x10, None);
                let next = if taken { target } else { address + 2 };
                encoder.executed(
                    &at(address, Flow::Conditional { target, condition }),
                    next,
                    true,
                );
                address = next;
            }
            encoder.executed(&at(address, Flow::Kernel), address + 2, true);
        });
        assert_eq!(
            bytes,
            [&[0b1100_1100, 0b110][..], &time(10), &[0x01]].concat()
        );
    }

    #[test]
    fn addresses_keep_only_the_bytes_that_changed() {
        for (target, expected) in [
            (0x2345, &[0x2d, 0x45, 0x23][..]),
            (0x1_2345, &[0x4d, 0x45, 0x23, 1, 0]),
            (0x7f00_0000_0001, &[0x6d, 1, 0, 0, 0, 0, 0x7f]),
            (0xffff_ffff_ff60_0000, &[0x6d, 0, 0, 0x60, 0xff, 0xff, 0xff]),
            (0x80_0000_0000_0001, &[0xcd, 1, 0, 0, 0, 0, 0, 0x80, 0]),
        ] {
            let bytes = packets(|encoder| encoder.executed(&at(0x1002, JUMP), target, true));
            assert_eq!(bytes, [&time(3), expected].concat());
        }
    }

    #[test]
    fn a_diversion_names_the_instruction_that_did_not_run() {
        let bytes = packets(|encoder| encoder.executed(&at(0x3000, Flow::Plain), 0x3002, true));
        let (off, on) = ([0x3d, 0x02, 0x10, 0x01], [0x31, 0x00, 0x30]);
        assert_eq!(bytes, [&time(2)[..], &off, &time(2), &on].concat());
    }

    #[test]
    fn sync_points_recur_and_carry_the_address() {
        let bytes = packets(|encoder| {
            (0..800).for_each(|_| encoder.executed(&at(0x1002, JUMP), 0x1002, true));
        });
        let end = [0x99, 1, 0x3d, 0x02, 0x10, 0x02, 0x23];
        let is_sync = |window: &&[u8]| window.starts_with(SYNC) && window.ends_with(&end);
        let found = bytes.windows(SYNC.len() + 8 + end.len()).filter(is_sync);
        assert_eq!(found.count(), 2);
    }
}
