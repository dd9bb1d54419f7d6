//! `aux-linux inspect`, and what every reading command says to bad input.

use std::process::Stdio;

use aux_test_support::folder::{Folder, independent_chunks, kinds};
use aux_test_support::synthetic::{Synthetic, TID};
use serde_json::json;

use crate::{binary, folder_with, folder_with_capture};

const TRUNCATED: u64 = 1;
const OVERWRITE: u64 = 2;
const PARTIAL: u64 = 4;
const COLLISION: u64 = 8;

fn strict_status(folder: &Folder) -> Option<i32> {
    folder.run("inspect --strict in").status.code()
}

#[test]
fn public_captures_give_their_known_figures() {
    for (name, pmu, figures) in [
        ("skylake", "intel_pt", [2, 149_968, 10, 0, 0]),
        ("pixel3-header-v0", "cs_etm", [1, 800, 7, 0, 0]),
        ("pixel5-truncated", "cs_etm", [3, 39_200, 3, 2, 0]),
        ("pixel7-no-payload", "cs_etm", [0, 0, 6, 0, 1_535_344]),
        ("fvp-trbe", "cs_etm", [1, 80, 7, 0, 0]),
        ("fvp-trbe-attr136", "cs_etm", [1, 488, 12, 0, 0]),
    ] {
        let Some(folder) = folder_with_capture(&format!("{pmu}/{name}.data")) else {
            return;
        };
        let report = folder.json("inspect in");
        let keys = [
            "chunks",
            "trace_bytes",
            "aux_records",
            "truncated",
            "missing_bytes",
        ];
        assert_eq!(
            keys.map(|key| report[key].as_u64().unwrap()),
            figures,
            "{name}"
        );
        assert_eq!(report["pmu"], pmu);
        assert_eq!(report["whole"], figures[3..] == [0, 0], "{name}");
        assert_eq!(folder.json("inspect -"), report, "{name} as a stream");
    }
}

#[test]
fn a_whole_trace_passes_strict_as_a_file_or_a_pipe() {
    let mut recording = Synthetic::pt();
    recording.config = 0x300e601;
    recording
        .trace(0, &[1; 13], 0)
        .trace(2, &[2; 64], COLLISION)
        .trace(0, &[3; 8], 0);
    for (format, bytes) in [("file", recording.file()), ("pipe", recording.pipe())] {
        let folder = folder_with(&bytes);
        let report = folder.json("inspect --strict in");
        assert_eq!(report["format"], format);
        assert_eq!(
            report["event"],
            "intel_pt/mtc,tsc,branch,mtc_period=3,psb_period=3/u"
        );
        let ring = |index: usize| {
            ["cpu", "chunks", "trace_bytes"].map(|key| report["rings"][index][key].clone())
        };
        assert_eq!([ring(0), ring(1)], [[0, 2, 24], [2, 1, 64]]);
        assert_eq!(kinds(&report, "gaps"), ["collision"]);
        assert_eq!(folder.json("inspect -"), report);
        assert!(folder.text("inspect in").contains("Whole: no ring loss"));
    }
}

#[test]
fn each_gap_is_listed_with_its_ring_position_and_time() {
    let mut recording = Synthetic::pt();
    recording
        .trace(1, &[1; 32], TRUNCATED)
        .trace(0, &[1; 8], 0)
        .announce(0, 0, PARTIAL);
    let folder = folder_with(&recording.kernel_record(2, 1, &[77, 9]).file());
    let report = folder.json("inspect in");
    let mut expected = json!([
        {"kind": "truncated", "cpu": 1, "position": 32, "time_ns": 1_000_000_000},
        {"kind": "partial", "cpu": 0, "position": 8, "time_ns": 1_002_000_000},
        {"kind": "lost_records", "cpu": 1, "position": 32, "time_ns": 1_003_000_000, "amount": 9},
    ]);
    for gap in expected.as_array_mut().unwrap() {
        (gap["earliest"], gap["latest"]) = (gap["position"].clone(), gap["position"].clone());
        gap["possible"] = false.into();
    }
    assert_eq!((&report["gaps"], &report["losses"]), (&expected, &json!(3)));
    assert_eq!(strict_status(&folder), Some(123));

    let text = folder.text("inspect in");
    let marks = |ring: &str| {
        let line = text
            .lines()
            .find(|line| line.starts_with(ring) && line.ends_with('|'));
        line.unwrap()[ring.len()..].replace(' ', "")
    };
    assert_eq!([marks("cpu0"), marks("cpu1")], ["|:P|", "|TL|"]);
}

#[test]
fn totals_stay_exact_when_gaps_outnumber_the_list() {
    let mut recording = Synthetic::pt();
    for _ in 0..10_050 {
        recording.announce(0, 0, COLLISION);
    }
    let report = folder_with(&recording.announce(0, 0, TRUNCATED).file()).json("inspect in");
    assert_eq!(
        [&report["collisions"], &report["unlisted_gaps"]],
        [10_050, 50]
    );
    assert_eq!(kinds(&report, "gaps").last(), Some(&"truncated"));
}

#[test]
fn the_suggested_ring_follows_the_rate() {
    let suggestion = |segment: usize| {
        let (mut recording, trace) = (Synthetic::pt(), vec![0; segment]);
        recording.trace(0, &trace, 0).trace(0, &trace, TRUNCATED);
        // The pause after a truncation must not lower the rate.
        recording.time += 1_000_000_000;
        let report = folder_with(&recording.trace(0, &trace, 0).file()).json("inspect in");
        assert_eq!(report["rings"][0]["bytes_per_second"], segment * 1000);
        report["suggested_aux_bytes"].as_u64().unwrap()
    };
    // A segment a millisecond, so ten of them pile up while the reader is 10 ms late.
    let (slow, fast) = (suggestion(8 << 10), suggestion(128 << 10));
    assert!(
        slow.is_power_of_two() && (80 << 10..=512 << 10).contains(&slow),
        "{slow}"
    );
    assert_eq!(fast, 16 * slow);
}

#[test]
fn trace_that_was_announced_but_not_stored_is_loss_except_in_snapshots() {
    for (flags, missing, status) in [(0, 100 + 200 + 400, 123), (OVERWRITE, 0, 0)] {
        let mut recording = Synthetic::pt();
        recording.announce(0, 100, flags).trace(0, &[1; 16], flags);
        recording.announce(0, 200, flags).trace(0, &[1; 16], flags);
        let folder = folder_with(&recording.announce(0, 400, flags).file());
        assert_eq!(folder.json("inspect in")["missing_bytes"], missing);
        assert_eq!(strict_status(&folder), Some(status));
    }
}

#[test]
fn a_threads_records_join_its_chunks_though_they_name_a_cpu() {
    let mut recording = Synthetic::etm4(2, &[0x10, 0x12]);
    recording.follow_thread().trace(1, &[1; 16], 0);
    let report = folder_with(&recording.file()).json("inspect --strict in");
    assert_eq!(report["rings"].as_array().unwrap().len(), 1);
    assert_eq!(report["rings"][0]["tid"], TID);
}

#[test]
fn damage_is_located_and_later_chunks_survive() {
    let mut recording = Synthetic::pt();
    let offset = recording.trace(0, &[1; 16], 0).killed().len();
    let mut bytes = recording.trace(0, &[2; 16], 0).trace(0, &[3; 16], 0).file();
    bytes[offset..offset + 8].fill(0xee);
    let folder = folder_with(&bytes);
    for input in ["in", "-"] {
        let report = folder.json(&format!("inspect {input}"));
        assert_eq!([&report["chunks"], &report["aux_records"]], [3, 2]);
        assert_eq!(kinds(&report, "flaws"), ["damaged"]);
        assert_eq!(report["flaws"][0]["offset"], offset);
        assert_eq!(report["flaws"][0]["dropped_bytes"], 64);
    }
    assert!(
        folder
            .text("inspect in")
            .contains(&format!("damaged at byte {offset}"))
    );
    assert_eq!(strict_status(&folder), Some(123));
}

#[test]
fn every_command_refuses_what_it_cannot_read_and_says_why() {
    let good = Synthetic::pt().file();
    let patched = |offset: usize, value: u64| {
        let mut bytes = good.clone();
        bytes[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
        bytes
    };
    let mut many_rings = Synthetic::pt();
    for cpu in 0..5000 {
        many_rings.announce(cpu, 8, 0);
    }
    for command in ["inspect", "extract -o out"] {
        folder_with(&many_rings.file()).assert_fails(
            &format!("{command} in"),
            125,
            "more than 4096 CPUs",
        );
    }
    for (bytes, phrase) in [
        (Vec::new(), "empty"),
        (
            b"#!/bin/sh\necho this is a script".to_vec(),
            "not perf.data",
        ),
        (b"\x28\xb5\x2f\xfd....".to_vec(), "zstd -dc"),
        (patched(0, u64::from_be_bytes(*b"PERFILE2")), "big-endian"),
        (Synthetic::new(&[]).record(68, &[]).file(), "no AUX event"),
        (good[..50].to_vec(), "cut at byte 50"),
        (patched(16, 0), "damaged at byte 16"),
        (patched(32, 144 << 40), "over the limit"),
        (patched(248, u64::MAX), "damaged at byte 240"),
        (patched(48, u64::MAX), "damaged at byte 40"),
        (
            Synthetic::new(&[3, 1, u32::MAX.into(), 0]).file(),
            "CoreSight header ends",
        ),
    ] {
        let folder = folder_with(&bytes);
        for command in [
            "inspect in",
            "inspect -",
            "extract in -o out",
            "repair - -o out",
        ] {
            folder.assert_fails(command, 125, phrase);
            assert!(!folder.path("out").exists(), "{command} left its output");
        }
    }
    folder_with(&good).assert_fails("inspect absent", 125, "cannot open \"absent\"");
}

#[test]
fn text_from_the_file_stays_text() {
    let hostile = "\x1b[2J\"\n";
    let folder = folder_with(&Synthetic::pt().text_feature(9, hostile).file());
    assert_eq!(folder.json("inspect in")["cpuid"], hostile);
    assert!(folder.text("inspect in").contains(r#"\u{1b}[2J\"\n"#));
}

#[test]
fn a_closed_output_keeps_the_status() {
    let folder = folder_with(&Synthetic::pt().trace(0, &[1; 8], TRUNCATED).file());
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command(binary(), "inspect --strict in");
    let output = command
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(123), &b""[..])
    );
}

#[test]
fn a_recording_in_each_released_format_opens_whole() {
    for (file, trace_bytes, gaps, snapshots) in [
        (
            &include_bytes!("../../../tests/fixtures/format-1.data")[..],
            13_800,
            &[][..],
            &[][..],
        ),
        (
            include_bytes!("../../../tests/fixtures/format-2.data"),
            4992,
            &["pause"],
            &[],
        ),
        (
            include_bytes!("../../../tests/fixtures/format-2-snapshots.data"),
            1520,
            &[],
            &["rare"],
        ),
        (
            include_bytes!("../../../tests/fixtures/format-2-crash.data"),
            488,
            &[],
            &[],
        ),
        (
            include_bytes!("../../../tests/fixtures/format-3.data"),
            1592,
            &[],
            &[],
        ),
    ] {
        let folder = folder_with(file);
        let report = folder.json("inspect --strict in");
        assert_eq!(report["trace_bytes"], trace_bytes);
        assert_eq!(kinds(&report, "gaps"), gaps);
        let listed = report["snapshot_list"].as_array().unwrap().iter();
        assert_eq!(Vec::from_iter(listed.map(|it| &it["name"])), snapshots);
        folder.text("extract in -o out");
        let extracted = folder.read("out/cpu0.bin");
        let mut rest = &extracted[..];
        for chunk in independent_chunks(file) {
            let kept = chunk.iter().zip(rest).take_while(|(a, b)| a == b).count();
            assert!([0; 7].starts_with(&chunk[kept..]), "only padding may go");
            rest = &rest[kept..];
        }
        assert!(rest.is_empty());
        assert_eq!(
            kinds(&folder.json("repair in -o repaired"), "changes"),
            [""; 0]
        );
    }
    // All of this one's trace is in samples, and those are compressed.
    let folder = folder_with(include_bytes!(
        "../../../tests/fixtures/format-3-compressed.data"
    ));
    assert_eq!(folder.json("inspect --strict in")["aux_samples"], 6);
    folder.text("extract in -o out");
    assert_eq!(folder.read("out/cpu0.bin").len(), 6 * 256);
}

#[test]
fn strict_fails_a_recording_with_no_trace() {
    assert_eq!(
        strict_status(&folder_with(&Synthetic::pt().file())),
        Some(123)
    );
}
