//! Large buffers that cost nothing until they are used.

use memmap2::{Advice, MmapMut};

/// Zeroed, page-aligned memory that becomes resident only as it is written.
pub fn lazy_memory(len: usize) -> std::io::Result<MmapMut> {
    let memory = MmapMut::map_anon(len)?;
    // One huge page would make 2 MiB resident at once.
    let _ = memory.advise(Advice::NoHugePage);
    Ok(memory)
}
