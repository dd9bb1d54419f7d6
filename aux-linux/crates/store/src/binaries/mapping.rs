//! From the record of a mapping to the very file that was mapped.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use aux_core::record::{Header, Mmap2};
use rustix::fs::{fstatfs, makedev};
use zerocopy::{FromBytes, IntoBytes};

use super::build_id;
use aux_perfdata::procfs;
use aux_perfdata::sideband::MISC_DATA;

const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
/// The device, inode and generation; or the id's length, three bytes of padding and the id.
const IDENTITY: std::ops::Range<usize> =
    std::mem::offset_of!(Mmap2, maj)..std::mem::offset_of!(Mmap2, prot);
/// overlayfs, btrfs and bcachefs, whose `stat` names another device than their mappings do.
const OWN_DEVICE_NUMBERS: [u32; 3] = [0x794c_7630, 0x9123_683e, 0xca45_1a4e];

#[derive(Clone, Copy)]
pub struct Mapping {
    pub body: Mmap2,
    pub(super) is_data: bool,
    has_build_id: bool,
}

impl Mapping {
    /// One from `/proc`, which names its file by the inode.
    pub fn of(body: Mmap2) -> Self {
        Self {
            body,
            is_data: false,
            has_build_id: false,
        }
    }

    /// An MMAP2 record, and its path.
    pub fn parse(record: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = Header::read_from_prefix(record).ok()?;
        let (body, rest) = Mmap2::read_from_prefix(rest).ok()?;
        let has_build_id = header.misc & MISC_MMAP_BUILD_ID != 0;
        let path = rest.split(|byte| *byte == 0).next()?;
        let is_data = header.misc & MISC_DATA != 0;
        Some((
            Self {
                body,
                is_data,
                has_build_id,
            },
            path,
        ))
    }

    fn identity(&self) -> &[u8] {
        &self.body.as_bytes()[IDENTITY]
    }

    pub fn is_of_same_file(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    /// The id that the kernel read as it made the mapping.
    pub fn build_id(&self) -> Option<&[u8]> {
        let ([len, ..], id) = self.identity().split_first_chunk::<4>()?;
        let id = id.get(..usize::from(*len))?;
        (self.has_build_id && id.len() >= build_id::SHORTEST).then_some(id)
    }

    /// Opens the mapped file, which was then at `path`, and reads its id. The first of these
    /// ways needs privilege, and all but the last a living process.
    pub fn open(&self, path: &[u8], started: SystemTime) -> Option<(File, Option<Vec<u8>>)> {
        let Mmap2 { pid, addr, len, .. } = self.body;
        let ways = [
            format!(
                "/proc/{pid}/map_files/{addr:x}-{:x}",
                addr.wrapping_add(len)
            )
            .into_bytes(),
            [format!("/proc/{pid}/root").as_bytes(), path].concat(),
            format!("/proc/{pid}/exe").into_bytes(),
            path.into(),
        ];
        ways.iter().find_map(|way| {
            let file = open_regular(way).ok()?;
            let id = build_id::of_file(&file);
            let is_it = match self.build_id() {
                Some(mapped) => id.as_deref() == Some(mapped),
                None => self.has_inode_of(&file, started) == Some(true),
            };
            is_it.then_some((file, id))
        })
    }

    /// An inode can be rewritten, or freed and used again. So it is proof only if it has not
    /// changed since the recording `started`, or is mapped still.
    fn has_inode_of(&self, file: &File, started: SystemTime) -> Option<bool> {
        let (mapped, stat) = (&self.body, file.metadata().ok()?);
        let same_device = stat.dev() == makedev(mapped.maj, mapped.min)
            || OWN_DEVICE_NUMBERS.contains(&(fstatfs(file).ok()?.f_type as u32));
        // A 32-bit kernel reports no more, and overlayfs puts its layer in the rest.
        let same_inode = |ino: u64| ino as u32 == mapped.ino as u32;
        let started = started.duration_since(UNIX_EPOCH).ok()?;
        let unchanged = (stat.ctime(), stat.ctime_nsec())
            < (
                started.as_secs().cast_signed(),
                started.subsec_nanos().into(),
            );
        let is_mapped = || {
            let mappings = procfs::executable_mappings(mapped.pid.cast_signed());
            mappings
                .iter()
                .any(|(now, _)| now.addr == mapped.addr && same_inode(now.ino))
        };
        Some(same_device && same_inode(stat.ino()) && (unchanged || is_mapped()))
    }
}

/// What a path leads to may have changed since it was mapped, and a FIFO would block us.
pub(super) fn open_regular(path: &[u8]) -> io::Result<File> {
    let path = Path::new(OsStr::from_bytes(path));
    if !path.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}
