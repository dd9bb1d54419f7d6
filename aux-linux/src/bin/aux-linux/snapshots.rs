//! A snapshot, in words and in JSON.

use std::time::Duration;

use aux_base::Nanos;
use aux_linux::{Reason, Snapshot};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct SnapshotReport<'a> {
    reason: &'static str,
    unix_time_ns: u64,
    pid: Option<u32>,
    tid: Option<u32>,
    name: &'a str,
    signal: Option<i32>,
    took_ns: Option<u64>,
    late_ns: Option<u64>,
}

fn nanos(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_nanos() as u64)
}

pub(super) fn report(snapshot: &Snapshot) -> SnapshotReport<'_> {
    let (pid, tid) = snapshot.thread.unzip();
    SnapshotReport {
        reason: snapshot.reason.name(),
        unix_time_ns: snapshot.unix_nanos(),
        pid,
        tid,
        name: &snapshot.name,
        signal: snapshot.signal,
        took_ns: nanos(snapshot.took),
        late_ns: nanos(snapshot.late),
    }
}

/// The same on x86 and Arm.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
                       CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub(super) fn describe(snapshot: &Snapshot) -> String {
    let ((pid, tid), name) = (snapshot.thread.unwrap_or_default(), &snapshot.name);
    let number = snapshot.signal.unwrap_or(0);
    let signal = match SIGNALS.split(' ').nth((number as usize).wrapping_sub(1)) {
        Some(name) => format!("SIG{name}"),
        None if number == 0 => "a signal".into(),
        None => format!("signal {number}"),
    };
    let took = Nanos(nanos(snapshot.took).unwrap_or(0));
    let mut text = match snapshot.reason {
        Reason::Request => "on request".into(),
        Reason::End => "at the end".into(),
        Reason::Failure => format!("process {pid} ({name:?}) failed"),
        Reason::Signal => format!("{signal} ended the recording"),
        Reason::Death => format!("process {pid} ({name:?}) died of {signal}"),
        Reason::Call => format!("process {pid} called {name:?}"),
        Reason::SlowCall if snapshot.took.is_none() => {
            format!("process {pid} may have been slow in {name:?}")
        }
        Reason::SlowCall => format!("process {pid} took {took} for {name:?}"),
        Reason::StuckCall => format!("process {pid} had been {took} in {name:?}, with no return"),
        _ => "for a reason that needs a later aux-linux".into(),
    };
    if tid != pid {
        text += &format!(", in thread {tid}");
    }
    if let Some(late) = nanos(snapshot.late) {
        text += &format!("; the trace ends about {} later", Nanos(late));
    }
    text
}
