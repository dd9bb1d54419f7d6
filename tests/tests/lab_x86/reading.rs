//! `inspect`, `extract` and `repair` on Intel PT recordings from a real kernel.

use aux_test_support::lab::Recording;

use crate::COUNTED;
use crate::cases::readers::{
    FUNCTIONS, OURS, PERF, assert_all_readers_agree, kill_and_repair, pipe_and_repair,
};
use aux_test_support::folder::{Folder, independent_chunks, kinds};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn inspect_agrees_with_perf_on_its_recordings_and_ours() {
    for recorder in [PERF, OURS] {
        for (module, mode, truncations) in [("", "", 0), ("burst_at=10000", "--per-thread", 1)] {
            let mut guest = COUNTED.guest(module);
            guest
                .root(&format!(
                    "{recorder} {mode} -m 64,64K -e intel_pt//u -- functions 20"
                ))
                .ok();
            assert_eq!(
                assert_all_readers_agree(&mut guest).1.truncations(),
                truncations
            );
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perf_decodes_its_own_killed_recording_only_after_repair() {
    let mut guest = COUNTED.guest("");
    let (folder, repaired) = kill_and_repair(&mut guest, &format!("{PERF} -e intel_pt//u"));
    assert_eq!(folder.perf("script --itrace=b -i in"), "");
    repaired.serials().assert_intact();
    repaired.killed().assert_shows(FUNCTIONS);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn our_killed_recording_decodes_after_repair() {
    let mut guest = COUNTED.guest("");
    let (_, repaired) = kill_and_repair(&mut guest, &format!("{OURS} -e intel_pt//u"));
    repaired.serials().assert_intact();
    repaired.killed().assert_shows(FUNCTIONS);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn piped_recordings_decode_after_repair() {
    for recorder in [PERF, OURS] {
        let mut guest = COUNTED.guest("");
        let (folder, repaired) = pipe_and_repair(&mut guest, &format!("{recorder} -e intel_pt//u"));
        repaired.assert_shows(FUNCTIONS);
        assert_eq!(repaired.trace_bytes(), guest.counters().written);
        if recorder == OURS {
            assert_eq!(
                independent_chunks(&folder.read("in")).len(),
                repaired.chunks.len()
            );
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn perfs_compressed_recordings_are_read_as_files_and_as_streams() {
    let mut guest = COUNTED.bare_guest();
    for output in ["-o packed", "-o - >packed"] {
        guest.load("");
        guest
            .root(&format!("{PERF} -z -e intel_pt//u {output} -- functions 5"))
            .ok();
        let folder = Folder::with(aux_test_support::host::binary(), &guest.get("packed"));
        let report = folder.json("inspect --strict in");
        assert_eq!(report["announced_bytes"], guest.counters().written);
        assert!(kinds(&folder.json("repair in -o plain"), "changes").contains(&"compression"));
        let plain = Recording::new(folder.read("plain"), guest.machine.0.root());
        assert!(!plain.record_counts.contains_key(&81));
        plain.assert_shows(FUNCTIONS);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_trace_in_perfs_samples_is_counted_and_extracted() {
    let mut guest = COUNTED.guest("rate=20000000");
    for fields in [
        "",
        "-d -W --phys-data -I --call-graph dwarf,64",
        "-g -R --sample-cpu -s",
    ] {
        let events = "-e '{intel_pt/psb_period=0/u,cpu-clock/period=500000/u}'";
        guest
            .root(&format!(
                "{PERF} --aux-sample=4096 {fields} {events} -- functions 3"
            ))
            .ok();
        let folder = Folder::with(aux_test_support::host::binary(), &guest.get("perf.data"));
        let samples = guest.recording("perf.data").record_counts[&9];
        let report = folder.json("inspect --strict in");
        assert!(
            samples > 10 && report["aux_samples"] == samples,
            "{samples}: {report}"
        );
        assert_eq!(report["trace_bytes"], samples * 4096);
        assert_eq!(report["snapshot"], false);

        let stream = &folder.json("extract in -o out")["streams"][0];
        let breaks: Vec<usize> = (1..samples).map(|sample| sample * 4096).collect();
        assert_eq!(stream["breaks"], serde_json::json!(breaks));
        let trace = folder.read(&format!("out/{}", stream["file"].as_str().unwrap()));
        let last = Folder::with(
            aux_test_support::host::binary(),
            &trace[trace.len() - 4096..],
        );
        assert!(last.libipt_packets("in") > 50);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_kcore_folder_is_repaired_with_its_image() {
    let mut guest = COUNTED.guest("");
    let script = format!(
        "{PERF} --kcore -e intel_pt//k -- dd if=/dev/urandom of=/dev/null bs=64k count=1 && \
         aux-linux repair perf.data -o fixed && aux-linux repair perf.data -o fixed && \
         diff -r perf.data/kcore_dir fixed/kcore_dir && test -s fixed.old/data && \
         ! find fixed -perm +077 | grep . && perf script -i fixed --itrace=b -F ip,sym | grep -q chacha"
    );
    guest.root(&script).ok();
}
