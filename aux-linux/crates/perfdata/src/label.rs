//! The record that ends each of our snapshots, or says why a recording ended: a
//! [mark](crate::mark) with more before its trailer.
//!
//! perf finds a trailer from the record's end, so it passes over this too.

use std::time::Duration;

use aux_base::{Reason, Snapshot};
use aux_core::AuxFlags;
use aux_core::record::{Aux, Header, kind};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::encode::padded;
use crate::mark::{CODE_SHIFT, ENDING, LABEL, OURS};
use crate::sideband::Sideband;

pub const OF_SNAPSHOT: AuxFlags = AuxFlags(OURS | (LABEL as u64) << CODE_SHIFT);
pub const OF_ENDING: AuxFlags = AuxFlags(OURS | (ENDING as u64) << CODE_SHIFT);
const LONGEST_NAME: usize = 1024;
/// Each one's code is its place here, so they are only appended.
const REASONS: [Reason; 8] = [
    Reason::Request,
    Reason::End,
    Reason::Failure,
    Reason::Signal,
    Reason::Death,
    Reason::Call,
    Reason::SlowCall,
    Reason::StuckCall,
];

/// A name follows. What is not known is 0.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    aux: Aux,
    unix_nanos: u64,
    took_nanos: u64,
    late_nanos: u64,
    reason: u32,
    signal: i32,
    pid: u32,
    tid: u32,
}

pub fn write(flags: AuxFlags, snapshot: &Snapshot, records: &mut Sideband) {
    let nanos = |time: Option<Duration>| time.map_or(0, |time| time.as_nanos() as u64);
    let (pid, tid) = snapshot.thread.unwrap_or_default();
    let body = Body {
        aux: Aux {
            flags,
            ..Aux::default()
        },
        unix_nanos: snapshot.unix_nanos(),
        took_nanos: nanos(snapshot.took),
        late_nanos: nanos(snapshot.late),
        reason: REASONS
            .iter()
            .take_while(|other| **other != snapshot.reason)
            .count() as u32,
        signal: snapshot.signal.unwrap_or(0),
        pid,
        tid,
    };
    let name = &snapshot.name.as_bytes()[..snapshot.name.len().min(LONGEST_NAME)];
    records.record(kind::AUX, 0, body.as_bytes(), &padded(name));
}

/// `None` if the record is too short.
pub fn read(record: &[u8]) -> Option<Snapshot> {
    let (body, rest) = Body::read_from_prefix(record.get(size_of::<Header>()..)?).ok()?;
    let time = |nanos| (nanos != 0).then(|| Duration::from_nanos(nanos));
    let name = rest.split(|byte| *byte == 0).next()?;
    let mut snapshot = Snapshot::now(
        *REASONS
            .get(body.reason as usize)
            .unwrap_or(&Reason::Unknown),
    );
    snapshot.time = std::time::UNIX_EPOCH + Duration::from_nanos(body.unix_nanos);
    snapshot.thread = (body.pid != 0).then_some((body.pid, body.tid));
    snapshot.name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into();
    snapshot.signal = (body.signal != 0).then_some(body.signal);
    (snapshot.took, snapshot.late) = (time(body.took_nanos), time(body.late_nanos));
    Some(snapshot)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_keeps_the_code_that_stored_files_have() {
        let names = "request end failure signal death call slow_call stuck_call unknown";
        for (code, name) in names.split(' ').enumerate() {
            let mut snapshot = Snapshot::now(*REASONS.get(code).unwrap_or(&Reason::Unknown));
            assert_eq!(snapshot.reason.name(), name);
            (snapshot.thread, snapshot.name) = (Some((7, 8)), "a::b<é>".into());
            (snapshot.signal, snapshot.took) = (Some(11), Some(Duration::from_nanos(3)));
            let (mut out, attr, trailer) =
                (Vec::new(), &aux_core::Attr::new(8), Default::default());
            write(
                OF_SNAPSHOT,
                &snapshot,
                &mut Sideband {
                    out: &mut out,
                    attr,
                    trailer,
                },
            );
            assert_eq!(out[56..60], (code as u32).to_ne_bytes());
            assert_eq!(read(&out), Some(snapshot));
            assert_eq!(read(&out[..70]), None);
        }
    }
}
