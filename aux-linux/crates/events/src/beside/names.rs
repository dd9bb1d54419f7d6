//! The names that mean the same on every machine.

/// The kernel's own PMU numbers.
pub(super) const HARDWARE: u32 = 0;
pub(super) const SOFTWARE: u32 = 1;
pub(super) const TRACEPOINT: u32 = 2;
const CACHE: u32 = 3;
pub(super) const RAW: u32 = 4;
pub(super) const BREAKPOINT: u32 = 5;

pub(super) const CYCLES: u64 = 0;

// In each table a name's place is its number, and spaces part its spellings.
const HARDWARE_EVENTS: &[&str] = &[
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
];
const SOFTWARE_EVENTS: &[&str] = &[
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];
const CACHES: &[&str] = &[
    "l1-dcache l1-data l1-d l1d",
    "l1-icache l1-instruction l1-i l1i",
    "llc l2",
    "dtlb d-tlb data-tlb",
    "itlb i-tlb instruction-tlb",
    "branches branch bpu btb bpc",
    "node",
];
const OPERATIONS: &[&str] = &[
    "loads load read",
    "stores store write",
    "prefetches prefetch speculative-read speculative-load",
];
const RESULTS: &[&str] = &["refs reference ops access", "misses miss"];

/// The number of the name in `table` that `text` starts with, and what follows its hyphen.
fn first_word<'t>(table: &[&str], text: &'t str) -> Option<(u64, &'t str)> {
    table.iter().zip(0..).find_map(|(spellings, number)| {
        let mut rests = spellings
            .split(' ')
            .filter_map(|word| text.strip_prefix(word));
        let rest =
            rests.find_map(|rest| rest.strip_prefix('-').or(rest.is_empty().then_some(rest)));
        Some((number, rest?))
    })
}

/// The PMU's number and the config of a hardware, software, cache or raw event.
pub(super) fn generic(name: &str) -> Option<(u32, u64)> {
    let name = name.to_ascii_lowercase();
    for (kind, table) in [(HARDWARE, HARDWARE_EVENTS), (SOFTWARE, SOFTWARE_EVENTS)] {
        if let Some((config, "")) = first_word(table, &name) {
            return Some((kind, config));
        }
    }
    let digits = name
        .strip_prefix('r')
        .map(|raw| raw.strip_prefix("0x").unwrap_or(raw));
    if let Some(config) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
        return Some((RAW, config));
    }
    let (cache, rest) = first_word(CACHES, &name)?;
    let (operation, rest) = first_word(OPERATIONS, rest).unwrap_or((0, rest));
    let (result, rest) = first_word(RESULTS, rest).unwrap_or((0, rest));
    rest.is_empty()
        .then_some((CACHE, cache | operation << 8 | result << 16))
}
