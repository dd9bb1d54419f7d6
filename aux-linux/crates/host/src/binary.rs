//! The binaries that address filters name, and the addresses that they mean there.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use aux_base::filter::{Action, Choice, Filter, Place};
use aux_perfdata::procfs;

use crate::symbols::{self, Symbol};

const OVERLAYFS_MAGIC: u32 = 0x794c_7630;

/// A file that a filter names.
pub struct Binary {
    pub path: PathBuf,
    file: File,
    len: u64,
}

impl Binary {
    pub fn open(name: &str) -> Result<Self, String> {
        let unreadable = |cause| format!("cannot read {name:?}: {cause}");
        let path = fs::canonicalize(name).map_err(unreadable)?;
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() == 0 {
            return Err(format!("{path:?} is not a program or a library"));
        }
        let separates = |byte: &u8| b" ,\n".contains(byte);
        if path.as_os_str().as_bytes().iter().any(separates) {
            return Err(format!(
                "the kernel cannot take {path:?}, which has a space, a comma or a newline; name a hard link to it"
            ));
        }
        Ok(Self {
            file: File::open(&path).map_err(unreadable)?,
            len: metadata.len(),
            path,
        })
    }

    /// Where in this file the mappings end that come before its code in `processes`. The kernel
    /// applies a new filter to the first mapping that it touches, be that code or not.
    fn shadow(&self, processes: &[i32]) -> Option<u64> {
        let mut last = None;
        for pid in processes {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            let mut data_end = None;
            for line in maps.split(|byte| *byte == b'\n') {
                match procfs::mapping(0, line)
                    .filter(|(_, path)| path == self.path.as_os_str().as_bytes())
                {
                    Some((code, _)) if code.prot & libc::PROT_EXEC as u32 != 0 => {
                        last = last.max(data_end);
                        break;
                    }
                    Some((data, _)) => data_end = data_end.max(Some(data.pgoff + data.len)),
                    None => {}
                }
            }
        }
        last
    }

    pub fn is_overlaid(&self) -> bool {
        rustix::fs::fstatfs(&self.file).is_ok_and(|system| system.f_type as u32 == OVERLAYFS_MAGIC)
    }
}

fn find(name: &str, choice: Choice, binary: Option<&Binary>) -> Result<Symbol, String> {
    let found = match binary {
        Some(Binary { path, file, .. }) => {
            symbols::in_file(file, &|symbol| symbol == name.as_bytes())
                .ok_or_else(|| format!("{path:?} is not an ELF file, or is damaged"))?
        }
        None => symbols::in_kernel(name),
    };
    match (binary, found.keys().next()) {
        (Some(Binary { path, .. }), None) => Err(format!(
            "{path:?} has no function {name:?}; give the name as `nm` shows it, or for a stripped file OFFSET / SIZE"
        )),
        (None, None) => Err(format!(
            "the kernel has no function {name:?}; for a program's, add '@ FILE'"
        )),
        (None, Some(0)) => Err(
            "the kernel's addresses are hidden; run as root, with kptr_restrict at 1 or less"
                .into(),
        ),
        _ => symbols::choose(&found, name, choice),
    }
}

/// A filter's start and size: offsets in its file, or with none addresses.
pub fn filter_span(filter: &Filter, binary: Option<&Binary>) -> Result<(u64, u64), String> {
    let len = binary.map_or(u64::MAX, |binary| binary.len);
    let span = |place| match place {
        Place::Number(address) => Ok((address, 0)),
        Place::Symbol(name, choice) => {
            find(name, choice, binary).map(|symbol| (symbol.start, symbol.size))
        }
        Place::WholeFile => Ok((0, len)),
    };
    let (start, own_size) = span(filter.from)?;
    if let Some(Binary { path, .. }) = binary.filter(|_| start >= len) {
        return Err(format!(
            "{start:#x} is past the end of {path:?}; with a file, a number is an offset in it"
        ));
    }
    let size = match filter.to {
        None => own_size,
        Some(Place::Number(size)) => size,
        Some(last) => match span(last)? {
            (last, _) if last < start => {
                return Err(format!(
                    "the range ends at {last:#x}, before its start at {start:#x}; swap the two"
                ));
            }
            (_, 0) => 0,
            (last, size) => (last - start).saturating_add(size),
        },
    };
    Ok((start, size))
}

/// One filter as the kernel takes it, which is also how perf's decoder reads it back.
/// It is for the processes in `running`, and for any that start later.
pub fn resolve_filter(
    filter: &Filter,
    binary: Option<&Binary>,
    running: &[i32],
    notes: &mut Vec<String>,
) -> Result<Vec<u8>, String> {
    let (mut start, mut size) = filter_span(filter, binary)?;
    if let Some(binary) = binary
        && let Some(end) = binary.shadow(running).filter(|end| start <= *end)
    {
        let (path, hidden) = (&binary.path, end - start + 1);
        let why = format!(
            "in a running process the kernel cannot filter {path:?} up to offset {end:#x}, which it also maps as data"
        );
        if !filter.action.is_ranged() || (1..=hidden).contains(&size) {
            return Err(format!(
                "{why}; trace the program from its start, or name later code"
            ));
        }
        if hidden > 1 {
            notes.push(format!("{why}; any code there is not traced"));
        }
        (start, size) = (end + 1, size.saturating_sub(hidden));
    }
    let text = match filter.action {
        Action::Start => format!("start {start:#x}"),
        Action::Stop => format!("stop {start:#x}"),
        _ if size == 0 => return Err("the symbol has no size; give one, as in '/ 0x100'".into()),
        _ if start.checked_add(size - 1).is_none() => {
            return Err(format!("{size:#x} bytes from {start:#x} pass 2^64"));
        }
        Action::Filter => format!("filter {start:#x}/{size:#x}"),
        Action::TraceStop => format!("stop {start:#x}/{size:#x}"),
    };
    Ok(match binary {
        Some(binary) => [text.as_bytes(), binary.path.as_os_str().as_bytes()].join(&b'@'),
        None => text.into(),
    })
}
