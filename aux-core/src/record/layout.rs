//! The kernel's records as laid out in memory. Each body follows a [`Header`].

use core::ops::BitOr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The values of [`Header::kind`]: the kernel's `PERF_RECORD_*`.
pub mod kind {
    /// An executable mapping, in the older form.
    pub const MMAP: u32 = 1;
    /// Records dropped because the data ring was full.
    pub const LOST: u32 = 2;
    /// A task's new name.
    pub const COMM: u32 = 3;
    /// A task ended.
    pub const EXIT: u32 = 4;
    /// The kernel stopped an event that sampled too often.
    pub const THROTTLE: u32 = 5;
    /// A task began.
    pub const FORK: u32 = 7;
    /// A sample.
    pub const SAMPLE: u32 = 9;
    /// An executable mapping.
    pub const MMAP2: u32 = 10;
    /// A segment of trace.
    pub const AUX: u32 = 11;
    /// The task that trace begins in.
    pub const ITRACE_START: u32 = 12;
    /// A traced task left a CPU or came to it.
    pub const SWITCH: u32 = 14;
    /// A CPU went from one task to another.
    pub const SWITCH_CPU_WIDE: u32 = 15;
    /// A task's namespaces.
    pub const NAMESPACES: u32 = 16;
    /// The kernel gained or lost a symbol.
    pub const KSYMBOL: u32 = 17;
    /// A BPF program was loaded or unloaded.
    pub const BPF_EVENT: u32 = 18;
    /// The kernel patched its text.
    pub const TEXT_POKE: u32 = 20;
    /// A CoreSight tracer's id.
    pub const AUX_OUTPUT_HW_ID: u32 = 21;
}

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident $fields:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[repr(C)]
        pub struct $name $fields
    )*};
}

layouts! {
    /// `perf_event_header`, which starts every record.
    Header {
        /// One of [`kind`].
        pub kind: u32,
        /// The CPU mode, and flags that depend on the kind.
        pub misc: u16,
        /// The length of the record, this header included.
        pub size: u16,
    }

    /// One segment of trace in the AUX ring.
    Aux {
        /// The position of its first byte; in overwrite mode, of its end.
        pub offset: u64,
        /// Its length, which may be 0.
        pub size: u64,
        /// What happened to it.
        pub flags: AuxFlags,
    }

    /// The task that was running when tracing began.
    ItraceStart {
        /// Its process.
        pub pid: u32,
        /// Its thread.
        pub tid: u32,
    }

    /// How the hardware labels this CPU's trace.
    AuxOutputHwId {
        /// For CoreSight: trace id in bits 0-7, sink in 8-39, version in 56-63.
        pub hw_id: u64,
    }

    /// Records that the data ring had no room for.
    Lost {
        /// The event that noticed.
        pub id: u64,
        /// How many.
        pub lost: u64,
    }

    /// A task's name, which follows as NUL-terminated text.
    Comm {
        /// Its process.
        pub pid: u32,
        /// Its thread.
        pub tid: u32,
    }

    /// A task that began or ended.
    Task {
        /// Its process.
        pub pid: u32,
        /// Its parent's process.
        pub ppid: u32,
        /// Its thread.
        pub tid: u32,
        /// Its parent's thread.
        pub ptid: u32,
        /// When, on perf's clock.
        pub time: u64,
    }

    /// An executable mapping, whose path follows as NUL-terminated text. With bit 14 of the
    /// header's `misc`, the file's build id takes the place of `maj` to `ino_generation`.
    Mmap2 {
        /// The process.
        pub pid: u32,
        /// The thread.
        pub tid: u32,
        /// The first address.
        pub addr: u64,
        /// The length in bytes.
        pub len: u64,
        /// The offset into the file, in bytes.
        pub pgoff: u64,
        /// The device's major number.
        pub maj: u32,
        /// The device's minor number.
        pub min: u32,
        /// The file's inode.
        pub ino: u64,
        /// The inode's generation.
        pub ino_generation: u64,
        /// `PROT_*` bits.
        pub prot: u32,
        /// `MAP_*` bits.
        pub flags: u32,
    }
}

/// The flags of an [`Aux`] record.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct AuxFlags(pub u64);

impl AuxFlags {
    /// An ordinary segment.
    pub const NONE: Self = Self(0);
    /// An unknown amount of trace was lost, and the kernel has asked for tracing to stop.
    pub const TRUNCATED: Self = Self(0x01);
    /// The ring is in overwrite mode.
    pub const OVERWRITE: Self = Self(0x02);
    /// The segment has a gap or a damaged last record.
    pub const PARTIAL: Self = Self(0x04);
    /// SPE samples collided, or TRBE paused for its interrupt.
    pub const COLLISION: Self = Self(0x08);
    /// CoreSight trace without the formatter's frames.
    pub const CORESIGHT_RAW: Self = Self(0x100);

    const FORMAT_MASK: u64 = 0xff00;

    /// Whether all of `other` is set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) const fn reports_a_gap(self) -> bool {
        self.0 & !(Self::FORMAT_MASK | Self::OVERWRITE.0) != 0
    }
}

impl BitOr for AuxFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
