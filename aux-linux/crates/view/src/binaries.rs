//! The files that ran: where they are now, whether they have changed, and their source lines.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use addr2line::Loader;
use aux_perfdata::read::tasks::Tasks;
use object::{Architecture, Object, ObjectSegment, ReadCache};

use crate::{Source, printable};

/// The most entries of a folder that are tried as bundles.
const MOST_NEIGHBOURS: usize = 10_000;

pub struct Binaries<'s> {
    /// The bundle, if one was given or found.
    pub cache: Option<PathBuf>,
    /// What stands for `/`.
    pub root: Option<PathBuf>,
    source: &'s Source,
    opened: RefCell<BTreeMap<Rc<Path>, Option<Binary>>>,
}

/// Why a decoder cannot trust a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Missing,
    /// Its build id is another.
    Rebuilt,
    /// It has no build id, and is newer than the recording.
    Touched,
}

pub struct Line {
    /// Without its folder.
    pub file: String,
    pub number: u32,
}

struct Binary {
    file: File,
    is_x86: bool,
    /// Each with its offset in the file, its size there and its address.
    segments: Vec<[u64; 3]>,
    lines: Option<Loader>,
}

/// A FIFO would block us.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn build_id(path: &Path) -> Option<Vec<u8>> {
    let data = ReadCache::new(open(path)?);
    Some(object::File::parse(&data).ok()?.build_id().ok()??.into())
}

/// A file that is named for a build id, in the layout that perf and debuggers share.
fn by_id(folder: &Path, id: &[u8], suffix: &str) -> PathBuf {
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let (first, rest) = id.split_at(id.len().min(1));
    folder.join(format!(".build-id/{}/{}{suffix}", hex(first), hex(rest)))
}

/// Older releases of perf pad an id with zeros.
fn is_same_id(recorded: &[u8], found: &[u8]) -> bool {
    let common = recorded.len().min(found.len());
    recorded[..common] == found[..common] && recorded[common..].iter().all(|byte| *byte == 0)
}

impl<'s> Binaries<'s> {
    /// With no `bundle`, it looks for one beside the recording in `folder`, and where that was written.
    pub fn find(
        source: &'s Source,
        folder: &Path,
        bundle: Option<PathBuf>,
        root: Option<PathBuf>,
    ) -> Self {
        let mut binaries = Self {
            cache: bundle,
            root,
            source,
            opened: RefCell::default(),
        };
        if binaries.cache.is_none() && binaries.root.is_none() {
            let words = &source.story.command_line;
            let named = words
                .iter()
                .zip(words.iter().skip(1))
                .find_map(|(word, next)| match word.as_str() {
                    "--bundle" => Some(next.as_str()),
                    word => word.strip_prefix("--bundle="),
                });
            let named = named
                .into_iter()
                .flat_map(|name| [folder.join(name), name.into()]);
            let beside = fs::read_dir(folder).into_iter().flatten().flatten();
            let beside = beside.take(MOST_NEIGHBOURS).map(|entry| entry.path());
            let bundles = beside
                .chain(named)
                .filter(|path| path.join(".build-id").is_dir());
            let own = binaries
                .cache_in_use()
                .map_or(0, |cache| binaries.count_in(&cache));
            let best = bundles.map(|path| (binaries.count_in(&path), path)).max();
            binaries.cache = best.filter(|(count, _)| *count > own).map(|(_, path)| path);
        }
        binaries
    }

    fn tasks(&self) -> &'s Tasks {
        &self.source.story.tasks
    }

    fn count_in(&self, bundle: &Path) -> usize {
        let ids = self.tasks().files.values().flatten();
        ids.filter(|id| by_id(bundle, id, "").exists()).count()
    }

    /// perf looks in none once it is given a root.
    fn cache_in_use(&self) -> Option<PathBuf> {
        let own = || Some(std::env::home_dir()?.join(".debug"));
        self.cache
            .clone()
            .or_else(own)
            .filter(|_| self.root.is_none())
    }

    fn rooted(&self, path: &Path) -> PathBuf {
        let within = path.strip_prefix("/").unwrap_or(path);
        self.root
            .as_ref()
            .map_or(path.into(), |root| root.join(within))
    }

    /// Where the file that ran is now.
    fn locate(&self, path: &Path) -> Result<PathBuf, Change> {
        let (id, place) = (
            self.tasks().files.get(path).and_then(Option::as_deref),
            self.rooted(path),
        );
        let cached = self
            .cache_in_use()
            .zip(id)
            .map(|(cache, id)| by_id(&cache, id, "/elf"));
        if let Some(copy) = cached.filter(|copy| copy.is_file()) {
            return Ok(copy);
        }
        let changed = place
            .metadata()
            .map_err(|_| Change::Missing)?
            .modified()
            .ok();
        match id {
            Some(id) if !build_id(&place).is_some_and(|found| is_same_id(id, &found)) => {
                Err(Change::Rebuilt)
            }
            None if changed
                .zip(self.source.written)
                .is_some_and(|(changed, written)| changed > written) =>
            {
                Err(Change::Touched)
            }
            _ => Ok(place),
        }
    }

    /// The files that are not as they ran.
    pub fn changes(&self) -> Vec<(&'s Path, Change)> {
        let is_file = |path: &&Rc<Path>| matches!(path.as_os_str().as_encoded_bytes(), [b'/', next, ..] if *next != b'/');
        let files = self.tasks().files.keys().filter(is_file);
        files
            .filter_map(|path| Some((&**path, self.locate(path).err()?)))
            .collect()
    }

    fn open(&self, path: &Path) -> Option<Binary> {
        let place = self.locate(path).ok()?;
        let file = open(&place)?;
        let data = ReadCache::new(file.try_clone().ok()?);
        let elf = object::File::parse(&data).ok()?;
        let id = elf.build_id().ok().flatten().unwrap_or_default();
        let apart = [
            self.cache_in_use().map(|cache| by_id(&cache, id, "/debug")),
            Some(by_id(&self.rooted("/usr/lib/debug".as_ref()), id, ".debug")),
        ];
        let debug = apart.into_iter().flatten().find(|path| path.is_file());
        let segment = |it: object::Segment<_>| [it.file_range().0, it.file_range().1, it.address()];
        Some(Binary {
            file,
            is_x86: matches!(
                elf.architecture(),
                Architecture::X86_64 | Architecture::I386
            ),
            segments: elf.segments().map(segment).collect(),
            lines: Loader::new(debug.unwrap_or(place)).ok(),
        })
    }

    /// Lends the binary that a process had at an address and a time, with the offset in it.
    fn at<T>(
        &self,
        pid: u32,
        (address, time): (u64, u64),
        look: impl FnOnce(&Binary, u64) -> Option<T>,
    ) -> Option<T> {
        let (mapping, mut opened) = (
            self.tasks().mapping(pid, address, time)?,
            self.opened.borrow_mut(),
        );
        let binary = opened
            .entry(mapping.path.clone())
            .or_insert_with(|| self.open(&mapping.path));
        look(binary.as_ref()?, mapping.offset_of(address))
    }

    /// For inlined code, the line at which the outermost function has it.
    pub fn line(&self, pid: u32, at: (u64, u64)) -> Option<Line> {
        self.at(pid, at, |binary, offset| {
            let within = |&[start, size, address]: &[u64; 3]| {
                address.checked_add(offset.checked_sub(start).filter(|by| *by < size)?)
            };
            let mut frames = binary
                .lines
                .as_ref()?
                .find_frames(binary.segments.iter().find_map(within)?)
                .ok()?;
            let place = std::iter::from_fn(|| frames.next().ok()?)
                .last()?
                .location?;
            Some(Line {
                file: printable(place.file?.rsplit('/').next()?),
                number: place.line?,
            })
        })
    }

    /// Whether the instruction there is x86's `ret`, which itself faults if its address is impossible.
    pub fn is_return(&self, pid: u32, at: (u64, u64)) -> bool {
        let read = |binary: &Binary, offset| {
            let mut byte = [0];
            binary.file.read_exact_at(&mut byte, offset).ok()?;
            Some(binary.is_x86 && byte == [0xc3])
        };
        self.at(pid, at, read) == Some(true)
    }
}
