//! The readers on what other recorders write, and on what befalls files.

use aux_test_support::folder::{independent_chunks, kinds};
use aux_test_support::synthetic::Synthetic;

use crate::folder_with;

const CHUNKS: [[u8; 16]; 3] = [[1; 16], [2; 16], [3; 16]];

fn three_chunks() -> Synthetic {
    let mut recording = Synthetic::pt();
    CHUNKS
        .iter()
        .for_each(|chunk| _ = recording.trace(0, chunk, 0));
    recording
}

/// A pipe stream's records, up to its first chunk, and the rest.
fn records_of(stream: &[u8]) -> (Vec<&[u8]>, &[u8]) {
    let (mut records, mut rest) = (Vec::new(), &stream[16..]);
    while rest[0] != 71 {
        records.extend(rest.split_off(..usize::from(u16::from_le_bytes([rest[6], rest[7]]))));
    }
    (records, rest)
}

#[test]
fn a_streams_event_may_be_described_anywhere_before_the_kernels_first_record() {
    let stream = three_chunks().pipe();
    let (records, rest) = records_of(&stream);
    for place in 0..records.len() - 1 {
        let mut records = records.clone();
        records[..=place].rotate_left(1);
        let folder = folder_with(&[&stream[..16], &records.concat(), rest].concat());
        assert_eq!(folder.json("inspect --strict -")["chunks"], 3, "{place}");
        folder.text("repair - -o out");
        assert_eq!(independent_chunks(&folder.read("out")), CHUNKS, "{place}");
    }
}

/// 5,000 AUX records, one of them truncated, which unpack to more than a reader holds at once.
fn compressed(kind: u32, piece: usize) -> Synthetic {
    let mut inner = Synthetic::default();
    (0..5000).for_each(|index| _ = inner.announce(0, 8, u64::from(index == 4321)));
    let mut recording = Synthetic::pt();
    recording
        .compressed(kind, piece, &inner.records)
        .chunk(0, 0, &[1; 40_000]);
    recording
        .features
        .push((27, [0_u32, 1, 1, 5, 1 << 20].map(u32::to_le_bytes).concat()));
    recording
}

#[test]
fn both_kinds_of_compressed_record_are_read_wherever_they_are_cut() {
    for (kind, piece) in [(81, 60_000), (81, 7), (83, 60_000), (83, 13)] {
        let recording = compressed(kind, piece);
        for bytes in [recording.file(), recording.pipe()] {
            let folder = folder_with(&bytes);
            assert!(kinds(&folder.json("repair in -o out"), "changes").contains(&"compression"));
            for input in ["in", "-", "out"] {
                let report = folder.json(&format!("inspect {input}"));
                assert_eq!([&report["aux_records"], &report["truncated"]], [5000, 1]);
                assert_eq!(kinds(&report, "flaws"), [""; 0]);
            }
            assert_eq!(independent_chunks(&folder.read("out")), [[1; 40_000]]);
        }
    }
}

#[test]
#[ignore = "needs the newest perf: .ci/run decode"]
fn the_newest_perf_reads_those_compressed_records_as_we_do() {
    for kind in [81, 83] {
        let folder = folder_with(&compressed(kind, 60_000).file());
        let mut perf = aux_test_support::lab::Perf::Newest.command();
        let stats = aux_test_support::host::stdout(
            perf.args(["report", "--stats", "-i"])
                .arg(folder.path("in")),
        );
        let aux = stats.lines().find(|line| line.contains("AUX events:"));
        assert!(aux.is_some_and(|line| line.contains(" 5000 ")), "{stats}");
    }
}

#[test]
fn corrupt_compressed_records_are_reported_and_the_trace_is_still_read() {
    let mut recording = compressed(83, 1000);
    let start = Synthetic::pt().records.len();
    recording.records[start + 16..][..4].fill(0xee);
    let report = folder_with(&recording.file()).json("inspect in");
    assert_eq!(
        (kinds(&report, "flaws")[0], &report["chunks"]),
        ("damaged", &1.into())
    );
}

#[test]
fn bytes_after_a_finished_file_are_reported() {
    let file = three_chunks().file();
    let folder = folder_with(&[&file[..], &file].concat());
    for command in [
        "inspect in",
        "inspect -",
        "extract in -o raw",
        "repair in -o out",
    ] {
        let flaw = &folder.json(command)["flaws"][0];
        assert_eq!(
            [&flaw["offset"], &flaw["dropped_bytes"]],
            [file.len(); 2],
            "{command}"
        );
    }
}

#[test]
fn a_chunk_with_a_wrong_size_costs_no_other() {
    let killed = three_chunks().killed();
    let size_at = killed
        .windows(16)
        .position(|bytes| bytes == CHUNKS[0])
        .unwrap()
        - 40;
    for (size, input) in [
        (1_u64 << 50, "-"),
        (1 << 50, "in"),
        (1 << 30, "in"),
        (16 + 72, "in"),
    ] {
        let mut bytes = killed.clone();
        bytes[size_at..][..8].copy_from_slice(&size.to_le_bytes());
        let folder = folder_with(&bytes);
        let report = folder.json(&format!("repair {input} -o out"));
        assert_eq!(kinds(&report, "flaws"), ["damaged", "unfinished"], "{size}");
        assert_eq!(
            independent_chunks(&folder.read("out")),
            CHUNKS[1..],
            "{size}"
        );
    }
}

#[test]
fn with_no_file_named_the_readers_take_perf_data() {
    let folder = folder_with(b"");
    std::fs::write(folder.path("perf.data"), three_chunks().file()).unwrap();
    for command in ["inspect --strict", "extract -o raw", "repair -o out"] {
        assert!(folder.text(command).contains("48 B"), "{command}");
    }
}

#[test]
fn a_repair_with_no_trace_displaces_nothing() {
    let folder = folder_with(&Synthetic::pt().killed());
    std::fs::write(folder.path("out"), "earlier").unwrap();
    folder.assert_fails("repair in -o out", 0, "is left as it was");
    assert_eq!(folder.read("out"), b"earlier");
    assert_eq!(folder.path("").read_dir().unwrap().count(), 2);
}
