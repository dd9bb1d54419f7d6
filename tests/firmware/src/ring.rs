//! Every use of the ring. Nothing here is inlined, so that its code can be measured.

use aux_core::{AuxFlags, Consumer, LayoutError, Overrun, Position, Producer, Ring};
use cortex_m::singleton;

/// The two ends of a ring over a static buffer. Call it once.
#[inline(never)]
pub fn create(start: Position) -> Result<(Producer<'static>, Consumer<'static>), LayoutError> {
    let buffer = singleton!(: [u8; 1024] = [0; 1024]).unwrap();
    let ring = Ring::new(buffer)?.starting_at(start);
    let ring = singleton!(: Ring = ring).unwrap();
    let (producer, consumer) = ring.split();
    Ok((
        producer.with_cache_clean(maintain_cache),
        consumer.with_cache_invalidate(maintain_cache),
    ))
}

/// Where a part with a data cache cleans or invalidates it by address. This one has none.
fn maintain_cache(_start: *const u8, _len: usize) {
    cortex_m::asm::dsb();
}

/// Publishes as much of `bytes` as fits, and says how much.
#[inline(never)]
pub fn write(producer: &mut Producer, bytes: &[u8]) -> usize {
    let Ok(mut segment) = producer.begin() else {
        return 0;
    };
    let written = segment.write(0, bytes);
    segment.end(written, AuxFlags::NONE).map_or(0, |_| written)
}

/// Whether the producer has run out of room. It releases nothing.
#[inline(never)]
pub fn is_full(consumer: &mut Consumer) -> Result<bool, Overrun> {
    Ok(consumer.grant()?.ring_is_full())
}

/// Hands all that has arrived to `sink`, in place, and then releases it.
#[inline(never)]
pub fn drain(consumer: &mut Consumer, sink: &mut dyn FnMut(&[u8])) -> Result<(), Overrun> {
    let grant = consumer.grant()?;
    grant.slices().into_iter().for_each(sink);
    grant.release();
    Ok(())
}
