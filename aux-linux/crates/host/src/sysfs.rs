//! The kernel's description of its PMUs and CPUs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aux_base::{Error, ErrorKind, Result, cpus};

/// A folder of sysfs. An absent file is `None`; one that makes no sense is an error.
#[derive(Clone, Debug)]
pub struct Sysfs(PathBuf);

impl Sysfs {
    /// `/sys`, or as for perf, the folder that `SYSFS_PATH` names.
    pub fn root() -> Self {
        Self::at(std::env::var_os("SYSFS_PATH").unwrap_or_else(|| "/sys".into()))
    }

    /// `/proc`, whose small files read the same way.
    pub fn proc() -> Self {
        Self::at("/proc")
    }

    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn folder(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// Under the root: the folder that holds each PMU's folder.
    pub fn pmus(&self) -> Self {
        self.folder("bus/event_source/devices")
    }

    /// Under the root: the names of the CPUs' own PMUs. A hybrid machine has one for each kind of core.
    pub fn core_pmus(&self) -> Vec<String> {
        let mut names = self.pmus().entries();
        names.retain(|name| name == "cpu" || self.pmus().folder(name).text("cpus").is_some());
        names
    }

    /// Under the root: the CPUs that are online now.
    pub fn online_cpus(&self) -> Result<Vec<u32>> {
        let file = "devices/system/cpu/online";
        self.cpu_list(file)?
            .filter(|cpus| !cpus.is_empty())
            .ok_or_else(|| self.missing(file))
    }

    /// Under the root: tells one spell online of a CPU from the next; `None` while it is offline.
    /// The kernel makes the CPU's topology folder anew as it returns, so even a brief absence shows.
    pub fn online_epoch(&self, cpu: u32) -> Option<u64> {
        let folder = self.0.join(format!("devices/system/cpu/cpu{cpu}/topology"));
        folder.metadata().ok().map(|folder| folder.ino())
    }

    /// Under the root: an Arm CPU's model, as perf's CPUID feature holds it.
    pub fn midr(&self, cpu: u32) -> Option<String> {
        self.text(&format!(
            "devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"
        ))
    }

    /// The names in this folder, sorted.
    pub fn entries(&self) -> Vec<String> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            names.insert(names.partition_point(|before| *before < name), name);
        }
        names
    }

    /// A file's contents without surrounding white space.
    pub fn text(&self, file: &str) -> Option<String> {
        let bytes = fs::read(self.0.join(file)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub fn parsed<T>(
        &self,
        file: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(file) else {
            return Ok(None);
        };
        parse(&text)
            .map(Some)
            .ok_or_else(|| self.nonsense(file, &text))
    }

    pub fn decimal(&self, file: &str) -> Result<Option<u64>> {
        self.parsed(file, |text| text.parse().ok())
    }

    /// A hexadecimal number, with or without `0x`.
    pub fn hex(&self, file: &str) -> Result<Option<u64>> {
        self.parsed(file, |text| {
            u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        })
    }

    pub fn cpu_list(&self, file: &str) -> Result<Option<Vec<u32>>> {
        self.parsed(file, |text| cpus::parse(text).ok())
    }

    /// The error for a file that must exist.
    pub fn missing(&self, file: &str) -> Error {
        let path = self.0.join(file);
        Error::new(
            ErrorKind::Unsupported,
            format!("cannot read {path:?}; is sysfs mounted?"),
        )
    }

    fn nonsense(&self, file: &str, text: &str) -> Error {
        let path = self.0.join(file);
        Error::new(
            ErrorKind::InvalidData,
            format!("cannot make sense of {path:?}: {text:?}"),
        )
    }
}
