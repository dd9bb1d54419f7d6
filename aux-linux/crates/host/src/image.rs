//! An image of the running kernel, as perf reads one: `kallsyms`, `modules`, and the code in `kcore`.

use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use aux_base::{Context, Error, ErrorKind, Result};
use aux_perfdata::layout::folder::IMAGE_FILES;
use aux_perfdata::privacy::create_private_folder;
use object::elf::{FileHeader64, PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache, U16, U64, pod};
use tempfile::NamedTempFile;

/// Nothing says where the last function of a module ends, so this much is kept after each symbol.
const REACH: u64 = 64 << 10;
const PIECE: u64 = 256 << 10;
/// The largest page.
const ALIGNMENT: u64 = 64 << 10;

pub struct KernelImage {
    memory: File,
    header: FileHeader64<NativeEndian>,
    segments: Vec<ProgramHeader64<NativeEndian>>,
}

impl KernelImage {
    pub fn open() -> Result<Self> {
        let memory = File::open("/proc/kcore").map_err(|cause| {
            let (kind, why) = match cause.kind() {
                io::ErrorKind::NotFound => {
                    (ErrorKind::Unsupported, "the kernel lacks CONFIG_PROC_KCORE")
                }
                _ => (
                    ErrorKind::Permission,
                    "it needs root, with CAP_SYS_RAWIO and no kernel lockdown",
                ),
            };
            Error::new(kind, format!("cannot read /proc/kcore: {why}")).caused_by(cause)
        })?;
        let headers = ReadCache::new(&memory);
        let parsed = FileHeader64::parse(&headers).and_then(|header| {
            Ok((
                *header,
                header.program_headers(NativeEndian, &headers)?.to_vec(),
            ))
        });
        let (header, segments) = parsed.map_err(|_| {
            Error::new(
                ErrorKind::Unsupported,
                "/proc/kcore is not that of a 64-bit kernel",
            )
        })?;
        Ok(Self {
            memory,
            header,
            segments,
        })
    }

    /// The patches to the kernel's text must be on record from before this. It calls `meanwhile`
    /// every few milliseconds.
    pub fn save(&self, folder: &Path, meanwhile: &mut dyn FnMut()) -> Result<()> {
        (self.write(folder, meanwhile))
            .context(format_args!("save the kernel's image in {folder:?}"))
    }

    fn write(&self, folder: &Path, meanwhile: &mut dyn FnMut()) -> io::Result<()> {
        create_private_folder(folder)?;
        let mut symbols = Vec::new();
        copy(&mut File::open("/proc/kallsyms")?, &mut symbols, meanwhile)?;
        let code = code_ranges(&String::from_utf8_lossy(&symbols));
        if code.is_empty() {
            return Err(io::Error::other(
                "kernel.kptr_restrict hides its addresses; set that to 1",
            ));
        }
        // An earlier image stays until this one is whole.
        let draft = || NamedTempFile::new_in(folder);
        let (kcore, kallsyms, modules) = (draft()?, draft()?, draft()?);
        kallsyms.as_file().write_all(&symbols)?;
        (modules.as_file()).write_all(&fs::read("/proc/modules").unwrap_or_default())?;
        self.write_code(code, kcore.as_file(), meanwhile)?;
        for (draft, name) in [kcore, kallsyms, modules].into_iter().zip(IMAGE_FILES) {
            draft.persist(folder.join(name))?;
        }
        Ok(())
    }

    fn write_code(
        &self,
        code: Vec<Range<u64>>,
        mut out: &File,
        meanwhile: &mut dyn FnMut(),
    ) -> io::Result<()> {
        let mut parts = Vec::new();
        for range in code {
            for segment in self
                .segments
                .iter()
                .filter(|it| it.p_type(NativeEndian) == PT_LOAD)
            {
                let first = segment.p_vaddr(NativeEndian);
                let start = range.start.max(first);
                let end = range
                    .end
                    .min(first.saturating_add(segment.p_filesz(NativeEndian)));
                if start < end {
                    parts.push((
                        *segment,
                        segment.p_offset(NativeEndian) + (start - first),
                        start..end,
                    ));
                    // On arm64 the kernel's text is also within a larger segment.
                    break;
                }
            }
        }
        let (mut header, mut table) = (self.header, Vec::new());
        let headers =
            size_of_val(&header) + parts.len() * size_of::<ProgramHeader64<NativeEndian>>();
        let mut offset = headers as u64;
        for (mut segment, source, Range { start, end }) in parts {
            offset = offset.next_multiple_of(ALIGNMENT) + start % ALIGNMENT;
            let word = |value| U64::new(NativeEndian, value);
            (segment.p_offset, segment.p_vaddr, segment.p_paddr) =
                (word(offset), word(start), word(0));
            (segment.p_filesz, segment.p_memsz) = (word(end - start), word(end - start));
            segment
                .p_flags
                .set(NativeEndian, segment.p_flags(NativeEndian) | PF_X);
            table.push(segment);
            (&self.memory).seek(SeekFrom::Start(source))?;
            out.seek(SeekFrom::Start(offset))?;
            copy(&mut (&self.memory).take(end - start), &mut out, meanwhile)?;
            offset += end - start;
        }
        header.e_phnum = U16::new(NativeEndian, table.len() as u16);
        header.e_phoff = U64::new(NativeEndian, size_of_val(&header) as u64);
        out.rewind()?;
        out.write_all(&[pod::bytes_of(&header), pod::bytes_of_slice(&table)].concat())
    }
}

fn copy(from: &mut dyn Read, to: &mut dyn Write, meanwhile: &mut dyn FnMut()) -> io::Result<()> {
    let mut piece = Vec::with_capacity(PIECE as usize);
    while from.take(PIECE).read_to_end(&mut piece)? > 0 {
        to.write_all(&piece)?;
        piece.clear();
        meanwhile();
    }
    Ok(())
}

/// The kernel's own text, and then that of its modules and of what it has generated.
fn code_ranges(symbols: &str) -> Vec<Range<u64>> {
    let (mut own, mut others) = (0..0, BinaryHeap::new());
    for line in symbols.lines() {
        let mut fields = line.split_ascii_whitespace();
        let address = fields
            .next()
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        match (address, fields.next(), fields.next(), fields.next()) {
            (Some(address), _, Some("_stext"), None) => own.start = address,
            (Some(address), _, Some("_etext"), None) => own.end = address,
            (Some(address @ 1..), Some("t" | "T" | "w" | "W"), _, Some(_)) => others.push(address),
            _ => {}
        }
    }
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for address in others.into_sorted_vec() {
        let end = address.saturating_add(REACH);
        match ranges.last_mut().filter(|last| address <= last.end) {
            Some(last) => last.end = end,
            None => ranges.push(address..end),
        }
    }
    (Some(own).into_iter().filter(|own| !own.is_empty()))
        .chain(ranges)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_is_the_kernels_text_and_each_run_of_other_functions() {
        let symbols = "1000 T _stext\n9000 T _etext\na000 T start_kernel\n\
                       500000 t late\t[b]\n100000 t one\t[a]\n108000 T two\t[a]\n300000 d table\t[a]\n";
        let expected = [0x1000..0x9000, 0x10_0000..0x11_8000, 0x50_0000..0x51_0000];
        assert_eq!(code_ranges(symbols), expected);
        assert_eq!(code_ranges("0 T _stext\n0 T _etext\n0 t one\t[a]\n"), []);
    }
}
