//! Plans how far the thread may run unwatched, and works out how far it got.
//!
//! A stop costs as much as thousands of instructions, so we make one per branch. At a
//! conditional branch the flags tell its outcome, as the stack does for a return. From there the
//! path is certain up to the next branch, where a hardware breakpoint waits. No address occurs twice in a leg, so
//! wherever a signal cuts it short, the instruction pointer tells what ran.

use super::instruction::{Flow, Instruction};

/// Bounds the search for repeated addresses.
const MAX_INSTRUCTIONS: usize = 256;

/// RFLAGS.RF. The kernel sets it at a breakpoint, so that the instruction there can run,
/// and the CPU clears it once an instruction has.
const RESUME_FLAG: u64 = 1 << 16;

/// Where a stopped thread will go on, and with what RFLAGS.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub address: u64,
    pub flags: u64,
}

/// Instructions that will run in order unless a signal comes. Never empty.
#[derive(Debug)]
pub(super) struct Leg {
    path: Vec<Instruction>,
    /// Where the last one leads.
    end: u64,
}

impl Leg {
    /// The longest leg from `start` through the instructions that `fetch` vouches for.
    /// `target` is where the first leads, if it is indirect and that is known.
    pub fn plan(
        start: Place,
        mut target: Option<u64>,
        mut fetch: impl FnMut(u64) -> Option<Instruction>,
    ) -> Option<Self> {
        let mut path: Vec<Instruction> = Vec::new();
        let (mut end, mut flags) = (start.address, Some(start.flags));
        while path.len() < MAX_INSTRUCTIONS
            && let Some(instruction) = fetch(end)
            && let Some(next) = target.take().or(instruction.successor(flags.take()))
        {
            let enters_kernel = instruction.flow == Flow::Kernel;
            let first = path.first().unwrap_or(&instruction);
            // A loop may end where it began, since the resume flag tells the two apart.
            let closes_loop = next == start.address
                && start.flags & RESUME_FLAG != 0
                && matches!(first.flow, Flow::Conditional { .. })
                && !enters_kernel;
            let repeats = next == end || path.iter().any(|earlier| earlier.address == next);
            if repeats && !closes_loop {
                break;
            }
            path.push(instruction);
            end = next;
            if enters_kernel || closes_loop {
                break;
            }
        }
        (!path.is_empty()).then_some(Self { path, end })
    }

    /// A leg of one instruction that enters the kernel.
    pub fn into_kernel(instruction: Instruction) -> Self {
        let (path, end) = (vec![instruction], instruction.end());
        Self { path, end }
    }

    /// Where a breakpoint must stop the thread. `None` if the kernel will.
    pub fn breakpoint(&self) -> Option<u64> {
        let enters_kernel = self
            .path
            .last()
            .is_some_and(|last| last.flow == Flow::Kernel);
        (!enters_kernel).then_some(self.end)
    }

    /// How many instructions ran before a stop at `place`, or `None` if that is off the path.
    pub fn progress(&self, place: Place, at_breakpoint: bool) -> Option<usize> {
        let on_path = self
            .path
            .iter()
            .position(|next| next.address == place.address);
        let has_moved = at_breakpoint || place.flags & RESUME_FLAG == 0;
        if place.address == self.end && (on_path.is_none() || has_moved) {
            return Some(self.path.len());
        }
        on_path
    }

    /// All the instructions, if a system call that returns to `address` ends the leg.
    pub fn progress_at_syscall(&self, address: u64) -> Option<usize> {
        (self.breakpoint().is_none() && address == self.end).then_some(self.path.len())
    }

    /// Each instruction, with the address that it leads to.
    pub fn steps(&self) -> impl Iterator<Item = (&Instruction, u64)> {
        let later = self.path.iter().skip(1).map(|next| next.address);
        self.path.iter().zip(later.chain([self.end]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZERO_FLAG: u64 = 1 << 6;

    /// Plans through `code`, which lies at address 0.
    fn plan(code: &[u8], address: u64, flags: u64) -> Option<Leg> {
        let fetch = |address| Instruction::decode(address, code.get(address as usize..)?);
        Leg::plan(Place { address, flags }, None, fetch)
    }

    fn addresses(leg: &Leg) -> Vec<u64> {
        leg.steps()
            .map(|(instruction, _)| instruction.address)
            .collect()
    }

    #[test]
    fn a_leg_decides_its_first_branch_and_stops_at_the_next() {
        // 0: je 5; 2: nop; 3: jmp 6; 5: nop; 6: jne 0
        let code = [0x74, 3, 0x90, 0xeb, 1, 0x90, 0x75, 0xf8];
        for (flags, expected) in [(0, &[0, 2, 3][..]), (ZERO_FLAG, &[0, 5])] {
            let leg = plan(&code, 0, flags).unwrap();
            assert_eq!(addresses(&leg), expected);
            assert_eq!(leg.breakpoint(), Some(6));
        }
    }

    #[test]
    fn the_resume_flag_tells_a_loop_that_ran_from_one_that_did_not() {
        // 0: nop; 1: jne 0
        let code = [0x90, 0x75, 0xfd];
        let leg = plan(&code, 1, RESUME_FLAG).unwrap();
        let at = |address, flags| Place { address, flags };
        assert_eq!(leg.progress(at(1, RESUME_FLAG), false), Some(0));
        assert_eq!(leg.progress(at(0, 0), false), Some(1));
        assert_eq!(leg.progress(at(1, 0), false), Some(2));
        assert_eq!(leg.progress(at(1, RESUME_FLAG), true), Some(2));
        assert_eq!(leg.progress(at(3, 0), false), None);
        // Without the flag a breakpoint at the start would fire at once.
        assert_eq!(plan(&code, 1, 0).unwrap().breakpoint(), Some(0));
    }

    #[test]
    fn a_system_call_ends_a_leg_unless_it_returns_into_it() {
        // 0: nop; 1: syscall; 3: jmp 0
        let code = [0x90, 0x0f, 0x05, 0xeb, 0xfb];
        let leg = plan(&code, 0, 0).unwrap();
        assert_eq!(
            (leg.breakpoint(), leg.progress_at_syscall(3)),
            (None, Some(2))
        );
        assert_eq!(leg.progress_at_syscall(9), None);
        assert_eq!(plan(&code, 3, 0).unwrap().breakpoint(), Some(1));
    }

    #[test]
    fn what_cannot_be_foreseen_has_no_leg() {
        let (ret, jump_to_itself, counted_loop) = ([0xc3, 0x90], [0xeb, 0xfe], [0xe2, 0x10]);
        for code in [ret, jump_to_itself, counted_loop] {
            assert!(plan(&code, 0, RESUME_FLAG).is_none(), "{code:02x?}");
        }
    }
}
