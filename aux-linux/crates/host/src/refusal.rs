//! Why `perf_event_open` failed, and the least change that would allow it.

use aux_base::mention::CPUS;
use aux_core::{Attr, AttrFlags, SampleType};
use rustix::io::Errno;

use super::{Privilege, kernel_failure, under_seccomp};
use aux_base::{Error, ErrorKind};

const SECCOMP: &str = "a seccomp filter, such as a container's, blocks perf_event_open; allow that call, or add CAP_PERFMON to the container";

/// Explains a failure of `perf_event_open`.
pub fn open_failed(
    errno: Errno,
    name: &str,
    attr: &Attr,
    tid: Option<i32>,
    cpu: Option<u32>,
) -> Error {
    let (kind, why) = why_not_opened(errno, attr, tid);
    let place = cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
    kernel_failure(
        kind,
        format!("cannot open {name:?}{place}: {errno}\n  {why}"),
    )
    .caused_by(errno)
}

/// The cause of a failure of `perf_event_open`, with its remedy.
pub fn why_not_opened(errno: Errno, attr: &Attr, tid: Option<i32>) -> (ErrorKind, String) {
    match errno {
        Errno::ACCESS | Errno::PERM => (ErrorKind::Permission, refusal(errno, attr, tid)),
        Errno::BUSY => (
            ErrorKind::Busy,
            "another tracer holds this PMU, which serves one at a time; stop the other recording".into(),
        ),
        Errno::NOSYS if under_seccomp() => (ErrorKind::Permission, SECCOMP.into()),
        Errno::NOSYS => (
            ErrorKind::Unsupported,
            "perf_event_open does not exist here: the kernel lacks CONFIG_PERF_EVENTS, or a sandbox or emulator hides it".into(),
        ),
        Errno::INVAL | Errno::OPNOTSUPP | Errno::NOENT | Errno::NODEV | Errno::TOOBIG => {
            (ErrorKind::Unsupported, unsupported(errno, attr).into())
        }
        Errno::NOSPC => (ErrorKind::Unsupported, "the CPU has no breakpoint left; name fewer".into()),
        Errno::OVERFLOW => (ErrorKind::Usage, "the call graph is deeper than kernel.perf_event_max_stack".into()),
        Errno::MFILE => (ErrorKind::Io, format!("each traced thread takes a descriptor for each event on each CPU; raise the hard limit (ulimit -Hn), or use {CPUS}")),
        _ => (ErrorKind::Io, "the kernel's log may say more".into()),
    }
}

/// The likeliest of the things that `attr` asks for.
fn unsupported(errno: Errno, attr: &Attr) -> &'static str {
    let has = |flags| attr.flags.intersects(flags);
    if attr.aux_action != 0 {
        "aux-action needs Linux 6.13 for Intel PT and 6.16 for CoreSight; on an older one, use an address filter"
    } else if has(AttrFlags::AUX_OUTPUT) {
        "aux-output needs a CPU with PEBS via PT, such as Tremont or Gracemont, and a precise event, as in cycles/aux-output/ppp"
    } else if attr.sample_type.contains(SampleType::BRANCH_STACK) {
        "only hardware events can list branches, and only on a CPU that records them; perf makes them from trace with --itrace=L"
    } else if has(AttrFlags::PRECISE_1 | AttrFlags::PRECISE_2) {
        "this event cannot be so precise here; the modifier P takes the best that there is"
    } else if attr.bp_type != 0 {
        "a breakpoint has 1, 2, 4 or 8 bytes and is aligned to them; on x86 it is w, rw or x"
    } else if errno == Errno::NOENT {
        "this CPU does not have that event, or its cgroup has no perf_event controller"
    } else {
        "the driver does not accept these terms and modifiers here, or not in this group; try the event alone, without terms"
    }
}

fn refusal(errno: Errno, attr: &Attr, tid: Option<i32>) -> String {
    let Privilege { paranoid, capable } = Privilege::current();
    let (needed, what) = match tid {
        None => (0, "tracing whole CPUs"),
        Some(_) if !attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL) => {
            (1, "tracing the kernel (/u alone would not)")
        }
        Some(_) if attr.sample_type.contains(SampleType::PHYS_ADDR) => {
            (1, "recording physical addresses")
        }
        Some(_) => (2, "tracing"),
    };
    // The paranoid checks answer EACCES; container runtimes' filters answer EPERM.
    if errno == Errno::PERM && under_seccomp() {
        SECCOMP.into()
    } else if paranoid > needed && !(capable && paranoid <= 2) {
        format!(
            "perf_event_paranoid is {paranoid}, and {what} needs {needed} or less: run as root, or `sysctl kernel.perf_event_paranoid={needed}`"
        )
    } else if attr.flags.contains(AttrFlags::NAMESPACES) && !capable {
        "recording namespaces needs CAP_PERFMON".into()
    } else if attr.sample_type.contains(SampleType::RAW) && !capable {
        "a tracepoint's fields need CAP_PERFMON, or `sysctl kernel.perf_event_paranoid=-1`".into()
    } else if capable {
        "a security module or kernel lockdown forbids it".into()
    } else {
        "the task is another user's or not dumpable, or a term such as pa_enable is privileged; either needs CAP_PERFMON".into()
    }
}
