//! Address filters: from perf's grammar to the text that the kernel takes.

mod symbols;

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use aux_base::filter::{Action, Choice, Filter, Place, parse};
use aux_base::mention::{ALL_CPUS, CPUS, FILTER, PROCESSES, THREADS};
use aux_core::Driver;

use self::symbols::Symbol;
use super::{Configured, FilterSlots};
use crate::{Error, Result};
use aux_core::AttrFlags;

const OVERLAYFS_MAGIC: u32 = 0x794c_7630;

/// Checks each of `texts` against the PMU, and resolves its symbols. `None` if there is none.
pub(crate) fn for_kernel(
    texts: &[String],
    configured: &Configured,
    cpu_wide: bool,
    notes: &mut Vec<String>,
) -> Result<Option<CString>> {
    let mut filters = Vec::new();
    for text in texts {
        filters.extend(parse(text)?);
    }
    if filters.is_empty() {
        return Ok(None);
    }
    let wrong = |why| Error::usage(format!("{FILTER}: {why}"));
    check_limits(&filters, configured, cpu_wide).map_err(wrong)?;
    let mut resolved = Vec::new();
    for filter in &filters {
        let binary = filter.file.map(Binary::open).transpose().map_err(wrong)?;
        if let Some(Binary { path, .. }) = binary.as_ref().filter(|binary| binary.is_overlaid()) {
            notes.push(format!(
                "{path:?} is on overlayfs, where the filters of older kernels match nothing; \
                 if no trace arrives, run a copy from a volume or a tmpfs"
            ));
        }
        resolved.push(resolve(filter, binary.as_ref()).map_err(wrong)?);
    }
    // A path that opened holds no NUL.
    Ok(CString::new(resolved.join(&b',')).ok())
}

/// The drivers answer each of these with a bare errno, or with no trace.
fn check_limits(filters: &[Filter], configured: &Configured, cpu_wide: bool) -> Result<(), String> {
    let (event, count) = (&configured.events[0], filters.len());
    let FilterSlots { ranges, addresses } = configured.filter_slots;
    let pmu = &event.pmu;
    let any = |test: fn(&Filter) -> bool| filters.iter().any(test);
    let single = any(|filter| !filter.action.is_ranged());
    let names_the_kernel =
        |filter: &Filter| filter.file.is_none() && matches!(filter.from, Place::Symbol(..));
    Err(match configured.driver {
        _ if ranges == 0 => format!("{pmu} has no address filters here"),
        _ if !single && count as u64 > ranges => {
            format!("{count} were given, and {pmu} has {ranges}; join some, as in 'filter FIRST / LAST'")
        }
        Driver::IntelPt if single => format!("{pmu} has no start or stop; use filter or tracestop"),
        Driver::Trbe | Driver::Etr if any(|filter| filter.action == Action::TraceStop) => {
            format!("{pmu} has no tracestop; use filter, or start and stop")
        }
        _ if single && any(|filter| filter.action.is_ranged()) => {
            format!("{pmu} takes ranges or start and stop addresses, not both")
        }
        _ if single && count as u64 > addresses => {
            format!("{count} were given, and {pmu} has {addresses} start and stop addresses; leave some out")
        }
        _ if cpu_wide && any(|filter| filter.file.is_some()) => {
            format!("the kernel filters by file only for a command, {PROCESSES} or {THREADS}, and not for {ALL_CPUS} or {CPUS}")
        }
        _ if event.attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL) && any(names_the_kernel) => {
            "a symbol with no file is the kernel's, which this event leaves out; add '@ FILE', or trace the kernel with /k".into()
        }
        _ => return Ok(()),
    })
}

/// A file that a filter names.
struct Binary {
    path: PathBuf,
    file: File,
    len: u64,
}

impl Binary {
    fn open(name: &str) -> Result<Self, String> {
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

    fn is_overlaid(&self) -> bool {
        rustix::fs::fstatfs(&self.file).is_ok_and(|system| system.f_type as u32 == OVERLAYFS_MAGIC)
    }
}

fn find(name: &str, choice: Choice, binary: Option<&Binary>) -> Result<Symbol, String> {
    let found = match binary {
        Some(Binary { path, file, .. }) => symbols::in_file(file, name)
            .ok_or_else(|| format!("{path:?} is not an ELF file, or is damaged"))?,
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

/// One filter as the kernel takes it, which is also how perf's decoder reads it back.
fn resolve(filter: &Filter, binary: Option<&Binary>) -> Result<Vec<u8>, String> {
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
