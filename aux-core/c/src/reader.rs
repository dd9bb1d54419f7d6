//! Taking trace from a ring that has a tail.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use aux_core::{Consumer, ControlPage, Journal, MmapPage, Width};

use crate::{AuxStatus, AuxTrace, driver_of, status};

/// The reader of one event's rings. One thread at a time may use it.
#[repr(C)]
pub struct AuxReader {
    opaque: [u64; 256],
}

struct Reader {
    page: ControlPage<'static>,
    data: Consumer<'static>,
    aux: Consumer<'static>,
    journal: Journal,
}

const _: () = assert!(size_of::<Reader>() <= size_of::<AuxReader>());
const _: () = assert!(align_of::<Reader>() <= align_of::<AuxReader>());

/// # Safety
///
/// `aux_reader_init` has set it up, if it is not null.
unsafe fn initialised<'r>(reader: *mut AuxReader) -> Option<&'r mut Reader> {
    // SAFETY: the caller's promise.
    unsafe { reader.cast::<Reader>().as_mut() }
}

/// Sets up `reader`. It needs no tearing down, and it consumes the data ring's records.
///
/// # Safety
///
/// `mapping` is the event's control page and data ring, and `aux` its AUX ring. Both are mapped
/// with PROT_WRITE, stay mapped while `reader` is used, and have no other reader. The event
/// follows one task or one CPU: with `inherit`, a task may stay off after a loss, unseen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aux_reader_init(
    reader: *mut AuxReader,
    driver: u32,
    mapping: *mut c_void,
    aux: *mut c_void,
) -> AuxStatus {
    status(|| {
        let (reader, driver) = (NonNull::new(reader)?, driver_of(driver)?);
        let (start, aux) = (
            NonNull::new(mapping)?.cast::<MmapPage>(),
            NonNull::new(aux)?,
        );
        // SAFETY: the caller's promises. The sizes do not change once the rings are mapped, and the
        // data ring starts one page in.
        unsafe {
            let fields = start.as_ptr();
            let page_bytes = usize::try_from((*fields).data_offset).ok()?;
            let ring = |at: NonNull<u8>, len: u64| {
                Some(NonNull::slice_from_raw_parts(at, len.try_into().ok()?))
            };
            let data = ring(start.cast().add(page_bytes), (*fields).data_size)?;
            let aux = ring(aux.cast(), (*fields).aux_size)?;
            let (page, alignment) = (ControlPage::new(start), driver.tail_alignment(page_bytes));
            let aux = page.aux_consumer(aux, Width::NATIVE, alignment).ok()?;
            reader.cast().write(Reader {
                data: page.data_consumer(data, Width::NATIVE).ok()?,
                journal: Journal::new(driver, aux.position()),
                aux,
                page,
            });
        }
        Some(AuxStatus::Ok)
    })
}

/// Lends all the trace that has arrived, until `aux_reader_release`. Release each take before the next.
///
/// # Safety
///
/// `reader` has been set up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aux_reader_take(
    reader: *mut AuxReader,
    trace: Option<&mut MaybeUninit<AuxTrace>>,
) -> AuxStatus {
    status(|| {
        // SAFETY: the caller's promise.
        let (
            Reader {
                data, aux, journal, ..
            },
            trace,
        ) = (unsafe { initialised(reader) }?, trace?);
        let Ok(grant) = journal.take(data, aux, &mut |_| {}) else {
            return Some(AuxStatus::Overrun);
        };
        trace.write(AuxTrace::new(
            grant.slices(),
            grant.position(),
            journal.is_whole(),
        ));
        Some(AuxStatus::Ok)
    })
}

/// Hands the last take back to the hardware. If that gives true, tracing has or may have stopped:
/// disable the event, call `aux_reader_disabled`, and enable it.
///
/// # Safety
///
/// `reader` has been set up, and the take's bytes are not read again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aux_reader_release(reader: *mut AuxReader) -> bool {
    // SAFETY: the caller's promise.
    unsafe { initialised(reader) }.is_some_and(|Reader { aux, journal, .. }| {
        // The next take will tell of an overrun.
        if let Ok(mut grant) = aux.grant() {
            journal.release(&mut grant);
        }
        journal.needs_restart()
    })
}

/// Call it after each PERF_EVENT_IOC_DISABLE. After a loss, takes are whole again once the event
/// has been restarted, has run, and has been disabled once more.
///
/// # Safety
///
/// `reader` has been set up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aux_reader_disabled(reader: *mut AuxReader) {
    // SAFETY: the caller's promise.
    if let Some(reader) = unsafe { initialised(reader) } {
        reader.journal.disabled(reader.page.aux_head());
    }
}
