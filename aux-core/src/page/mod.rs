//! The control page that starts every perf mapping.

mod dump;
#[cfg(all(target_has_atomic = "64", not(loom)))]
mod live;
mod time;

use core::mem::offset_of;

pub use dump::{Dump, DumpError};
#[cfg(all(target_has_atomic = "64", not(loom)))]
pub use live::ControlPage;
pub use time::TimeConv;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The kernel's `perf_event_mmap_page`.
///
/// A page that stands still, such as a copy or a crash dump, is viewed through zerocopy.
/// A live one needs `ControlPage`.
///
/// ```
/// use aux_core::MmapPage;
/// use zerocopy::FromBytes;
///
/// let mut dump = [0; 4096];
/// dump[1056..1064].copy_from_slice(&300_u64.to_ne_bytes());
/// let (page, _) = MmapPage::read_from_prefix(&dump).unwrap();
/// assert_eq!(page.aux_head - page.aux_tail, 300);
/// ```
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C, align(8))]
pub struct MmapPage {
    /// The version of this layout.
    pub version: u32,
    /// The oldest version that it is compatible with.
    pub compat_version: u32,
    /// The sequence lock over the fields from `index` to `time_mask`; odd during an update.
    pub lock: u32,
    /// The hardware counter's number, plus one.
    pub index: u32,
    /// What to add to the hardware counter.
    pub offset: i64,
    /// Nanoseconds for which the event has been enabled.
    pub time_enabled: u64,
    /// Nanoseconds for which it has been on a CPU.
    pub time_running: u64,
    /// C bit fields that say which fields are valid.
    pub capabilities: u64,
    /// The hardware counter's width in bits.
    pub pmc_width: u16,
    /// See [`TimeConv::shift`].
    pub time_shift: u16,
    /// See [`TimeConv::mult`].
    pub time_mult: u32,
    /// What to add to scaled cycles to get the time since the last update.
    pub time_offset: u64,
    /// See [`TimeConv::zero`].
    pub time_zero: u64,
    /// The length of the fields up to the reserved area.
    pub size: u32,
    reserved_word: u32,
    /// See [`TimeConv::cycles`].
    pub time_cycles: u64,
    /// See [`TimeConv::mask`].
    pub time_mask: u64,
    reserved: [u8; 928],
    /// The data ring's head.
    pub data_head: u64,
    /// The data ring's tail.
    pub data_tail: u64,
    /// Where the data ring starts in the mapping: one page in.
    pub data_offset: u64,
    /// The data ring's size in bytes.
    pub data_size: u64,
    /// The AUX ring's head.
    pub aux_head: u64,
    /// The AUX ring's tail.
    pub aux_tail: u64,
    /// The file offset at which the reader maps the AUX ring.
    pub aux_offset: u64,
    /// The AUX ring's size in bytes.
    pub aux_size: u64,
}

const _: () = {
    assert!(offset_of!(MmapPage, lock) == 8);
    assert!(offset_of!(MmapPage, capabilities) == 40);
    assert!(offset_of!(MmapPage, time_shift) == 50);
    assert!(offset_of!(MmapPage, time_mult) == 52);
    assert!(offset_of!(MmapPage, time_zero) == 64);
    assert!(offset_of!(MmapPage, time_cycles) == 80);
    assert!(offset_of!(MmapPage, data_head) == 1024);
    assert!(offset_of!(MmapPage, data_offset) == 1040);
    assert!(offset_of!(MmapPage, aux_head) == 1056);
    assert!(offset_of!(MmapPage, aux_offset) == 1072);
    assert!(size_of::<MmapPage>() == 1088);
};

impl MmapPage {
    /// The time conversion, if the kernel offers one and was not updating it.
    pub const fn time_conv(&self) -> Option<TimeConv> {
        if !self.lock.is_multiple_of(2) {
            return None;
        }
        let conv = TimeConv {
            shift: self.time_shift,
            mult: self.time_mult,
            zero: self.time_zero,
            cycles: self.time_cycles,
            mask: self.time_mask,
        };
        conv.as_allowed_by(self.capabilities)
    }
}
