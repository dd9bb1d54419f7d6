//! A function as it was named, and where it lies in a mapped file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aux_base::filter::{self, Choice};
use aux_base::mention::SNAPSHOT_ON;
use aux_base::{Error, Result};
use aux_host::symbols;
use aux_store::Mapping;

use crate::Notes;

/// The most files whose symbols are remembered as searched.
const MOST_FILES: usize = 4096;

pub(crate) struct Function {
    pub name: String,
    /// Where the name is a number.
    offset: Option<u64>,
    choice: Choice,
    home: Home,
}

/// The files that are searched.
enum Home {
    Any,
    /// A path, and the device and inode that it led to.
    File(PathBuf, (u64, u64)),
    /// Those with this name in any folder, perhaps with a version after it.
    Named(String),
}

impl Function {
    /// Reads `NAME[#N][@FILE]`, and checks the file if there is one.
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text).map_err(|why| Error::usage(format!("{SNAPSHOT_ON} {text:?}: {why}")))
    }

    fn read(text: &str) -> Result<Self, String> {
        let (name, file) =
            (text.split_once('@')).map_or((text, None), |(name, file)| (name, Some(file.trim())));
        let chosen = name
            .rsplit_once('#')
            .and_then(|(name, word)| Some((name, filter::choice(word.trim())?)));
        let (name, choice) = chosen.unwrap_or((name, Choice::Only));
        let name = name.trim();
        let is_number = name.starts_with(|letter: char| letter.is_ascii_digit());
        let mut function = Self {
            name: name.into(),
            offset: filter::number(name).filter(|_| is_number),
            choice,
            home: Home::Any,
        };
        let why = match file {
            _ if name.is_empty() => {
                "the function's name is missing; write FUNCTION or FUNCTION@FILE"
            }
            _ if is_number && function.offset.is_none() => {
                "that is no name, and no number below 2^64; hexadecimal needs 0x"
            }
            None if is_number => "a number is an offset in a file; add @FILE",
            Some("") => "no file follows the @",
            Some(file) if !file.contains('/') && !Path::new(file).exists() => {
                function.home = Home::Named(file.into());
                return Ok(function);
            }
            Some(file) => return function.within(file),
            None => return Ok(function),
        };
        Err(why.into())
    }

    fn within(mut self, name: &str) -> Result<Self, String> {
        let unreadable = |cause| format!("cannot read {name:?}: {cause}");
        let path = fs::canonicalize(name).map_err(unreadable)?;
        let stat = path.metadata().map_err(unreadable)?;
        if !stat.is_file() {
            return Err(format!("{path:?} is not a program or a library"));
        }
        match self.offset_in(&File::open(&path).map_err(unreadable)?)? {
            None => Err(format!(
                "{path:?} has no such function; give the name as `nm` or `nm -C` shows it, or for a stripped file its offset"
            )),
            Some(offset) if offset >= stat.len() => {
                Err(format!("{offset:#x} is past the end of {path:?}"))
            }
            Some(_) => {
                self.home = Home::File(path, (stat.dev(), stat.ino()));
                Ok(self)
            }
        }
    }

    fn offset_in(&self, file: &File) -> Result<Option<u64>, String> {
        if self.offset.is_some() {
            return Ok(self.offset);
        }
        let pattern = Pattern::of(&self.name);
        let found = symbols::in_file(file, &|symbol| pattern.matches(symbol)).unwrap_or_default();
        let chosen = (!found.is_empty()).then(|| symbols::choose(&found, &self.name, self.choice));
        match chosen.transpose()? {
            Some(symbol) if symbol.is_indirect => Err(format!(
                "{:?} only chooses among several functions as the file is loaded; name one of those, or a caller",
                self.name
            )),
            chosen => Ok(chosen.map(|symbol| symbol.start)),
        }
    }

    fn may_be_in(&self, path: &Path, stat: &Metadata) -> bool {
        match &self.home {
            Home::Any => true,
            Home::File(own, identity) => own == path || *identity == (stat.dev(), stat.ino()),
            Home::Named(own) => (path.file_name())
                .and_then(|name| name.as_bytes().strip_prefix(own.as_bytes()))
                .is_some_and(|rest| matches!(rest, [] | [b'.', ..])),
        }
    }
}

/// A name, to compare with symbols as they are and as they read.
struct Pattern<'a> {
    name: &'a str,
    bare: String,
    /// A word that the symbol must hold. Looking for it is far quicker than demangling.
    clue: &'a str,
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

impl<'a> Pattern<'a> {
    fn of(name: &'a str) -> Self {
        let (mut depth, mut clue) = (0_usize, "");
        let is_mark = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
        for piece in name.split_inclusive(is_mark) {
            let word = piece.trim_end_matches(is_mark);
            if depth == 0 && !matches!(word, "" | "const") {
                clue = word;
            }
            depth += usize::from(piece.ends_with(['<', '(', '{', '[']));
            depth = depth.saturating_sub(piece.ends_with(['>', ')', '}', ']']).into());
        }
        // Mangling spells these in other ways.
        let has_none = name.contains("operator") || !name.is_ascii();
        Self {
            name,
            bare: without_spaces(name),
            clue: if has_none { "" } else { clue },
        }
    }

    fn matches(&self, symbol: &[u8]) -> bool {
        let is_it = |text: String| without_spaces(&text) == self.bare;
        let as_rust = || {
            let read = rustc_demangle::try_demangle(str::from_utf8(symbol).ok()?).ok()?;
            Some(is_it(format!("{read:#}")) || is_it(read.to_string()))
        };
        let as_cpp = || {
            let read = cpp_demangle::Symbol::new(symbol).ok()?;
            let whole = cpp_demangle::DemangleOptions::new();
            let ways = [whole, whole.no_return_type()];
            // The shortest way leaves out a clone's suffix, and no call begins in these clones.
            let is_piece =
                (symbol.split(|byte| *byte == b'.')).any(|word| matches!(word, b"cold" | b"part"));
            let shortest = (!is_piece).then(|| whole.no_return_type().no_params());
            Some(
                (ways.iter().chain(&shortest))
                    .any(|way| read.demangle_with_options(way).is_ok_and(is_it)),
            )
        };
        symbol == self.name.as_bytes()
            || matches!(symbol, [b'_', b'Z' | b'R', ..])
                && memchr::memmem::find(symbol, self.clue.as_bytes()).is_some()
                && as_rust().or_else(as_cpp) == Some(true)
    }
}

/// Finds the functions in the files that are mapped, and reads each file once.
pub(crate) struct Finder {
    pub functions: Vec<Function>,
    /// By function, and the file's device, inode and time of change.
    offsets: BTreeMap<(usize, [u64; 2], [i64; 2]), Option<u64>>,
    /// By function, the file in which it was last found.
    homes: BTreeMap<usize, Vec<u8>>,
    started: SystemTime,
}

impl Finder {
    pub fn new(functions: Vec<Function>) -> Self {
        Self {
            functions,
            offsets: BTreeMap::new(),
            homes: BTreeMap::new(),
            started: SystemTime::now(),
        }
    }

    pub fn was_in(&self, function: usize, path: &[u8]) -> bool {
        self.homes.get(&function).is_some_and(|home| home == path)
    }

    pub fn tell_unfound(&self, is_last: bool, notes: &mut Notes) {
        let when = match is_last {
            true => "in any traced program or library; it may be inlined, stripped or misspelled",
            false => "so far; programs and libraries are searched as they are loaded",
        };
        for (index, Function { name, .. }) in self.functions.iter().enumerate() {
            if !self.homes.contains_key(&index) {
                notes.tell(format!(
                    "{SNAPSHOT_ON} has found no function {name:?} {when}"
                ));
            }
        }
    }

    /// Each of the `wanted` functions that `mapping` holds, with its address.
    pub fn find(
        &mut self,
        wanted: &[usize],
        (mapping, path): (&Mapping, &[u8]),
        notes: &mut Notes,
    ) -> Vec<(usize, u64)> {
        let is_file = !wanted.is_empty() && path.starts_with(b"/") && !path.starts_with(b"//");
        let opened = is_file.then(|| mapping.open(path, self.started)).flatten();
        let Some((stat, file)) = opened.and_then(|(file, _)| Some((file.metadata().ok()?, file)))
        else {
            return Vec::new();
        };
        if self.offsets.len() > MOST_FILES {
            self.offsets.clear();
        }
        let path = Path::new(OsStr::from_bytes(
            path.strip_suffix(b" (deleted)").unwrap_or(path),
        ));
        let address = |&index: &usize| {
            let function =
                Some(&self.functions[index]).filter(|function| function.may_be_in(path, &stat))?;
            let key = (
                index,
                [stat.dev(), stat.ino()],
                [stat.ctime(), stat.ctime_nsec()],
            );
            let search = || {
                let refused =
                    |why| notes.tell(format!("{SNAPSHOT_ON} passes over {path:?}: {why}"));
                function.offset_in(&file).map_err(refused).ok()?
            };
            let within = (*self.offsets.entry(key).or_insert_with(search))?
                .checked_sub(mapping.body.pgoff)?;
            (within < mapping.body.len).then(|| (index, mapping.body.addr + within))
        };
        let found = Vec::from_iter(wanted.iter().filter_map(address));
        (self.homes).extend(
            found
                .iter()
                .map(|(function, _)| (*function, path.as_os_str().as_bytes().into())),
        );
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_its_symbol_mangled_or_not() {
        let legacy = "_ZN3app6server6handle17h0123456789abcdefE";
        let method = "_ZNK2db5Table4findERKSsi";
        for (name, symbol, expected) in [
            ("main", "main", true),
            ("main", "main2", false),
            (legacy, legacy, true),
            ("app::server::handle", legacy, true),
            ("app::server::handle::h0123456789abcdef", legacy, true),
            ("handle", legacy, false),
            ("app::run::{closure#0}", "_RNCNvCs1234_3app3run0B3_", true),
            ("db::Table::find", method, true),
            (
                "db::Table::find(std::string const&,int) const",
                method,
                true,
            ),
            ("db::Table::find(int)", method, false),
            ("db::Table::~Table", "_ZN2db5TableD2Ev", true),
            ("db::Table::operator<", "_ZN2db5TableltEi", true),
            ("most<int>", "_Z4mostIiET_S0_", true),
            ("parse", "_Z5parsev.cold", false),
            ("parse", "_Z5parsev.part.0", false),
            ("parse", "_Z5parsev.isra.0", true),
        ] {
            assert_eq!(
                Pattern::of(name).matches(symbol.as_bytes()),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn spaces_around_the_marks_are_optional() {
        for text in ["f#2@libx.so", " f #2 @ libx.so\r\n"] {
            let function = Function::parse(text).unwrap();
            assert_eq!((&*function.name, function.choice), ("f", Choice::Nth(2)));
            let stat = fs::metadata("/").unwrap();
            let homes = ["/a/libx.so", "/b/libx.so.1", "/a/libx.sox"];
            assert_eq!(
                homes.map(|path| function.may_be_in(path.as_ref(), &stat)),
                [true, true, false]
            );
        }
        assert_eq!(
            Function::parse("a::{closure#0}").unwrap().name,
            "a::{closure#0}"
        );
    }

    #[test]
    #[cfg(target_env = "gnu")]
    fn a_function_that_only_chooses_another_is_refused() {
        let mappings = aux_perfdata::procfs::executable_mappings(std::process::id() as i32);
        let mut paths = mappings
            .iter()
            .map(|(_, path)| String::from_utf8_lossy(path));
        let libc = paths.find(|path| path.contains("/libc.so")).unwrap();
        let error = Function::parse(&format!("strlen@{libc}")).err().unwrap();
        assert!(error.to_string().contains("only chooses"), "{error}");
        assert!(Function::parse(&format!("abort@{libc}")).is_ok());
    }

    #[test]
    fn each_slip_is_named() {
        for (text, why) in [
            ("", "name is missing"),
            ("f@", "no file follows"),
            ("0x10", "add @FILE"),
            ("1f00@x", "needs 0x"),
            ("f@/no/such", "cannot read"),
            ("f@/", "not a program"),
            ("no_such_function@/proc/self/exe", "has no such function"),
            ("0xffffffffff@/proc/self/exe", "past the end"),
        ] {
            let error = Function::parse(text).err().unwrap().to_string();
            assert!(error.contains(why), "{text}: {error}");
        }
        let own = "aux_trigger::function::tests::each_slip_is_named@/proc/self/exe";
        assert!(Function::parse(own).is_ok());
    }
}
