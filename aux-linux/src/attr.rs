//! `perf_event_attr`: what an event is opened with, and what a file says of it.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The attr up to `config4`, which SPE's newest terms use.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub(crate) struct Attr {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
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
    pub reserved: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
    pub config3: u64,
    pub config4: u64,
}

/// Bits of [`Attr::flags`].
pub(crate) mod flag {
    /// C fills bit fields from the other end on big-endian targets.
    const fn bit(index: u32) -> u64 {
        if cfg!(target_endian = "big") {
            1 << (63 - index)
        } else {
            1 << index
        }
    }

    pub const DISABLED: u64 = bit(0);
    pub const INHERIT: u64 = bit(1);
    pub const EXCLUDE_USER: u64 = bit(4);
    pub const EXCLUDE_KERNEL: u64 = bit(5);
    pub const EXCLUDE_HV: u64 = bit(6);
    pub const MMAP: u64 = bit(8);
    pub const COMM: u64 = bit(9);
    pub const ENABLE_ON_EXEC: u64 = bit(12);
    pub const TASK: u64 = bit(13);
    pub const WATERMARK: u64 = bit(14);
    pub const SAMPLE_ID_ALL: u64 = bit(18);
    pub const EXCLUDE_HOST: u64 = bit(19);
    pub const EXCLUDE_GUEST: u64 = bit(20);
    pub const MMAP2: u64 = bit(23);
    pub const COMM_EXEC: u64 = bit(24);
    pub const CONTEXT_SWITCH: u64 = bit(26);
    pub const KSYMBOL: u64 = bit(29);
    pub const TEXT_POKE: u64 = bit(33);
    pub const BUILD_ID: u64 = bit(34);
}

/// Bits of [`Attr::sample_type`].
pub(crate) mod sample {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const IDENTIFIER: u64 = 1 << 16;
}

const TYPE_SOFTWARE: u32 = 1;
const SOFTWARE_DUMMY: u64 = 9;
const FORMAT_TIME_RUNNING: u64 = 1 << 1;
const FORMAT_ID: u64 = 1 << 2;
const FORMAT_LOST: u64 = 1 << 4;

impl Attr {
    /// A disabled event of the PMU numbered `kind`, whose records say which event wrote them.
    pub fn new(kind: u32) -> Self {
        Self {
            kind,
            size: size_of::<Self>() as u32,
            sample_period: 1,
            sample_type: sample::IP | sample::TID | sample::IDENTIFIER,
            read_format: FORMAT_TIME_RUNNING | FORMAT_ID | FORMAT_LOST,
            flags: flag::DISABLED | flag::SAMPLE_ID_ALL,
            ..Self::default()
        }
    }

    /// An event that counts nothing, and exists for the sideband that its flags ask for.
    pub fn dummy() -> Self {
        let mut attr = Self::new(TYPE_SOFTWARE);
        attr.config = SOFTWARE_DUMMY;
        attr.flags |= flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
        attr
    }

    /// Whether any of the `flags` is set.
    pub fn has(&self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    pub fn set(&mut self, flags: u64, on: bool) {
        self.flags = if on {
            self.flags | flags
        } else {
            self.flags & !flags
        };
    }

    /// This attr without the newest of the things that it asks for and can do without: the
    /// count of lost records (Linux 6.0), build ids (5.12) and text patches (5.9).
    pub fn for_older_kernel(mut self) -> Option<Self> {
        if self.read_format & FORMAT_LOST != 0 {
            self.read_format &= !FORMAT_LOST;
        } else {
            let optional = [flag::BUILD_ID, flag::TEXT_POKE];
            self.set(optional.into_iter().find(|flag| self.has(*flag))?, false);
        }
        Some(self)
    }

    /// The length of the trailer that ends each of this event's records but samples.
    pub fn trailer_len(&self) -> usize {
        self.trailer_fields().count() * 8
    }

    /// How many bytes before a record's end the trailer's word `field` starts.
    pub fn trailer_back(&self, field: u64) -> Option<usize> {
        let index = self.trailer_fields().position(|present| present == field)?;
        Some(self.trailer_len() - index * 8)
    }

    /// The [`sample`] bits of the trailer's words, in order.
    pub fn trailer_fields(&self) -> impl Iterator<Item = u64> + use<> {
        use sample::*;
        let present = if self.has(flag::SAMPLE_ID_ALL) {
            self.sample_type
        } else {
            0
        };
        [TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER]
            .into_iter()
            .filter(move |field| present & field != 0)
    }
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::perf_event_attr as Kernel;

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
        newest.set(flag::MMAP2 | flag::BUILD_ID | flag::TEXT_POKE, true);
        let attempts = std::iter::successors(Some(newest), |attr| attr.for_older_kernel());
        let asked: Vec<_> = attempts
            .map(|attr| (attr.read_format, attr.flags & !Attr::dummy().flags))
            .collect();
        let read = FORMAT_TIME_RUNNING | FORMAT_ID;
        let poking = flag::MMAP2 | flag::TEXT_POKE;
        assert_eq!(
            asked,
            [
                (read | FORMAT_LOST, poking | flag::BUILD_ID),
                (read, poking | flag::BUILD_ID),
                (read, poking),
                (read, flag::MMAP2),
            ]
        );
    }

    #[test]
    fn flags_match_bindings_generated_from_the_kernel() {
        macro_rules! same {
            ($($ours:ident = $setter:ident),*) => {$(
                let mut kernel = Kernel::default();
                kernel.$setter(1);
                assert_eq!(flag::$ours, kernel._bitfield_1.get(0, 64), stringify!($ours));
            )*};
        }
        same!(
            DISABLED = set_disabled,
            INHERIT = set_inherit,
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
            BUILD_ID = set_build_id
        );
    }
}
