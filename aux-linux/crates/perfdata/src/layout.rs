//! The fixed structures of a perf.data file, in the machine's byte order.

use aux_core::record::Header;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// "PERFILE2" when little-endian; readers tell the byte order from it.
pub const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");

/// The attr size that we store, because perf 6.1 refuses any larger.
pub const STORED_ATTR_SIZE: usize = 128;

/// How the TRACING_DATA feature starts.
pub const TRACING_MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// The kinds of record that perf adds to the kernel's.
pub mod kind {
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const TIME_CONV: u32 = 79;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const FINISHED_INIT: u32 = 82;
    /// Since perf 6.16. Its data has a length before it, and padding after.
    pub const COMPRESSED2: u32 = 83;
}

/// Bits of [`FileHeader::features`].
pub mod feature {
    pub const TRACING_DATA: u8 = 1;
    pub const BUILD_ID: u8 = 2;
    pub const HOSTNAME: u8 = 3;
    pub const OSRELEASE: u8 = 4;
    pub const VERSION: u8 = 5;
    pub const ARCH: u8 = 6;
    pub const NRCPUS: u8 = 7;
    pub const CPUDESC: u8 = 8;
    pub const CPUID: u8 = 9;
    pub const TOTAL_MEM: u8 = 10;
    pub const CMDLINE: u8 = 11;
    pub const EVENT_DESC: u8 = 12;
    pub const CPU_TOPOLOGY: u8 = 13;
    pub const NUMA_TOPOLOGY: u8 = 14;
    pub const BRANCH_STACK: u8 = 15;
    pub const PMU_MAPPINGS: u8 = 16;
    pub const GROUP_DESC: u8 = 17;
    pub const AUXTRACE: u8 = 18;
    pub const CACHE: u8 = 20;
    pub const MEM_TOPOLOGY: u8 = 22;
    pub const CLOCKID: u8 = 23;
    pub const BPF_PROG_INFO: u8 = 25;
    pub const COMPRESSED: u8 = 27;
    pub const CPU_PMU_CAPS: u8 = 28;
    pub const CLOCK_DATA: u8 = 29;
    pub const HYBRID_TOPOLOGY: u8 = 30;
    pub const PMU_CAPS: u8 = 31;
}

/// The names in a folder that holds a recording with an image of its kernel.
pub mod folder {
    pub const RECORDING: &str = "data";
    /// The host's image is in a folder of this name, and each guest's in one that starts so.
    pub const IMAGE: &str = "kcore_dir";
    pub const IMAGE_FILES: [&str; 3] = ["kcore", "kallsyms", "modules"];
}

/// The first word of an AUXTRACE_INFO record.
pub mod auxtrace_type {
    pub const INTEL_PT: u32 = 1;
    pub const CS_ETM: u32 = 3;
    pub const ARM_SPE: u32 = 4;
}

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident $fields:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub struct $name $fields
    )*};
}

layouts! {
    /// A range of the file. Also an entry of the AUXTRACE index.
    Section {
        pub offset: u64,
        pub size: u64,
    }

    /// The start of a file. A pipe stream has only the first two fields.
    FileHeader {
        pub magic: u64,
        pub size: u64,
        /// An attr and the [`Section`] of its ids.
        pub attr_size: u64,
        pub attrs: Section,
        pub data: Section,
        /// perf has no more use for it. Ours holds TRACING_DATA, for `repair` if we are killed.
        pub event_types: Section,
        pub features: [u64; 4],
    }

    /// Announces the `size` bytes of trace that follow it, outside `header.size`.
    Auxtrace {
        pub header: Header,
        /// Includes the padding to 8 bytes.
        pub size: u64,
        /// The ring position of the first byte.
        pub offset: u64,
        /// For Intel PT the TSC when the chunk was read; never 0.
        pub reference: u64,
        /// The decoder queue.
        pub idx: u32,
        pub tid: i32,
        /// -1 for a ring that follows a thread.
        pub cpu: i32,
        pub reserved: u32,
    }

    /// The body of TIME_CONV, which must precede AUXTRACE_INFO.
    TimeConvBody {
        pub shift: u64,
        pub mult: u64,
        pub zero: u64,
        pub cycles: u64,
        pub mask: u64,
        pub cap_user_time_zero: u8,
        pub cap_user_time_short: u8,
        pub reserved: [u8; 6],
    }
}

impl Auxtrace {
    pub const HEADER: Header = Header {
        kind: kind::AUXTRACE,
        misc: 0,
        size: size_of::<Self>() as u16,
    };
}

/// The attr type that marks a trace from `step//`: far above those that a kernel gives its PMUs.
pub const STEP_PMU_TYPE: u32 = 0x7374;
