//! Running tasks and the kernel, as `/proc` describes them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;

use aux_core::record::{Mmap2, Task, kind};
use aux_core::{Attr, AttrFlags};
use zerocopy::IntoBytes;

use crate::encode::EventDesc;
use crate::sideband::Sideband;

/// The longest path that the kernel puts in a record.
const PATH_MAX: usize = 4095;

fn numbered(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn processes() -> BTreeSet<i32> {
    // Collecting would bring in a sort, for which a board has no room.
    let mut all = BTreeSet::new();
    all.extend(numbered("/proc"));
    all
}

/// The threads of `pid`; none once it has gone.
pub fn threads(pid: i32) -> Vec<i32> {
    numbered(&format!("/proc/{pid}/task"))
}

/// The process that thread `tid` belongs to, and that process's parent.
pub fn lineage(tid: i32) -> Option<(i32, i32)> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    };
    Some((field("Tgid:")?, field("PPid:")?))
}

pub fn name(tid: i32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{tid}/comm")).ok()?;
    name.pop();
    Some(name)
}

/// The executable mappings of `pid`, each with the path that the kernel's own record would have.
pub fn executable_mappings(pid: i32) -> Vec<(Mmap2, Vec<u8>)> {
    mappings_for(&Attr::default(), pid)
}

/// Those of which an event with `attr` has records.
pub fn mappings_for(attr: &Attr, pid: i32) -> Vec<(Mmap2, Vec<u8>)> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let parse = match attr.flags.contains(AttrFlags::MMAP_DATA) {
        true => mapping,
        false => executable_mapping,
    };
    let lines = maps.split(|byte| *byte == b'\n');
    lines.filter_map(|line| parse(pid as u32, line)).collect()
}

/// The trace event's attr, with the flags by which any of `events` asks for more to be described.
pub fn describing<'e>(mut events: impl Iterator<Item = &'e EventDesc>) -> Attr {
    let mut first = events.next().map(|event| event.attr).unwrap_or_default();
    let wishes = AttrFlags::MMAP_DATA | AttrFlags::NAMESPACES;
    events.for_each(|event| first.flags |= event.attr.flags & wishes);
    first
}

/// Describes a thread's namespaces, if the records' event asks for them.
pub fn describe_namespaces(records: &mut Sideband, pid: u32, tid: u32) {
    if records.attr.flags.contains(AttrFlags::NAMESPACES) {
        let links = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"].map(|name| {
            let link = fs::metadata(format!("/proc/{tid}/ns/{name}"));
            link.map_or([0; 2], |link| [link.dev(), link.ino()])
        });
        let body = [zerocopy::transmute!([pid, tid]), links.len() as u64];
        records.record(kind::NAMESPACES, 0, body.as_bytes(), links.as_bytes());
    }
}

/// The processes that run as `uid`, and let that user trace them.
pub fn processes_of(uid: u32) -> BTreeSet<i32> {
    let mut all = processes();
    all.retain(|pid| fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == uid));
    all
}

/// One line of a maps file, if it is executable.
pub fn executable_mapping(pid: u32, line: &[u8]) -> Option<(Mmap2, Vec<u8>)> {
    mapping(pid, line).filter(|(mapping, _)| mapping.prot & libc::PROT_EXEC as u32 != 0)
}

/// One line of a maps file.
pub fn mapping(pid: u32, line: &[u8]) -> Option<(Mmap2, Vec<u8>)> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let (range, access, pgoff, device, inode) = (next()?, next()?, next()?, next()?, next()?);
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let bit = |letter, value: i32| {
        if access.contains(letter) {
            value as u32
        } else {
            0
        }
    };
    let mapping = Mmap2 {
        pid,
        tid: pid,
        addr: hex(start)?,
        len: hex(end)?.checked_sub(hex(start)?)?,
        pgoff: hex(pgoff)?,
        maj: hex(major)? as u32,
        min: hex(minor)? as u32,
        ino: inode.parse().ok()?,
        ino_generation: 0,
        prot: bit('r', libc::PROT_READ) | bit('w', libc::PROT_WRITE) | bit('x', libc::PROT_EXEC),
        flags: bit('s', libc::MAP_SHARED) | bit('p', libc::MAP_PRIVATE),
    };
    let path = match fields.next().unwrap_or_default().trim_ascii_start() {
        b"" => b"//anon",
        path if path.len() > PATH_MAX => &b"//toolong"[..],
        path => path,
    };
    Some((mapping, path.to_vec()))
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// Describes a running process as the kernel would have, had we seen it start.
pub fn describe_process(records: &mut Sideband, pid: i32) {
    let Some((_, parent)) = lineage(pid) else {
        return;
    };
    let threads = threads(pid);
    // A main thread that has exited shows no mappings, though its process runs on.
    let mut mappings = threads.iter().map(|&tid| mappings_for(records.attr, tid));
    let mappings = mappings
        .find(|mappings| !mappings.is_empty())
        .unwrap_or_default();
    for tid in threads {
        let creator = if tid == pid { parent } else { pid } as u32;
        let (pid, tid) = (pid as u32, tid as u32);
        records.existing_task(Task {
            pid,
            ppid: creator,
            tid,
            ptid: creator,
            time: 0,
        });
        records.comm(pid, tid, &name(tid as i32).unwrap_or_default(), false);
        describe_namespaces(records, pid, tid);
    }
    for (mapping, path) in mappings {
        records.user_mapping(
            &Mmap2 {
                pid: pid as u32,
                tid: pid as u32,
                ..mapping
            },
            &path,
        );
    }
}

/// Calls `visit` with the address, type letter and name of each of the kernel's symbols.
/// Addresses are 0 where `kptr_restrict` hides them.
pub fn kernel_symbols(mut visit: impl FnMut(u64, &str, &str) -> bool) {
    let Ok(file) = fs::File::open("/proc/kallsyms") else {
        return;
    };
    for line in BufReader::new(file).lines().map_while(Result::ok) {
        let mut fields = line.split_ascii_whitespace();
        if let (Some(address), Some(letter), Some(name)) =
            (fields.next().and_then(hex), fields.next(), fields.next())
            && !visit(address, letter, name)
        {
            return;
        }
    }
}

/// Describes the kernel's text and its modules. False if their addresses are hidden from us.
pub fn describe_kernel(records: &mut Sideband) -> bool {
    let (mut start, mut end) = (None, 0);
    kernel_symbols(|address, _, name| {
        match name {
            "_text" => start = Some(("_text", address)),
            "_stext" => start = start.or(Some(("_stext", address))),
            "_etext" => end = address,
            _ => {}
        }
        name != "_etext"
    });
    let Some((symbol, start)) = start.filter(|(_, start)| *start != 0 && *start < end) else {
        return false;
    };
    records.kernel_mapping(
        start,
        end - start,
        start,
        format!("[kernel.kallsyms]{symbol}").as_bytes(),
    );
    for line in fs::read_to_string("/proc/modules")
        .unwrap_or_default()
        .lines()
    {
        if let [name, size, _, _, _, address, ..] = line.split(' ').collect::<Vec<_>>()[..]
            && let (Ok(size), Some(address)) = (size.parse(), hex(address))
        {
            records.kernel_mapping(address, size, 0, format!("[{name}]").as_bytes());
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let line = b"7f00-8f00 r-xp 00002000 fe:01 42        /a b/\xff (deleted)";
        let (mapping, path) = executable_mapping(7, line).unwrap();
        assert_eq!(path, b"/a b/\xff (deleted)");
        assert_eq!(
            (mapping.addr, mapping.len, mapping.pgoff),
            (0x7f00, 0x1000, 0x2000)
        );
        assert_eq!(
            (mapping.maj, mapping.ino, mapping.prot, mapping.flags),
            (0xfe, 42, 5, 2)
        );
    }

    #[test]
    fn anonymous_code_is_named_as_the_kernel_names_it_and_data_is_left_out() {
        assert_eq!(
            executable_mapping(7, b"1000-2000 rwxp 00000000 00:00 0 ")
                .unwrap()
                .1,
            b"//anon"
        );
        assert!(executable_mapping(7, b"1000-2000 rw-p 00000000 00:00 0 [heap]").is_none());
    }
}
