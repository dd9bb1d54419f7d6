//! What an instruction does to the flow of control, in the classes that a PT decoder uses.

use iced_x86::{Code, ConditionCode, Decoder, DecoderOptions, FlowControl, Mnemonic, Register};

/// The longest x86 instruction.
pub(super) const MAX_LEN: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Instruction {
    pub address: u64,
    pub len: u8,
    pub flow: Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    /// Goes on to the next instruction, or faults.
    Plain,
    /// Plain to a decoder, but it can slip past a breakpoint: a transaction may abort,
    /// and a load of SS hides the next instruction from the debug registers.
    Slippery,
    /// A jump or call whose target is in the instruction. It needs no packet.
    Direct(u64),
    /// Needs one TNT bit. `condition` is `None` for those that test RCX.
    Conditional {
        target: u64,
        condition: Option<ConditionCode>,
    },
    /// A return, or a jump or call through a register or memory. It needs a TIP.
    Indirect(Target),
    /// A system call or software interrupt, at which user trace ends.
    Kernel,
}

/// Where an indirect branch finds its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    /// On top of the stack.
    Return,
    /// By its number in the instruction set.
    Register(u8),
    /// In memory that another process could change as we look, or in some rarer place.
    Unknown,
}

impl Instruction {
    /// The 64-bit instruction at the start of `bytes`, if they hold a valid one.
    pub fn decode(address: u64, bytes: &[u8]) -> Option<Self> {
        let decoded = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        if decoded.is_invalid() {
            return None;
        }
        let target = decoded.near_branch_target();
        let flow = match (decoded.mnemonic(), decoded.flow_control()) {
            (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int | Mnemonic::Int3, _) => {
                Flow::Kernel
            }
            (Mnemonic::Xbegin | Mnemonic::Enclu | Mnemonic::Uiret, _) => Flow::Slippery,
            (Mnemonic::Mov, _) if decoded.op0_register() == Register::SS => Flow::Slippery,
            (
                Mnemonic::Jmp | Mnemonic::Call,
                FlowControl::UnconditionalBranch | FlowControl::Call,
            ) => Flow::Direct(target),
            (_, FlowControl::ConditionalBranch) => {
                let on_flags = decoded.is_jcc_short_or_near();
                let condition = on_flags.then(|| decoded.condition_code());
                Flow::Conditional { target, condition }
            }
            (_, FlowControl::IndirectBranch | FlowControl::IndirectCall | FlowControl::Return) => {
                let register = decoded.op0_register();
                Flow::Indirect(match decoded.code() {
                    Code::Retnq | Code::Retnq_imm16 => Target::Return,
                    _ if register.is_gpr64() => Target::Register(register.number() as u8),
                    _ => Target::Unknown,
                })
            }
            _ => Flow::Plain,
        };
        let len = decoded.len() as u8;
        Some(Self { address, len, flow })
    }

    /// The address just past it.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.len.into())
    }

    /// Where it leads, if that is certain. `flags` is RFLAGS as it will find them, if known.
    pub fn successor(&self, flags: Option<u64>) -> Option<u64> {
        match self.flow {
            Flow::Plain | Flow::Kernel => Some(self.end()),
            Flow::Direct(target) => Some(target),
            Flow::Conditional { target, condition } => {
                let taken = holds(condition?, flags?);
                Some(if taken { target } else { self.end() })
            }
            Flow::Indirect(_) | Flow::Slippery => None,
        }
    }

    /// Whether a decoder could follow it to `next`.
    pub fn can_lead_to(&self, next: u64) -> bool {
        match self.flow {
            Flow::Plain | Flow::Slippery | Flow::Kernel => next == self.end(),
            Flow::Direct(target) => next == target,
            Flow::Conditional { target, .. } => next == target || next == self.end(),
            Flow::Indirect(_) => true,
        }
    }
}

fn holds(condition: ConditionCode, flags: u64) -> bool {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
    let less = sign != overflow;
    match condition {
        ConditionCode::None => true,
        ConditionCode::o => overflow,
        ConditionCode::no => !overflow,
        ConditionCode::b => carry,
        ConditionCode::ae => !carry,
        ConditionCode::e => zero,
        ConditionCode::ne => !zero,
        ConditionCode::be => carry || zero,
        ConditionCode::a => !(carry || zero),
        ConditionCode::s => sign,
        ConditionCode::ns => !sign,
        ConditionCode::p => parity,
        ConditionCode::np => !parity,
        ConditionCode::l => less,
        ConditionCode::ge => !less,
        ConditionCode::le => less || zero,
        ConditionCode::g => !(less || zero),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flow(bytes: &[u8]) -> Flow {
        let instruction = Instruction::decode(0x1000, bytes).unwrap();
        assert_eq!(usize::from(instruction.len), bytes.len(), "{bytes:02x?}");
        instruction.flow
    }

    #[test]
    fn classes_are_those_of_a_pt_decoder() {
        let conditional = |condition| Flow::Conditional {
            target: 0x1012,
            condition,
        };
        for (name, bytes, expected) in [
            ("rep movsb", &[0xf3, 0xa4][..], Flow::Plain),
            ("ud2", &[0x0f, 0x0b], Flow::Plain),
            ("int1", &[0xf1], Flow::Plain),
            ("vmcall", &[0x0f, 0x01, 0xc1], Flow::Plain),
            ("mov %eax, %ss", &[0x8e, 0xd0], Flow::Slippery),
            ("xbegin", &[0xc7, 0xf8, 0, 0, 0, 0], Flow::Slippery),
            ("jmp .", &[0xeb, 0xfe], Flow::Direct(0x1000)),
            (
                "padded call",
                &[0x66, 0x66, 0x48, 0xe8, 8, 0, 0, 0],
                Flow::Direct(0x1010),
            ),
            ("jne", &[0x75, 0x10], conditional(Some(ConditionCode::ne))),
            ("loopne", &[0xe0, 0x10], conditional(None)),
            ("jrcxz", &[0xe3, 0x10], conditional(None)),
            ("rep ret", &[0xf3, 0xc3], Flow::Indirect(Target::Return)),
            (
                "notrack jmp *%r9",
                &[0x3e, 0x41, 0xff, 0xe1],
                Flow::Indirect(Target::Register(9)),
            ),
            (
                "lcall *(%rax)",
                &[0xff, 0x18],
                Flow::Indirect(Target::Unknown),
            ),
            ("iretq", &[0x48, 0xcf], Flow::Indirect(Target::Unknown)),
            ("syscall", &[0x0f, 0x05], Flow::Kernel),
            ("int $0x80", &[0xcd, 0x80], Flow::Kernel),
            ("int3", &[0xcc], Flow::Kernel),
        ] {
            assert_eq!(flow(bytes), expected, "{name}");
        }
    }

    #[test]
    fn invalid_and_cut_instructions_do_not_decode() {
        for bytes in [&[][..], &[0x06, 0x90], &[0xe8, 0, 0]] {
            assert_eq!(Instruction::decode(0x1000, bytes), None);
        }
    }
}
