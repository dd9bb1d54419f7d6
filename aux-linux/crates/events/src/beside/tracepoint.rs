//! The kernel's tracepoints: their numbers, and the formats by which perf reads their samples.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use aux_base::event::EventSpec;
use aux_base::{Context, Error, ErrorKind, Result};
use aux_host::Sysfs;
use aux_perfdata::layout::TRACING_MAGIC;
use glob::Pattern;
use zerocopy::IntoBytes;

/// perf keeps this system's formats apart.
const FTRACE: &str = "ftrace";

/// Those that were asked for, by system.
#[derive(Default)]
pub(super) struct Tracepoints(BTreeMap<String, BTreeSet<String>>);

fn tracefs() -> Result<Sysfs> {
    let places = ["kernel/tracing", "kernel/debug/tracing"].map(|it| Sysfs::root().folder(it));
    let mut mounted = places.into_iter();
    (mounted.find(|tracefs| tracefs.text("events/header_page").is_some())).ok_or_else(|| {
        Error::new(
            ErrorKind::Permission,
            "cannot read the tracepoints in /sys/kernel/tracing; run as root, \
             and if that folder is empty, `mount -t tracefs none /sys/kernel/tracing`",
        )
    })
}

/// Some files of tracefs give nothing after the first read, so that must have room for all.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut text) = (File::open(path)?, vec![0; 64 << 10]);
    let first = file.read(&mut text)?;
    text.truncate(first);
    file.read_to_end(&mut text).map(|_| text)
}

impl Tracepoints {
    /// The name and the number of each that matches `pattern`, in the systems that match the event's.
    pub fn find(&mut self, spec: &EventSpec, pattern: &str) -> Result<Vec<(String, u64)>> {
        let (events, mut found) = (tracefs()?.folder("events"), Vec::new());
        let matching = |folder: &Sysfs, pattern| {
            let pattern = Pattern::new(pattern).map_err(|fault| spec.wrong(fault.msg))?;
            Ok::<_, Error>(
                folder
                    .entries()
                    .into_iter()
                    .filter(move |name| pattern.matches(name)),
            )
        };
        for system in matching(&events, &spec.pmu)? {
            let folder = events.folder(&system);
            for name in matching(&folder, pattern)? {
                if let Some(id) = folder.folder(&name).decimal("id")? {
                    let typed = format!("{}:{pattern}", spec.pmu);
                    found.push((
                        spec.name.replacen(&typed, &format!("{system}:{name}"), 1),
                        id,
                    ));
                    self.0.entry(system.clone()).or_default().insert(name);
                }
            }
        }
        if found.is_empty() {
            return Err(spec.wrong(&format!(
                "there is no such tracepoint in {:?}; modifiers, if you meant those, are among u, k and p",
                events.path()
            )));
        }
        Ok(found)
    }

    /// The TRACING_DATA feature, in a multiple of 8 bytes, if any was found.
    pub fn formats(&self) -> Result<Option<Vec<u8>>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tracefs = tracefs()?;
        let sized = |file: &str| {
            let path = tracefs.path().join("events").join(file);
            let text = read(&path).context(format_args!("read {path:?}"))?;
            Ok::<_, Error>([(text.len() as u64).as_bytes(), &text].concat())
        };
        let of_system = |system: &str| {
            let names = self.0.get(system).into_iter().flatten();
            let formats = names.map(|name| sized(&format!("{system}/{name}/format")));
            Ok::<_, Error>(aux_perfdata::encode::counted(
                &formats.collect::<Result<Vec<_>>>()?,
                &[],
            ))
        };
        let mut systems = Vec::new();
        for system in self.0.keys().filter(|system| *system != FTRACE) {
            systems.push([system.as_bytes(), b"\0", &of_system(system)?].concat());
        }
        // The constant strings that fields point to.
        let strings = read(&tracefs.path().join("printk_formats")).unwrap_or_default();
        let (no_symbols, no_names) = (0_u32, 0_u64);
        let mut data = [
            TRACING_MAGIC,
            b"0.6\0",
            &[cfg!(target_endian = "big").into(), size_of::<usize>() as u8],
            (rustix::param::page_size() as u32).as_bytes(),
            b"header_page\0",
            &sized("header_page")?,
            b"header_event\0",
            &sized("header_event")?,
            &of_system(FTRACE)?,
            &aux_perfdata::encode::counted(&systems, &[]),
            [no_symbols, strings.len() as u32].as_bytes(),
            &strings,
            no_names.as_bytes(),
        ]
        .concat();
        data.resize(data.len().next_multiple_of(8), 0);
        Ok(Some(data))
    }
}
