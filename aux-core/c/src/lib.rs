//! aux-core for C and C++. It allocates nothing and makes no system call: the caller opens, maps
//! and switches the event. A null pointer is a bad argument.
#![no_std]

mod plan;
mod reader;
mod snapshots;

use aux_core::{Driver, Position};

/// How a call went.
#[repr(C)]
pub enum AuxStatus {
    /// It worked.
    Ok,
    /// A pointer is null, the driver is unknown, or a size is one that no kernel has.
    BadArgument,
    /// The rings would lock more memory than is allowed, or are more than the kernel can allocate.
    DoesNotFit,
    /// The head was impossible, and the unread trace was given up. Restart the event.
    Overrun,
}

/// The kernel's driver, for each `driver` argument.
#[repr(C)]
pub enum AuxDriver {
    /// Intel Processor Trace.
    IntelPt,
    /// CoreSight into a TRBE.
    Trbe,
    /// CoreSight into an ETR or an ETF.
    Etr,
    /// Arm's Statistical Profiling Extension.
    Spe,
}

/// Trace, in place in the ring.
#[repr(C)]
pub struct AuxTrace {
    /// The oldest bytes, and then those after the ring's end.
    pub bytes: [*const u8; 2],
    /// Their lengths.
    pub len: [usize; 2],
    /// The position of the first.
    pub position: u64,
    /// For a take: no trace was lost in it or just after it. For a snapshot: it surely holds
    /// nothing but new trace.
    pub is_whole: bool,
}

impl AuxTrace {
    fn new(slices: [&[u8]; 2], position: Position, is_whole: bool) -> Self {
        Self {
            bytes: slices.map(<[u8]>::as_ptr),
            len: slices.map(<[u8]>::len),
            position: position.0,
            is_whole,
        }
    }
}

/// C may pass any number for an enum.
fn driver_of(number: u32) -> Option<Driver> {
    let known = [
        (AuxDriver::IntelPt, Driver::IntelPt),
        (AuxDriver::Trbe, Driver::Trbe),
        (AuxDriver::Etr, Driver::Etr),
        (AuxDriver::Spe, Driver::Spe),
    ];
    (known.into_iter()).find_map(|(name, driver)| (name as u32 == number).then_some(driver))
}

/// `None` stands for a bad argument.
fn status(call: impl FnOnce() -> Option<AuxStatus>) -> AuxStatus {
    call().unwrap_or(AuxStatus::BadArgument)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
