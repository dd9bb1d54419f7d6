//! `aux-linux extract`.

use std::os::unix::fs::MetadataExt;

use aux_test_support::folder::kinds;
use aux_test_support::synthetic::{Synthetic, TID};
use serde_json::{Value, json};

use crate::folder_with;

#[test]
fn each_rings_bytes_come_out_without_padding() {
    let mut recording = Synthetic::pt();
    let mut expected = [Vec::new(), Vec::new()];
    for len in (1..=17).chain([300_001, 3]) {
        for (cpu, expected) in (0..).zip(&mut expected) {
            // Trace that ends in zeros must not be taken for padding.
            let trace: Vec<u8> = (0..len)
                .rev()
                .map(|left| (left / 2 * (cpu + 3)) as u8)
                .collect();
            recording.trace(cpu, &trace, 0);
            expected.extend(trace);
        }
    }
    for (bytes, input) in [(recording.file(), "in"), (recording.pipe(), "-")] {
        let folder = folder_with(&bytes);
        let manifest = folder.json(&format!("extract {input} -o new/out"));
        assert!(
            [
                folder.read("new/out/cpu0.bin"),
                folder.read("new/out/cpu1.bin")
            ] == expected
        );
        assert_eq!(manifest["streams"][1]["bytes"], expected[1].len());
        assert_eq!(manifest["streams"][1]["breaks"], json!([]));
        let stored: Value = serde_json::from_slice(&folder.read("new/out/manifest.json")).unwrap();
        assert_eq!(stored, manifest);
    }
}

#[test]
fn a_chunk_that_does_not_continue_the_last_is_marked() {
    let mut recording = Synthetic::pt();
    recording
        .follow_thread()
        .trace(0, b"first", 0)
        .announce(0, 0, 1);
    let folder = folder_with(&recording.chunk(0, 4096, b"a second").file());
    assert_eq!(
        folder.json("extract in -o out")["streams"][0]["breaks"],
        json!([5])
    );
    assert_eq!(folder.read(&format!("out/tid{TID}.bin")), b"firsta second");
}

#[test]
fn a_cut_chunk_is_left_out() {
    for cut_cpu in [0, 1] {
        let mut recording = Synthetic::pt();
        let bytes = recording
            .trace(0, b"whole", 0)
            .trace(cut_cpu, &[7; 100], 0)
            .killed();
        let folder = folder_with(&bytes[..bytes.len() - 20]);
        let manifest = folder.json("extract - -o out");
        assert_eq!(kinds(&manifest, "flaws"), ["cut", "unfinished"]);
        assert_eq!(folder.read("out/cpu0.bin"), b"whole");
        assert!(!folder.path("out/cpu1.bin").exists());
    }
}

#[test]
fn libipt_gets_the_cpu_and_its_clocks() {
    let info = [
        1, 8, 31, 99, 5, 1, 0x400, 0x800, 0, 0, 1, 0x200, 0x3c000, 100, 2, 2, 12, 0,
    ];
    let mut recording = Synthetic::new(&info);
    recording.config = 0x300e601;
    let folder = folder_with(&recording.text_feature(9, "GenuineIntel,6,78,3").file());
    assert_eq!(folder.json("extract in -o out")["libipt"]["time_mult"], 99);
    assert_eq!(
        String::from_utf8(folder.read("out/libipt.args")).unwrap(),
        "--cpu 6/78/3 --mtc-freq 3 --nom-freq 12 --cpuid-0x15.eax 2 --cpuid-0x15.ebx 100\n"
    );
}

#[test]
fn no_file_is_overwritten() {
    let folder = folder_with(&Synthetic::pt().trace(0, b"trace", 0).file());
    folder.text("extract in -o out");
    folder.assert_fails("extract in -o out", 2, "already holds");

    std::fs::write(folder.path("cpu0.bin"), "precious").unwrap();
    folder.assert_fails("extract in -o .", 125, "cpu0.bin");
    assert_eq!(folder.read("cpu0.bin"), b"precious");
}

#[test]
fn loss_is_told_and_the_trace_stays_private() {
    const TRUNCATED: u64 = 1;
    let mut recording = Synthetic::pt();
    let folder = folder_with(
        &recording
            .trace(0, &[1; 8], TRUNCATED)
            .trace(0, &[2; 8], 0)
            .file(),
    );
    let said = folder.text("extract in -o $out");
    assert!(
        said.contains("has 1 loss;") && said.contains(" '$out/cpu0.bin'"),
        "{said}"
    );
    let mode = folder.path("$out/cpu0.bin").metadata().unwrap().mode();
    assert_eq!(mode & 0o777, 0o600);
}
