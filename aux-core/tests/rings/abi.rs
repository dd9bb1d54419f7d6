//! Our layouts and constants against bindings generated from the kernel's header.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::mem::offset_of;

use aux_core::record::{Header, kind};
use aux_core::{AuxFlags, MmapPage, Width};
use perf_event_open_sys::bindings as sys;
use zerocopy::FromZeros;

#[test]
fn control_page_has_the_kernels_layout() {
    type Theirs = sys::perf_event_mmap_page;
    let (ours, theirs) = (MmapPage::new_zeroed(), Theirs::default());
    macro_rules! same {
        ($($field:ident)*) => {$(
            assert_eq!(offset_of!(MmapPage, $field), offset_of!(Theirs, $field));
            // This compiles only if the types agree too.
            assert_eq!(ours.$field, theirs.$field);
        )*};
    }
    same!(version compat_version lock index offset time_enabled time_running pmc_width);
    same!(time_shift time_mult time_offset time_zero size time_cycles time_mask);
    same!(data_head data_tail data_offset data_size aux_head aux_tail aux_offset aux_size);
    assert_eq!(
        offset_of!(MmapPage, capabilities),
        offset_of!(Theirs, __bindgen_anon_1)
    );
    assert_eq!(size_of::<MmapPage>(), size_of::<Theirs>());
    assert_eq!(Width::NATIVE, Width::Bits64);
}

#[test]
fn capabilities_decide_which_time_fields_count() {
    for (zero, short) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut bits = sys::perf_event_mmap_page__bindgen_ty_1__bindgen_ty_1::default();
        bits.set_cap_bit0_is_deprecated(1);
        bits.set_cap_user_rdpmc(1);
        bits.set_cap_user_time(1);
        bits.set_cap_user_time_zero(zero);
        bits.set_cap_user_time_short(short);
        let mut page = MmapPage::new_zeroed();
        page.capabilities = bits._bitfield_1.get(0, 64);
        (page.time_cycles, page.time_mask) = (5, 0xff);
        let extension = if short == 1 { (5, 0xff) } else { (0, u64::MAX) };
        let found = page.time_conv().map(|conv| (conv.cycles, conv.mask));
        assert_eq!(found, (zero == 1).then_some(extension));
    }
}

#[test]
fn records_have_the_kernels_numbers() {
    type Theirs = sys::perf_event_header;
    assert_eq!(offset_of!(Header, misc), offset_of!(Theirs, misc));
    assert_eq!(offset_of!(Header, size), offset_of!(Theirs, size));
    assert_eq!(size_of::<Header>(), size_of::<Theirs>());
    for (ours, theirs) in [
        (kind::MMAP, sys::PERF_RECORD_MMAP),
        (kind::LOST, sys::PERF_RECORD_LOST),
        (kind::COMM, sys::PERF_RECORD_COMM),
        (kind::EXIT, sys::PERF_RECORD_EXIT),
        (kind::FORK, sys::PERF_RECORD_FORK),
        (kind::SAMPLE, sys::PERF_RECORD_SAMPLE),
        (kind::MMAP2, sys::PERF_RECORD_MMAP2),
        (kind::AUX, sys::PERF_RECORD_AUX),
        (kind::ITRACE_START, sys::PERF_RECORD_ITRACE_START),
        (kind::AUX_OUTPUT_HW_ID, sys::PERF_RECORD_AUX_OUTPUT_HW_ID),
    ] {
        assert_eq!(ours, theirs);
    }
    for (ours, theirs) in [
        (AuxFlags::TRUNCATED, sys::PERF_AUX_FLAG_TRUNCATED),
        (AuxFlags::OVERWRITE, sys::PERF_AUX_FLAG_OVERWRITE),
        (AuxFlags::PARTIAL, sys::PERF_AUX_FLAG_PARTIAL),
        (AuxFlags::COLLISION, sys::PERF_AUX_FLAG_COLLISION),
        (
            AuxFlags::CORESIGHT_RAW,
            sys::PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW,
        ),
    ] {
        assert_eq!(ours, AuxFlags(theirs.into()));
    }
}
