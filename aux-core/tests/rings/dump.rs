//! Copies of a control page and its ring.

use aux_core::{Dump, DumpError, MmapPage};
use zerocopy::{FromZeros, IntoBytes};

/// It starts at an odd address.
fn page(tail: u64, head: u64) -> Vec<u8> {
    let mut page = MmapPage::new_zeroed();
    (page.aux_size, page.aux_tail, page.aux_head) = (8, tail, head);
    (page.data_size, page.data_tail, page.data_head) = (8, 1, 3);
    [&[0], page.as_bytes()].concat()
}

fn unread(tail: u64, head: u64) -> Result<(String, bool), DumpError> {
    let dump = Dump::aux(&page(tail, head)[1..], b"01234567")?;
    let text = String::from_utf8(dump.slices().concat()).unwrap();
    Ok((text, dump.ring_is_full()))
}

#[test]
fn the_unread_bytes_come_in_order_from_a_kernel_of_either_width() {
    for (tail, head, text, full) in [
        (5, 5, "", false),
        (6, 11, "67012", false),
        (3, 11, "34567012", true),
        (u64::MAX - 1, 1, "670", false),
        (0xffff_fffe, 0x1_0000_0001, "670", false),
        (0xffff_fffe, 1, "670", false),
        (0x7fff_fffe, 0xffff_ffff_8000_0001, "670", false),
    ] {
        assert_eq!(
            unread(tail, head),
            Ok((text.into(), full)),
            "{tail:#x} {head:#x}"
        );
    }
    let records = Dump::data(&page(0, 0)[1..], b"01234567").unwrap();
    assert_eq!(records.slices().concat(), b"12");
    assert!(records.ring_is_full());
}

#[test]
fn copies_that_do_not_belong_together_are_refused() {
    for (tail, head) in [(0, 9), (5, 4), (0, 1 << 32)] {
        assert!(matches!(unread(tail, head), Err(DumpError::Overrun(_))));
    }
    let page = &page(0, 0)[1..];
    let (bytes, announced) = (4, 8);
    assert_eq!(
        Dump::aux(page, &[0; 4]).unwrap_err(),
        DumpError::Size { bytes, announced }
    );
    assert_eq!(
        Dump::aux(&page[..100], &[0; 8]).unwrap_err(),
        DumpError::Page { bytes: 100 }
    );
}
