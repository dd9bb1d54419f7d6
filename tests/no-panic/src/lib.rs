//! The panic handler calls a function that does not exist, so this library links only if
//! the optimiser has removed every path to a panic from every function named here.
//!
//! Taking a function's address makes the compiler emit it for arbitrary arguments.
//! `tests/proofs` checks that no public function is missing.
#![no_std]

use core::fmt::Display;
use core::hint::black_box;
use core::ops::BitOr;
use core::sync::atomic::{AtomicU32, AtomicU64};

use aux_core::dma::*;
use aux_core::model::*;
use aux_core::monitor::*;
use aux_core::record::*;
use aux_core::sizing::*;
use aux_core::snapshot::*;
use aux_core::*;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}

macro_rules! keep {
    ($($type:ty: $($function:ident)*;)*) => {
        $($(black_box(<$type>::$function as *const ());)*)*
    };
}

struct Channel;

impl Registers for Channel {
    const BURST: usize = 4;

    fn offset(&mut self) -> usize {
        black_box(0)
    }

    fn take_wrap(&mut self) -> bool {
        black_box(false)
    }
}

fn rings<C: Counter>() {
    keep! {
        Ring<C>: new starting_at with_tail_alignment split;
        Consumer<C>: with_cache_invalidate with_cache_line size position published_tail grant skip_to_head;
        Grant<C>: position len is_empty ring_is_full slices first release_first release;
        Producer<C>: with_watermark with_cache_clean with_cache_line size position begin begin_for resume;
        Segment<C>: position free wakeup slices write skip end;
        Model<C>: new is_running start stop trace;
    }
    black_box(Monitor::release_trace::<C> as *const ());
    black_box(Monitor::release_records::<C> as *const ());
}

fn reading() {
    keep! {
        Position: advance since is_before unwrap_near;
        ControlPage: new time_conv announce_aux aux_size aux_head data_consumer aux_consumer;
        MmapPage: time_conv;
        TimeConv: nanoseconds;
        Driver: tail_alignment needs_flush sync_packet sync_period is_unframed pairs_records;
        Records: new next;
        Record: header slices body contiguous trailer_offset;
        Attr: new dummy for_older_kernel trailer_fields trailer_back;
        AuxFlags: contains bitor;
        Snapshot: position len is_empty slices wrap_is_uncertain reaching_back_to newest;
        Rule: new take take_all;
        Dump: aux data position slices ring_is_full;
        Journal: new take release snapshot gaps is_whole note needs_restart disabled trust;
        StaticRing<64>: new producer consumer;
        DmaConsumer<Channel>: new with_cache_invalidate read;
        Gap: new of reach;
        GapKind: is_loss is_certain name;
        Ledger<16>: new log gaps widen count amount losses;
        Monitor: new action announced segment records_lost broken gap;
        Monitor: disabled enabled records_counted is_crowded is_refused ended audit;
    }
    black_box(Record::read::<u64> as *const ());
    black_box(Record::trailer::<u64> as *const ());
    GapKind::reported_by(black_box(AuxFlags::NONE)).for_each(|kind| _ = black_box(kind));
}

fn planning() {
    keep! {
        PageSize: from_bytes bytes pages_in bytes_in max_order;
        ByteOrder: holding in_pages get;
        PageOrder: get pages;
        RingSize: at_least at_most bytes pages order page_size;
        RingSize: data_array_order max_data max_aux min_aux;
        Chunking: order;
        Rings: new locked_bytes;
        Budget: new default_mlock_kb memlock pinned allowance_bytes spill_bytes;
        Budget: available_bytes check largest_aux;
        Watermark: saturating floor workable recommended bytes interrupt_interval;
        Slack: new ring_for bytes latency pass_time;
        Hardware: driver;
        Config: new;
        Step: records;
        Setup: new memory_bytes;
        FakeEvent: new enable disable run check mapping page data aux set_data_tail set_aux_tail;
        Scenario: new run;
    }
    black_box(<Hardware as From<Driver>>::from as *const ());
}

fn errors() {
    keep! {
        LayoutError: fmt;
        Overrun: fmt;
        Full: fmt;
        TooLong: fmt;
        Malformed: fmt;
        Shortfall: fmt;
        ConfigError: fmt;
        DumpError: fmt;
        Mismatch: fmt;
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn probe() {
    rings::<AtomicU32>();
    rings::<AtomicU64>();
    reading();
    planning();
    errors();
    #[cfg(feature = "control")]
    {
        fn distance(head: Position, tail: Position) -> u64 {
            head.0 - tail.0
        }
        black_box(distance as *const ());
    }
}
