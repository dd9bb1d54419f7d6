//! `perf_event_attr`: what an event is opened with, and what a file says of it.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The kernel's `perf_event_attr`, up to `config4`. Its fields are those of `perf_event_open(2)`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the kernel's manual describes them")]
pub struct Attr {
    /// The kernel's `type`: the PMU's number.
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: SampleType,
    pub read_format: u64,
    pub flags: AttrFlags,
    pub wakeup_watermark: u32,
    pub bp_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    reserved: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
    pub config3: u64,
    pub config4: u64,
}

/// The one-bit fields of an [`Attr`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct AttrFlags(u64);

/// The fields of a sample. Some are also in the *trailer*, which ends every other record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct SampleType(u64);

/// C fills bit fields from the other end on big-endian targets.
const fn bit(index: u32) -> u64 {
    if cfg!(target_endian = "big") {
        1 << (63 - index)
    } else {
        1 << index
    }
}

bitflags! {
    impl AttrFlags: u64 {
        /// The event starts out off.
        const DISABLED = bit(0);
        /// New threads and children get a copy of it.
        const INHERIT = bit(1);
        /// It is never taken off its PMU to give others a turn.
        const PINNED = bit(2);
        /// No other group may use its PMU while it does.
        const EXCLUSIVE = bit(3);
        /// It leaves out user space.
        const EXCLUDE_USER = bit(4);
        /// It leaves out the kernel.
        const EXCLUDE_KERNEL = bit(5);
        /// It leaves out the hypervisor.
        const EXCLUDE_HV = bit(6);
        /// It leaves out the idle task.
        const EXCLUDE_IDLE = bit(7);
        /// It records mappings of code.
        const MMAP = bit(8);
        /// It records tasks' names.
        const COMM = bit(9);
        /// `sample_period` counts samples a second.
        const FREQ = bit(10);
        /// It records each child's count as that exits.
        const INHERIT_STAT = bit(11);
        /// It is switched on at its task's next `exec`.
        const ENABLE_ON_EXEC = bit(12);
        /// It records forks and exits.
        const TASK = bit(13);
        /// `wakeup_watermark` counts bytes, not samples.
        const WATERMARK = bit(14);
        /// Adds 1 to `precise_ip`.
        const PRECISE_1 = bit(if cfg!(target_endian = "big") { 16 } else { 15 });
        /// Adds 2 to `precise_ip`.
        const PRECISE_2 = bit(if cfg!(target_endian = "big") { 15 } else { 16 });
        /// It records mappings of data.
        const MMAP_DATA = bit(17);
        /// Its records have a trailer.
        const SAMPLE_ID_ALL = bit(18);
        /// It leaves out the host.
        const EXCLUDE_HOST = bit(19);
        /// It leaves out guests.
        const EXCLUDE_GUEST = bit(20);
        /// Its call chains leave out the kernel.
        const EXCLUDE_CALLCHAIN_KERNEL = bit(21);
        /// Its call chains leave out user space.
        const EXCLUDE_CALLCHAIN_USER = bit(22);
        /// Records of mappings say which file was mapped.
        const MMAP2 = bit(23);
        /// Records of names say whether an `exec` gave them.
        const COMM_EXEC = bit(24);
        /// Its times come from `clockid`.
        const USE_CLOCKID = bit(25);
        /// It records context switches.
        const CONTEXT_SWITCH = bit(26);
        /// It records tasks' namespaces.
        const NAMESPACES = bit(28);
        /// It records new symbols of the kernel.
        const KSYMBOL = bit(29);
        /// It records the loading of BPF programs.
        const BPF_EVENT = bit(30);
        /// Its samples go into the trace of its group's leader.
        const AUX_OUTPUT = bit(31);
        /// It records patches to the kernel's text.
        const TEXT_POKE = bit(33);
        /// Records of mappings hold a build id in place of an inode.
        const BUILD_ID = bit(34);
        /// With `INHERIT`, only new threads get a copy.
        const INHERIT_THREAD = bit(35);
        /// It leaves its task at an `exec`.
        const REMOVE_ON_EXEC = bit(36);
        const _ = !0;
    }

    impl SampleType: u64 {
        /// The instruction pointer.
        const IP = 1 << 0;
        /// The process and the thread.
        const TID = 1 << 1;
        /// The time.
        const TIME = 1 << 2;
        /// The address of the data.
        const ADDR = 1 << 3;
        /// The call chain.
        const CALLCHAIN = 1 << 5;
        /// The event's id.
        const ID = 1 << 6;
        /// The CPU.
        const CPU = 1 << 7;
        /// How many events the sample stands for.
        const PERIOD = 1 << 8;
        /// The id of the task's own copy of the event.
        const STREAM_ID = 1 << 9;
        /// A tracepoint's fields.
        const RAW = 1 << 10;
        /// The latest branches.
        const BRANCH_STACK = 1 << 11;
        /// Registers of user space.
        const REGS_USER = 1 << 12;
        /// The top of the stack in user space.
        const STACK_USER = 1 << 13;
        /// The event's cost.
        const WEIGHT = 1 << 14;
        /// Where loaded data came from.
        const DATA_SRC = 1 << 15;
        /// The event's id, at a place that no other field moves.
        const IDENTIFIER = 1 << 16;
        /// Why a transaction ended.
        const TRANSACTION = 1 << 17;
        /// A physical address.
        const PHYS_ADDR = 1 << 19;
        /// The latest trace.
        const AUX = 1 << 20;
        /// The size of the data's page.
        const DATA_PAGE_SIZE = 1 << 22;
        /// The size of the code's page.
        const CODE_PAGE_SIZE = 1 << 23;
        /// The event's cost, in three parts.
        const WEIGHT_STRUCT = 1 << 24;
        const _ = !0;
    }
}

const TYPE_SOFTWARE: u32 = 1;
const SOFTWARE_DUMMY: u64 = 9;
const FORMAT_TIME_RUNNING: u64 = 1 << 1;
const FORMAT_ID: u64 = 1 << 2;
const FORMAT_LOST: u64 = 1 << 4;

impl Attr {
    /// A disabled event of the PMU numbered `kind`, whose records say which event wrote them.
    /// Reading it gives its count, the time that it has run, its id and its lost records.
    pub fn new(kind: u32) -> Self {
        Self {
            kind,
            size: size_of::<Self>() as u32,
            sample_period: 1,
            sample_type: SampleType::IP | SampleType::TID | SampleType::IDENTIFIER,
            read_format: FORMAT_TIME_RUNNING | FORMAT_ID | FORMAT_LOST,
            flags: AttrFlags::DISABLED | AttrFlags::SAMPLE_ID_ALL,
            ..Self::default()
        }
    }

    /// An event that counts nothing, and exists for the records that its flags ask for.
    pub fn dummy() -> Self {
        let mut attr = Self::new(TYPE_SOFTWARE);
        attr.config = SOFTWARE_DUMMY;
        attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        attr
    }

    /// This attr without the newest of the things that it asks for and can do without: the
    /// count of lost records (Linux 6.0), build ids (5.12) and text patches (5.9).
    pub fn for_older_kernel(mut self) -> Option<Self> {
        if self.read_format & FORMAT_LOST != 0 {
            self.read_format &= !FORMAT_LOST;
        } else {
            let optional = [AttrFlags::BUILD_ID, AttrFlags::TEXT_POKE];
            let newest = optional.into_iter().find(|flag| self.flags.contains(*flag));
            self.flags.remove(newest?);
        }
        Some(self)
    }

    /// The words of the trailer, in order.
    pub fn trailer_fields(&self) -> impl Iterator<Item = SampleType> + use<> {
        use SampleType as Word;
        let present = match self.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            true => self.sample_type,
            false => Word::empty(),
        };
        let all = [
            Word::TID,
            Word::TIME,
            Word::ID,
            Word::STREAM_ID,
            Word::CPU,
            Word::IDENTIFIER,
        ];
        all.into_iter()
            .filter(move |field| present.contains(*field))
    }

    /// How many bytes before a record's end the trailer's word `field` starts.
    pub fn trailer_back(&self, field: SampleType) -> Option<usize> {
        let words = self.trailer_fields().skip_while(|word| *word != field);
        Some(words.count().wrapping_mul(8)).filter(|back| *back > 0)
    }
}

#[cfg(all(test, not(loom), any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::perf_event_attr as Kernel;

    use std::vec::Vec;

    use super::*;

    #[test]
    fn offsets_match_bindings_generated_from_the_kernel() {
        macro_rules! same {
            ($($field:ident),*) => {$(
                assert_eq!(offset_of!(Attr, $field), offset_of!(Kernel, $field), stringify!($field));
            )*};
        }
        same!(
            size,
            config,
            sample_type,
            read_format,
            bp_type,
            clockid,
            aux_watermark,
            sig_data,
            config3
        );
    }

    #[test]
    fn an_older_kernel_is_asked_for_one_thing_less_each_time() {
        let mut newest = Attr::dummy();
        newest.flags.set(
            AttrFlags::MMAP2 | AttrFlags::BUILD_ID | AttrFlags::TEXT_POKE,
            true,
        );
        let attempts = std::iter::successors(Some(newest), |attr| attr.for_older_kernel());
        let asked: Vec<_> = attempts
            .map(|attr| (attr.read_format, attr.flags - Attr::dummy().flags))
            .collect();
        let read = FORMAT_TIME_RUNNING | FORMAT_ID;
        let poking = AttrFlags::MMAP2 | AttrFlags::TEXT_POKE;
        assert_eq!(
            asked,
            [
                (read | FORMAT_LOST, poking | AttrFlags::BUILD_ID),
                (read, poking | AttrFlags::BUILD_ID),
                (read, poking),
                (read, AttrFlags::MMAP2),
            ]
        );
    }

    #[test]
    fn flags_match_bindings_generated_from_the_kernel() {
        macro_rules! same {
            ($($ours:ident = $setter:ident),*) => {$(
                let mut kernel = Kernel::default();
                kernel.$setter(1);
                assert_eq!(AttrFlags::$ours.bits(), kernel._bitfield_1.get(0, 64), stringify!($ours));
            )*};
        }
        same!(
            DISABLED = set_disabled,
            INHERIT = set_inherit,
            PINNED = set_pinned,
            EXCLUSIVE = set_exclusive,
            EXCLUDE_IDLE = set_exclude_idle,
            FREQ = set_freq,
            INHERIT_STAT = set_inherit_stat,
            PRECISE_1 = set_precise_ip,
            MMAP_DATA = set_mmap_data,
            EXCLUDE_CALLCHAIN_KERNEL = set_exclude_callchain_kernel,
            EXCLUDE_CALLCHAIN_USER = set_exclude_callchain_user,
            NAMESPACES = set_namespaces,
            BPF_EVENT = set_bpf_event,
            AUX_OUTPUT = set_aux_output,
            EXCLUDE_USER = set_exclude_user,
            EXCLUDE_KERNEL = set_exclude_kernel,
            EXCLUDE_HV = set_exclude_hv,
            MMAP = set_mmap,
            COMM = set_comm,
            ENABLE_ON_EXEC = set_enable_on_exec,
            TASK = set_task,
            WATERMARK = set_watermark,
            SAMPLE_ID_ALL = set_sample_id_all,
            EXCLUDE_HOST = set_exclude_host,
            EXCLUDE_GUEST = set_exclude_guest,
            MMAP2 = set_mmap2,
            COMM_EXEC = set_comm_exec,
            CONTEXT_SWITCH = set_context_switch,
            KSYMBOL = set_ksymbol,
            TEXT_POKE = set_text_poke,
            BUILD_ID = set_build_id,
            USE_CLOCKID = set_use_clockid,
            INHERIT_THREAD = set_inherit_thread,
            REMOVE_ON_EXEC = set_remove_on_exec
        );
    }
}
