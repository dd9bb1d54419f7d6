//! Reading a ring that the hardware overwrites.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use aux_core::Position;
use aux_core::snapshot::Rule;

use crate::{AuxStatus, AuxTrace, driver_of, status};

/// One overwritten ring's place in its trace.
#[repr(C)]
pub struct AuxSnapshots {
    opaque: [u64; 16],
}

const _: () = assert!(size_of::<Rule>() <= size_of::<AuxSnapshots>());
const _: () = assert!(align_of::<Rule>() <= align_of::<AuxSnapshots>());

/// Sets up `snapshots` for a ring that has just been mapped without PROT_WRITE.
#[unsafe(no_mangle)]
pub extern "C" fn aux_snapshots_init(
    snapshots: Option<&mut MaybeUninit<AuxSnapshots>>,
    driver: u32,
) -> AuxStatus {
    status(|| {
        let room = snapshots?.as_mut_ptr().cast::<Rule>();
        // SAFETY: it is large enough and aligned, as asserted above.
        unsafe { room.write(Rule::new(driver_of(driver)?)) };
        Some(AuxStatus::Ok)
    })
}

/// Finds the trace that is new since the last snapshot, or its newest `limit` bytes. `head` is the
/// control page's aux_head, whose meaning depends on the driver.
///
/// # Safety
///
/// `snapshots` has been set up, and `ring` is its whole ring. The event is disabled, and stays so
/// until the bytes have been read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aux_snapshots_take(
    snapshots: *mut AuxSnapshots,
    head: u64,
    ring: *const u8,
    ring_bytes: usize,
    limit: usize,
    trace: Option<&mut MaybeUninit<AuxTrace>>,
) -> AuxStatus {
    status(|| {
        let ring = NonNull::new(ring.cast_mut()).filter(|_| ring_bytes.is_power_of_two())?;
        let (ring, trace) = (NonNull::slice_from_raw_parts(ring, ring_bytes), trace?);
        // SAFETY: the caller's promises.
        let (rule, ring) = unsafe { (snapshots.cast::<Rule>().as_mut()?, ring.as_ref()) };
        let snapshot = rule.take(Position(head), ring, limit);
        let is_sure = !snapshot.wrap_is_uncertain();
        trace.write(AuxTrace::new(
            snapshot.slices(),
            snapshot.position(),
            is_sure,
        ));
        Some(AuxStatus::Ok)
    })
}
