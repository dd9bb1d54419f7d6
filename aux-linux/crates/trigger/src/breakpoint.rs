//! Events that follow the threads of one process: hardware breakpoints, and what they tell.

use aux_base::mention::SNAPSHOT_ON;
use aux_base::{Error, ErrorKind, Result};
use aux_core::record::Record;
use aux_core::{Attr, AttrFlags, SampleType};
use aux_sys::event::{Event, Owner};
use rustix::io::Errno;

use crate::news::{Inbox, base_attr};

const TYPE_BREAKPOINT: u32 = 5;
const ON_EXECUTION: u32 = 4;
const ABI_32: u64 = 1;
const IS_X86: bool = cfg!(target_arch = "x86_64");
/// Where a breakpoint rests until it is needed.
const NOWHERE: u64 = 0x1000;
/// More would only cost descriptors.
const MOST_SLOTS: usize = 8;

/// The attr of a breakpoint at `address`, or of one that is off.
pub(crate) fn attr(address: Option<u64>, is_timed: bool) -> Attr {
    let mut attr = base_attr();
    (attr.kind, attr.config, attr.bp_type) = (TYPE_BREAKPOINT, 0, ON_EXECUTION);
    (attr.config1, attr.config2) = (address.unwrap_or(NOWHERE), if IS_X86 { 8 } else { 4 });
    attr.flags.set(AttrFlags::DISABLED, address.is_none());
    attr.flags |= AttrFlags::REMOVE_ON_EXEC;
    attr.sample_type |= SampleType::IP;
    if is_timed && IS_X86 {
        attr.sample_type |= SampleType::REGS_USER | SampleType::STACK_USER;
        // The stack pointer, and the word there.
        (attr.sample_regs_user, attr.sample_stack_user) = (1 << 7, 8);
    } else if is_timed {
        attr.sample_type |= SampleType::REGS_USER;
        // The link register and the stack pointer.
        attr.sample_regs_user = 0b11 << 30;
    }
    attr
}

/// How many breakpoints a thread can have.
pub(crate) fn slots() -> Result<usize> {
    let refusal = |kind, why: &str| Err(Error::new(kind, format!("{SNAPSHOT_ON} needs {why}")));
    if !IS_X86 && !cfg!(target_arch = "aarch64") {
        return refusal(ErrorKind::Unsupported, "a build for x86-64 or arm64");
    }
    if aux_host::kernel_is_before([5, 13]) {
        return refusal(
            ErrorKind::Unsupported,
            "Linux 5.13, whose breakpoints can end at an exec",
        );
    }
    let open = |_| Event::open(&mut attr(None, false), Some(0), None);
    let tries = Vec::from_iter((0..MOST_SLOTS).map(open));
    match tries[0] {
        Ok(_) => Ok(tries.iter().flatten().count()),
        Err(errno @ (Errno::NOENT | Errno::NOSPC | Errno::NODEV | Errno::OPNOTSUPP)) => refusal(
            ErrorKind::Unsupported,
            &format!("a hardware breakpoint, and this machine has none free: {errno}"),
        ),
        Err(errno) => Err(aux_host::open_failed(
            errno,
            "a breakpoint",
            &attr(None, false),
            Some(0),
            None,
        )),
    }
}

/// A thread's stack at a breakpoint.
#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub pointer: u64,
    /// If this is a function's first instruction: where it will return to, and `pointer` then.
    pub returning: (u64, u64),
}

impl Stack {
    /// From the part of a sample that starts `at` its registers.
    pub fn read(sample: &Record, at: usize) -> Option<Self> {
        if !IS_X86 {
            let [_, link, pointer]: [u64; 3] = sample.read(at)?;
            return Some(Self {
                pointer,
                returning: (link, pointer),
            });
        }
        let [abi, pointer, _, top, _]: [u64; 5] = sample.read(at)?;
        let (site, word) = if abi == ABI_32 {
            (top & 0xffff_ffff, 4)
        } else {
            (top, 8)
        };
        Some(Self {
            pointer,
            returning: (site, pointer.wrapping_add(word)),
        })
    }
}

/// One attr, on each thread of a process and each CPU.
pub(crate) struct Spread {
    attr: Attr,
    events: Vec<Event>,
    /// The process that its wakeups hold, and since when.
    holds: Option<u32>,
    changed: u64,
}

impl Spread {
    /// If `inherit`, a new thread gets it from its creator.
    pub fn new(mut attr: Attr, inherit: bool) -> Self {
        attr.flags
            .set(AttrFlags::INHERIT | AttrFlags::INHERIT_THREAD, inherit);
        Self {
            attr,
            events: Vec::new(),
            holds: None,
            changed: 0,
        }
    }

    /// A thread that has exited is no failure.
    pub fn add_thread(&mut self, tid: u32, inbox: &Inbox) -> Result<(), Errno> {
        let first = self.events.len();
        match inbox.connect(&mut self.attr, tid) {
            Err(Errno::SRCH) => {}
            opened => self.events.extend(opened?),
        }
        self.signal(first);
        Ok(())
    }

    /// Has each wakeup hold the process, or no longer. SIGCONT traps all threads that a warden has.
    pub fn hold(&mut self, pid: Option<u32>) {
        if std::mem::replace(&mut self.holds, pid) != pid {
            self.signal(0);
            self.changed = crate::monotonic();
        }
    }

    pub fn held(&self, time: u64) -> bool {
        self.holds.is_some() && self.changed <= time
    }

    fn signal(&self, first: usize) {
        for event in &self.events[first..] {
            let _ = match self.holds {
                Some(pid) => {
                    event.signal_on_wakeup(Owner::Process(pid.cast_signed()), libc::SIGCONT)
                }
                None => event.signal_no_more(),
            };
        }
    }

    /// Where a breakpoint is, unless it is off.
    pub fn address(&self) -> Option<u64> {
        (!self.attr.flags.contains(AttrFlags::DISABLED)).then_some(self.attr.config1)
    }

    pub fn move_to(&mut self, address: Option<u64>) -> Result<(), Errno> {
        self.attr.config1 = address.unwrap_or(NOWHERE);
        self.attr.flags.set(AttrFlags::DISABLED, address.is_none());
        (self.events.iter()).try_for_each(|event| event.modify(self.attr))
    }

    /// How often a breakpoint has been reached.
    pub fn hits(&self) -> u64 {
        self.events.iter().map(|event| event.counts().value).sum()
    }

    pub fn descriptors(&self) -> usize {
        self.events.len()
    }
}
