//! `aux-linux repair`, judged by an independent reader. `decode_desk.rs` asks perf.

use aux_test_support::folder::{independent_chunks, kinds};
use aux_test_support::synthetic::Synthetic;

use crate::folder_with;

const CHUNKS: [[u8; 16]; 3] = [[1; 16], [2; 16], [3; 16]];

fn sample() -> Synthetic {
    let mut recording = Synthetic::pt();
    recording.text_feature(6, "x86_64");
    for chunk in CHUNKS {
        recording.trace(0, &chunk, 0).record(68, &[]);
    }
    recording
}

#[test]
fn each_repair_is_named_and_keeps_the_trace() {
    let mut newer = sample();
    newer.attr_size = 136;
    newer.record(84, &[0; 3]);
    // Killed between checkpoints, with the rest of the last block still zero.
    let mut checkpointed = sample().killed();
    checkpointed[48] = 56;
    checkpointed.resize(4096, 0);
    let mut bulky = sample();
    bulky.features.push((26, vec![1; 5 << 20]));

    for (bytes, flaws, changes) in [
        (sample().pipe(), &[][..], &["pipe", "index"][..]),
        (
            sample().killed(),
            &["unfinished"],
            &["data_size", "index", "cut", "arch"],
        ),
        (
            checkpointed,
            &["unfinished"],
            &["data_size", "index", "cut", "arch"],
        ),
        (
            newer.file(),
            &[],
            &["attr_size", "index", "dropped_records"],
        ),
        (bulky.file(), &[], &["index", "dropped_feature"]),
    ] {
        let folder = folder_with(&bytes);
        let report = folder.json("repair in -o out");
        assert_eq!(kinds(&report, "flaws"), flaws);
        assert_eq!(kinds(&report, "changes"), changes);
        assert_eq!(independent_chunks(&folder.read("out")), CHUNKS);
        assert!(folder.read("in") == bytes);

        folder.text("repair - -o streamed");
        assert_eq!(folder.read("streamed"), folder.read("out"));
        assert!(
            folder
                .text("repair out -o again")
                .contains("Nothing needed repair")
        );
        let gaps: &[&str] = if flaws.is_empty() { &[] } else { &["cut"] };
        let repaired = folder.json("inspect out");
        let losses = kinds(&repaired, "gaps")
            .into_iter()
            .filter(|kind| *kind != "collision");
        assert_eq!(losses.collect::<Vec<_>>(), gaps);
        assert_eq!(repaired["whole"], flaws.is_empty());
    }
}

#[test]
fn a_cut_chunk_is_dropped_and_stays_on_the_books() {
    let bytes = sample().trace(0, &[9; 200_000], 0).file();
    let folder = folder_with(&bytes[..150_000]);
    let report = folder.json("repair - -o out");
    let flaw = &report["flaws"][0];
    let end = flaw["offset"].as_u64().unwrap() + flaw["dropped_bytes"].as_u64().unwrap();
    assert_eq!((flaw["kind"].as_str(), end), (Some("cut"), 150_000));
    assert_eq!(independent_chunks(&folder.read("out")), CHUNKS);
    assert!(folder.read("out").len() < 2000);
    assert_eq!(folder.json("inspect out")["missing_bytes"], 200_000);
}

#[test]
fn attrs_that_follow_the_data_need_a_path() {
    let mut bytes = sample().file();
    let (attrs, offset) = (bytes[112..256].to_vec(), bytes.len() as u64);
    bytes[112..256].fill(0);
    bytes[24..32].copy_from_slice(&offset.to_le_bytes());
    let folder = folder_with(&[bytes, attrs].concat());
    folder.assert_fails("repair - -o out", 125, "give its path");
    folder.text("repair in -o out");
    assert_eq!(independent_chunks(&folder.read("out")), CHUNKS);
}

#[test]
fn the_input_is_never_replaced() {
    let bytes = sample().killed();
    let folder = folder_with(&bytes);
    std::os::unix::fs::symlink("in", folder.path("link")).unwrap();
    std::fs::write(folder.path("x"), "earlier").unwrap();
    std::fs::write(folder.path("x.old"), &bytes).unwrap();
    for arguments in ["in -o in", "in -o link", "link -o in", "x.old -o x"] {
        folder.assert_fails(&format!("repair {arguments}"), 2, "is the input");
    }
    for output in ["-", "."] {
        folder.assert_fails(&format!("repair in -o {output}"), 2, "not a regular file");
    }
    assert!(folder.read("in") == bytes && folder.read("x.old") == bytes);
}

#[test]
fn an_earlier_output_is_kept() {
    let folder = folder_with(&sample().killed());
    std::fs::write(folder.path("out"), "earlier").unwrap();
    std::fs::write(
        folder.path("no-aux"),
        Synthetic::new(&[]).record(68, &[]).file(),
    )
    .unwrap();
    std::fs::write(folder.path("out.old"), "earliest").unwrap();
    folder.assert_fails("repair no-aux -o out", 125, "no AUX event");
    assert_eq!(folder.read("out.old"), b"earliest");
    assert_eq!(folder.path("").read_dir().unwrap().count(), 4);
    assert_eq!(folder.read("out"), b"earlier");
    folder.text("repair in -o out");
    assert_eq!(folder.read("out.old"), b"earlier");
}

#[test]
fn an_spe_header_keeps_each_cpus_model() {
    let (pmu, magic) = (8, 0x1010_1010_1010_1010);
    let cpus = [
        [magic, 0, 4, 0x410f_d0c0, pmu, 1024, 0],
        [magic, 1, 4, 0x410f_d440, pmu + 1, 256, 0xaa],
    ];
    let header = |first: u64| [&[4, first, 4, pmu, 2], cpus.as_flattened()].concat();
    let stored: Vec<u8> = header(pmu)
        .iter()
        .flat_map(|word| word.to_ne_bytes())
        .collect();
    // A newer perf's, and ours.
    for first in [2, pmu] {
        let folder = folder_with(&Synthetic::new(&header(first)).trace(0, &[0; 8], 0).file());
        let report = folder.json("repair in -o out");
        assert_eq!(
            kinds(&report, "changes").contains(&"header_version"),
            first == 2
        );
        assert!(
            folder
                .read("out")
                .windows(stored.len())
                .any(|bytes| bytes == stored)
        );
        assert_eq!(folder.json("inspect out")["pmu"], "arm_spe");
    }
}
