//! Whether perf will be able to set the trace's clock against the kernel's.

use super::{Options, Target};
use crate::pmu::{Configured, Facts, Switches};
use crate::{Error, ErrorKind, Result};

/// PT's decoder tells a CPU's tasks apart by the times of their switches. With no way to
/// compare those with the TSC, it gives trace to the wrong tasks and says nothing.
pub(super) fn require_time_conversion(
    options: &Options,
    configured: &Configured,
    facts: &Facts,
) -> Result<()> {
    if configured.switches != Switches::All || facts.time.is_some_and(|time| time.mult != 0) {
        return Ok(());
    }
    let mut line = format!(
        "aux-linux record --per-thread -e {}",
        quoted(&configured.units[0].name)
    );
    let list = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    match &options.target {
        Target::Command => {}
        Target::Processes(ids) => line += &format!(" -p {}", list(ids)),
        Target::Threads(ids) => line += &format!(" -t {}", list(ids)),
        Target::Cpus(_) if options.command.is_empty() => line += " -p PID",
        Target::Cpus(_) => {}
    }
    if !options.command.is_empty() {
        line += " --";
    }
    for word in &options.command {
        line += &format!(" {}", quoted(&word.to_string_lossy()));
    }
    let message = format!(
        "this kernel does not convert the TSC to its own time, as when the TSC is unstable or a guest uses kvm-clock, \
         so perf would give a CPU's trace to the wrong tasks\n  \
         the term tsc=0 records whole CPUs all the same; a ring for each thread needs no time:\n  {line}"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// `word` as a shell would take it back.
fn quoted(word: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./,=@:+".contains(&byte);
    match !word.is_empty() && word.bytes().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
