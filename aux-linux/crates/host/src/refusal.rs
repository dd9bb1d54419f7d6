//! Why `perf_event_open` failed, and the least change that would allow it.

use aux_base::mention::CPUS;
use aux_core::{Attr, AttrFlags};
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
        Errno::INVAL | Errno::OPNOTSUPP | Errno::NOENT | Errno::NODEV | Errno::TOOBIG => (
            ErrorKind::Unsupported,
            "the driver does not accept these terms and modifiers here; try the event without terms".into(),
        ),
        Errno::MFILE => (ErrorKind::Io, format!("each traced thread takes two descriptors on each CPU; raise the hard limit (ulimit -Hn), or use {CPUS}")),
        _ => (ErrorKind::Io, "the kernel's log may say more".into()),
    }
}

fn refusal(errno: Errno, attr: &Attr, tid: Option<i32>) -> String {
    let Privilege { paranoid, capable } = Privilege::current();
    let (needed, what) = match tid {
        None => (0, "tracing whole CPUs"),
        Some(_) if !attr.flags.intersects(AttrFlags::EXCLUDE_KERNEL) => {
            (1, "tracing the kernel (/u alone would not)")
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
    } else if capable {
        "a security module or kernel lockdown forbids it".into()
    } else {
        "the task is another user's or not dumpable, or a term such as pa_enable is privileged; either needs CAP_PERFMON".into()
    }
}
