//! Where a named function is: its offset in an ELF file, or its address in the kernel.

use std::collections::BTreeMap;
use std::fs::File;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, StringTable, elf};

use aux_base::filter::Choice;
use aux_perfdata::procfs;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Symbol {
    pub start: u64,
    /// 0 where it is not known.
    pub size: u64,
    global: bool,
    /// Its code only chooses the real function, once, as for `memcpy`.
    pub is_indirect: bool,
}

/// The symbols that have one name, by their start.
pub type Namesakes = BTreeMap<u64, Symbol>;

/// Whether a symbol's name, less any version, is the one that is sought.
pub type IsIt<'a> = &'a dyn Fn(&[u8]) -> bool;

/// The code in `file` that has the name. `None` if that is not a sound ELF file.
pub fn in_file(file: &File, name: IsIt) -> Option<Namesakes> {
    let data = ReadCache::new(file);
    in_elf::<elf::FileHeader64<_>>(&data, name)
        .or_else(|| in_elf::<elf::FileHeader32<_>>(&data, name))
}

fn in_elf<Elf: FileHeader<Endian = Endianness>>(
    data: &ReadCache<&File>,
    name: IsIt,
) -> Option<Namesakes> {
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    let offset_of = |address: u64| {
        segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(endian).into())?;
            let (offset, size) = segment.file_range(endian);
            let is_code = segment.p_type(endian) == elf::PT_LOAD
                && segment.p_flags(endian).contains(elf::PF_X);
            offset
                .checked_add(within)
                .filter(|_| is_code && within < size)
        })
    };
    // The lowest bit of an Arm function's address only says that it is Thumb code.
    let address_bits = !u64::from(header.e_machine(endian) == elf::EM_ARM);

    let sections = header.sections(endian, data).ok()?;
    let mut found = Namesakes::new();
    for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
        let table = sections.symbols(endian, data, kind).ok()?;
        if table.is_empty() {
            continue;
        }
        // In one read, where the table's own strings would take one for each name.
        let names = sections.section(table.string_section()).ok()?;
        let names = names.data(endian, data).ok()?;
        let names: StringTable = StringTable::new(names);
        for symbol in table.iter().filter(|symbol| !symbol.is_undefined(endian)) {
            let versioned = symbol.name(endian, names).unwrap_or_default();
            if versioned
                .split(|byte| *byte == b'@')
                .next()
                .is_some_and(name)
                && let Some(start) = offset_of(symbol.st_value(endian).into() & address_bits)
            {
                let (size, global) = (symbol.st_size(endian).into(), !symbol.is_local());
                found.insert(
                    start,
                    Symbol {
                        start,
                        size,
                        global,
                        is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
                    },
                );
            }
        }
    }
    Some(found)
}

/// The kernel's functions called `name`. Each reaches to the next symbol.
pub fn in_kernel(name: &str) -> Namesakes {
    let (mut found, mut addresses) = (Namesakes::new(), Vec::new());
    procfs::kernel_symbols(|start, letter, other| {
        if other == name && matches!(letter, "t" | "T" | "w" | "W") {
            let (size, global) = (0, matches!(letter, "T" | "W"));
            found.insert(
                start,
                Symbol {
                    start,
                    size,
                    global,
                    is_indirect: false,
                },
            );
        }
        addresses.push(start);
        true
    });
    for symbol in found.values_mut() {
        let next = addresses.iter().filter(|next| **next > symbol.start).min();
        symbol.size = next.map_or(0, |next| next - symbol.start);
    }
    found
}

/// The one that `choice` means, or else what the choices are. There is at least one.
pub fn choose(found: &Namesakes, name: &str, choice: Choice) -> Result<Symbol, String> {
    let mut symbols = found.values();
    let chosen = match choice {
        Choice::Only => symbols.next().filter(|_| found.len() == 1),
        Choice::Global => symbols.find(|symbol| symbol.global),
        Choice::Nth(index) => symbols.nth(index - 1),
    };
    chosen.copied().ok_or_else(|| {
        let mut choices =
            format!("say which {name:?} is meant, by adding one of these to its name:");
        for (index, symbol) in (1..).zip(found.values()) {
            let scope = if symbol.global { "global" } else { "local" };
            choices += &format!("\n  #{index}  {scope}, at {:#x}", symbol.start);
        }
        choices
    })
}
