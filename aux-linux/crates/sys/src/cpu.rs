//! What the processor says of itself.

/// The counter that Intel PT's timestamps come from. Elsewhere, a count that only grows.
pub fn timestamp_counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

/// EAX, EBX, ECX and EDX of a basic CPUID leaf, if this processor has it.
pub fn cpuid(leaf: u32) -> Option<[u32; 4]> {
    #[cfg(target_arch = "x86_64")]
    if leaf <= std::arch::x86_64::__cpuid(0).eax {
        let words = std::arch::x86_64::__cpuid_count(leaf, 0);
        return Some([words.eax, words.ebx, words.ecx, words.edx]);
    }
    let _ = leaf;
    None
}
