//! Each kind of gap, in words.

use aux_core::GapKind;

use aux_base::Bytes;
use aux_base::counted;

/// "2 flush pauses: …", for `count` gaps whose amounts add up to `amount`.
pub(super) fn describe(kind: GapKind, count: u64, amount: u64) -> String {
    let (bytes, micros) = (Bytes(amount), amount / 1000);
    let (noun, meaning): (_, &str) = match kind {
        GapKind::Truncated => ("truncation", "tracing stopped for want of room"),
        GapKind::RingFull => (
            "full ring",
            "tracing may have stopped, with no record of it from the kernel",
        ),
        GapKind::LostRecords => (
            "sideband overflow",
            &format!(
                "{} lost, which may hide other gaps",
                counted(amount, "record")
            ),
        ),
        GapKind::Partial => (
            "partial segment",
            "the source reported a hole or a damaged record",
        ),
        GapKind::Collision => (
            "collision",
            "routine for this hardware, and not counted as loss",
        ),
        GapKind::Overrun => (
            "overrun",
            &format!("the kernel's head was impossible, and {bytes} were skipped"),
        ),
        GapKind::WriteFailed => (
            "failed write",
            &format!("{bytes} of trace did not reach the output"),
        ),
        GapKind::FlushPause => (
            "flush pause",
            &format!("tracing was off for {micros} µs in all while the sink was emptied"),
        ),
        GapKind::CpuOffline => (
            "CPU absence",
            "a CPU that goes offline may take its last trace with it, and runs untraced for a moment on its return",
        ),
        GapKind::Restart => (
            "restart",
            "the data ring may have dropped word of a stop, so tracing was stopped and started",
        ),
        GapKind::Untraced => (
            "silent stop",
            "the kernel had a task's event off while it ran",
        ),
        GapKind::SinkRace => (
            "possible sink race",
            "CPUs met at the sink, which may have dropped trace or repeated it",
        ),
        GapKind::Detached => (
            "detached process",
            "tracing stopped at a setuid, setgid or unreadable program, or under step// a 32-bit one",
        ),
        GapKind::Unattached => (
            "incomplete attachment",
            "some threads, children or CPUs may be missing from the trace",
        ),
        GapKind::Cut => (
            "cut",
            "the recording was cut short or damaged before it was repaired",
        ),
        GapKind::Pause => (
            "pause",
            "tracing was off for a snapshot or on request, so the trace breaks there",
        ),
        GapKind::Forgotten => (
            "short history",
            "the oldest trace of a snapshot may lack its names and mappings",
        ),
        GapKind::LostSamples => (
            "sample overflow",
            &match amount {
                0 => "a snapshot lacks the samples of its oldest trace".into(),
                _ => format!(
                    "{} lost beside the trace, which has no hole for it",
                    counted(amount, "sample")
                ),
            },
        ),
        _ => (kind.name(), "trace may be missing"),
    };
    format!("{}: {meaning}", counted(count, noun))
}
