//! `aux-linux plan`.

mod report;
mod table;

use std::num::NonZeroU64;

use aux_core::Driver;
use aux_core::sizing::{Budget, PageSize};

use self::report::{Load, Report};
use super::output::{print, write_json};
use aux_base::quantity::{parse_bytes, parse_duration};
use aux_linux::plan::{Machine, Memlock, RingSizes};
use aux_linux::probe;
use aux_linux::{Error, Result};

const EXIT_DOES_NOT_FIT: u8 = 1;
/// The largest `NR_CPUS` of any kernel.
const MAX_CPUS: i64 = 8192;

const EXAMPLES: &str = "\
Examples:
  aux-linux plan                                    what `record` would use here
  aux-linux plan -m 4M,8M --cpus 8 --memlock 64M    will it map for a user of that machine?
  aux-linux plan --rate 200M --latency 5ms          what would be lost, and which ring avoids it?
  aux-linux plan --pmu trbe --page-size 64K --json

Exits with 1 if the rings do not fit, and says what to change.";

/// Check ring sizes against locked-memory and allocator limits, and predict loss
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Data and AUX ring sizes, in pages or with a unit: 4M,4M or ,128K
    #[arg(
        short = 'm',
        long,
        value_name = "[DATA][,AUX]",
        allow_negative_numbers = true
    )]
    mmap_pages: Option<RingSizes>,
    /// Trace between wakeups: a size, or a share of the AUX ring such as 1/4
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true)]
    watermark: Option<String>,
    /// The driver that fills the ring: intel_pt, trbe, etr or spe [default: this machine's]
    #[arg(long, value_name = "NAME", value_parser = parse_driver)]
    pmu: Option<Driver>,
    /// How many rings: 1 for --per-thread [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 15), allow_negative_numbers = true)]
    rings: Option<u32>,
    /// Bytes of trace a second on one CPU: 200M or 200MB/s
    #[arg(long, value_name = "SIZE", value_parser = parse_rate, allow_negative_numbers = true)]
    rate: Option<NonZeroU64>,
    /// How late the reader runs after a wakeup: 500us, 5ms [default unit: ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_negative_numbers = true)]
    latency: Option<std::time::Duration>,
    /// Print one JSON object instead of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    other: Description,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Describe another machine (the rest is read from this one)")]
struct Description {
    /// Base page size: 4K, 16K or 64K
    #[arg(long, value_name = "SIZE", value_parser = parse_page_size, allow_negative_numbers = true)]
    page_size: Option<PageSize>,
    /// Online CPUs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_CPUS), allow_negative_numbers = true)]
    cpus: Option<u32>,
    /// The sysctl kernel.perf_event_mlock_kb
    #[arg(long, value_name = "KB", value_parser = clap::value_parser!(u32).range(0..=i64::from(i32::MAX)), allow_negative_numbers = true)]
    mlock_kb: Option<u32>,
    /// RLIMIT_MEMLOCK of an unprivileged user: 8M, bytes or unlimited (`ulimit -l` shows K)
    #[arg(long, value_name = "SIZE", value_parser = parse_memlock, allow_negative_numbers = true)]
    memlock: Option<Memlock>,
}

impl Description {
    fn applied_to(self, mut here: Machine) -> Machine {
        if self == Self::default() {
            return here;
        }
        let page = self.page_size.unwrap_or(here.page);
        // The sysctl's default depends on the page size.
        let inherited_kb = if page == here.page {
            here.mlock_kb
        } else {
            Budget::default_mlock_kb(page)
        };
        here.page = page;
        here.cpus = self.cpus.unwrap_or(here.cpus);
        here.mlock_kb = self.mlock_kb.unwrap_or(inherited_kb);
        here.memlock = self.memlock.unwrap_or(here.memlock);
        (here.pinned_bytes, here.memory_bytes) = (0, u64::MAX);
        here
    }
}

pub(super) fn run(args: Args) -> Result<u8> {
    let machine = args.other.applied_to(Machine::current()?);
    let mut sizes = args.mmap_pages.unwrap_or_default();
    if let Some(watermark) = &args.watermark {
        sizes = sizes.parse_watermark(watermark)?;
    }
    let rings = args.rings.unwrap_or(machine.cpus) as usize;
    let driver = args.pmu.unwrap_or_else(default_driver);
    let plan = machine.draft(driver, rings, sizes, false)?;
    let report = Report::new(
        &machine,
        driver,
        &plan,
        Load {
            rate: args.rate,
            latency: args.latency,
        },
    );

    print(|out| match args.json {
        true => write_json(out, &report),
        false => write!(out, "{report}"),
    })?;
    Ok(if report.fits { 0 } else { EXIT_DOES_NOT_FIT })
}

/// The one that `record` would use here, or else the usual one for this architecture.
fn default_driver() -> Driver {
    let is_arm = cfg!(any(target_arch = "aarch64", target_arch = "arm"));
    probe::default_driver().unwrap_or(if is_arm { Driver::Etr } else { Driver::IntelPt })
}

fn parse_driver(text: &str) -> Result<Driver> {
    let name = text
        .trim()
        .trim_end_matches('/')
        .to_ascii_lowercase()
        .replace('-', "_");
    // As sysfs spells them: arm_spe_0, tmc_etr0, trbe3.
    match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_') {
        "intel_pt" | "pt" => Ok(Driver::IntelPt),
        "trbe" => Ok(Driver::Trbe),
        "etr" | "tmc_etr" => Ok(Driver::Etr),
        "spe" | "arm_spe" => Ok(Driver::Spe),
        "cs_etm" | "etm" | "coresight" => Err(Error::usage(
            "CoreSight's rules depend on its sink: name trbe or etr",
        )),
        _ => Err(Error::usage("the choices are intel_pt, trbe, etr and spe")),
    }
}

fn parse_page_size(text: &str) -> Result<PageSize> {
    let message = "a base page size is 4K, 16K or 64K; huge pages play no part in a perf mapping";
    PageSize::from_bytes(parse_bytes(text)?).ok_or_else(|| Error::usage(message))
}

fn parse_memlock(text: &str) -> Result<Memlock> {
    match text.trim().to_ascii_lowercase().as_str() {
        "unlimited" | "infinity" | "-1" => Ok(Memlock::Lifted("unlimited")),
        _ => parse_bytes(text).map(Memlock::Bytes),
    }
}

fn parse_rate(text: &str) -> Result<NonZeroU64> {
    let text = text.trim_end();
    let size = ["/s", "/S", "/sec"]
        .iter()
        .find_map(|unit| text.strip_suffix(unit));
    NonZeroU64::new(parse_bytes(size.unwrap_or(text))?)
        .ok_or_else(|| Error::usage("a rate must be above 0"))
}
