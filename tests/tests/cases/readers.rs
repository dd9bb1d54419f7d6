//! Checks of the reading commands that the x86 and Arm labs share.

use aux_test_support::lab::{Guest, Recording};

use aux_test_support::folder::{Folder, independent_chunks, kinds};

pub const PERF: &str = "perf record -q -N -B --no-bpf-event";
pub const OURS: &str = "aux-linux record";

/// What the guests' program `functions` runs.
pub const FUNCTIONS: &[&str] = &["alpha", "beta", "delta"];

/// Asserts that `inspect` and `extract` see what perf, the lab's own reader and
/// `linux-perf-data` do, and leaves the extracted trace in `out`.
pub fn assert_all_readers_agree(guest: &mut Guest) -> (Folder, Recording) {
    let recording = guest.recording("perf.data");
    let folder = Folder::with(aux_test_support::host::binary(), &guest.get("perf.data"));
    let report = folder.assert_agrees_with_perf("in");
    assert_eq!(report["truncated"], recording.truncations());
    assert_eq!(report["missing_bytes"], 0);
    assert_eq!(report["whole"], recording.truncations() == 0, "{report}");
    assert_eq!(
        kinds(&folder.json("repair in -o repaired"), "changes"),
        [""; 0]
    );

    let stored = independent_chunks(&folder.read("in"));
    assert_eq!(report["chunks"], stored.len());
    assert_eq!(
        report["trace_bytes"],
        stored.iter().map(Vec::len).sum::<usize>()
    );

    let manifest = folder.json("extract in -o out");
    let streams = manifest["streams"].as_array().unwrap().iter();
    let extracted =
        streams.map(|stream| folder.read(&format!("out/{}", stream["file"].as_str().unwrap())));
    assert!(extracted.eq(recording.runs().into_iter().map(|run| run.bytes)));
    (folder, recording)
}

/// Records `functions` with `recorder`, kills that once its trace is stored, and repairs the file.
pub fn kill_and_repair(guest: &mut Guest, recorder: &str) -> (Folder, Recording) {
    let workload = "functions 5; size=$(($(stat -c %s perf.data) + 600000)); \
        until [ $(stat -c %s perf.data) -gt $size ]; do spin 30; done; kill -KILL $PPID";
    guest
        .root(&format!(
            "rm -f perf.data; {recorder} -m 64,256K -- sh -c '{workload}'"
        ))
        .exits(137);
    let folder = Folder::with(aux_test_support::host::binary(), &guest.get("perf.data"));
    assert_eq!(folder.run("inspect --strict in").status.code(), Some(123));
    let report = folder.json("repair in -o repaired");
    assert_eq!(kinds(&report, "flaws").last(), Some(&"unfinished"));
    let recording = repaired(guest, &folder);
    (folder, recording)
}

/// Records `functions` to a pipe, and repairs the stream after a round trip through zstd.
pub fn pipe_and_repair(guest: &mut Guest, recorder: &str) -> (Folder, Recording) {
    let command = format!("set -o pipefail; {recorder} -o - -- functions 5 | cat >stream");
    guest.root(&command).ok();
    let folder = Folder::with(aux_test_support::host::binary(), &guest.get("stream"));
    let script = "set -o pipefail; zstd <in | zstd -dc | \"$0\" repair - -o repaired";
    aux_test_support::host::stdout(
        folder
            .command("bash", "-c")
            .arg(script)
            .arg(aux_test_support::host::binary()),
    );
    folder.text("inspect --strict repaired");
    let recording = repaired(guest, &folder);
    (folder, recording)
}

fn repaired(guest: &Guest, folder: &Folder) -> Recording {
    folder.assert_agrees_with_perf("repaired");
    let recording = Recording::new(folder.read("repaired"), guest.machine.0.root());
    assert_eq!(
        independent_chunks(&folder.read("repaired")).len(),
        recording.chunks.len()
    );
    recording
}
