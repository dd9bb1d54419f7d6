//! Stock perf, libipt and OpenCSD on what `extract` and `repair` write.

use aux_test_support::folder::{Folder, kinds};
use aux_test_support::host;
use aux_test_support::synthetic::Synthetic;

use crate::{folder_with, folder_with_capture};

const RAW: u64 = 0x100;
const HW_ID: u32 = 21;

/// Five ETMv4 packets: A-Sync, Trace Info, Trace On and two atoms.
const ETM: &[u8] = b"\0\0\0\0\0\0\0\0\0\0\0\x80\x01\x00\x04\xf7\xf6";

/// `trace` in the formatter's frames, from the tracer `id`. It is filled up with atoms.
fn framed(id: u8, trace: &[u8]) -> Vec<u8> {
    let frame = |bytes: &[u8]| {
        let mut frame = [&[id << 1 | 1], bytes].concat();
        frame.resize(15, 0xf7);
        // Even bytes keep their low bits in the last one.
        let low_bits = (1..8).map(|pair| (frame[2 * pair] & 1) << pair).sum();
        (1..8).for_each(|pair| frame[2 * pair] &= !1);
        [frame, vec![low_bits]].concat()
    };
    trace.chunks(14).flat_map(frame).collect()
}

/// The packets in [`ETM`] once [`framed`].
const FRAMED_PACKETS: usize = 5 + 28 - ETM.len();

/// The packets, PAD aside, that libipt finds in the extracted folder `out`.
fn libipt_packets(folder: &Folder, rings: &[&str]) -> usize {
    let options = String::from_utf8(folder.read("out/libipt.args")).unwrap();
    let count = |ring| folder.libipt_packets(&format!("{} out/{ring}.bin", options.trim()));
    rings.iter().map(count).sum()
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn libipt_finds_perfs_packets_in_the_extracted_capture() {
    let Some(folder) = folder_with_capture("intel_pt/skylake.data") else {
        return;
    };
    folder.text("extract in -o out");
    folder.text("repair in -o repaired");
    folder.assert_agrees_with_perf("in");
    let dump = folder.perf("report -D -i repaired");
    let is_packet = |line: &&str| line.starts_with(".  ") && line.get(11..13) == Some(": ");
    let packets: Vec<_> = dump.lines().filter(is_packet).collect();
    assert_eq!(packets.len(), 86_631);
    // perf folds PAD bytes into the packet before, and libipt does not.
    let others = packets
        .iter()
        .filter(|line| !line.ends_with(" PAD"))
        .count();
    assert_eq!(libipt_packets(&folder, &["cpu0", "cpu3"]), others);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn packets_split_between_chunks_are_joined_for_libipt() {
    let Some(stream) = host::capture("intel_pt/stream.bin") else {
        return;
    };
    let (stream, mut recording) = (std::fs::read(stream).unwrap(), Synthetic::pt());
    for piece in stream.chunks(101) {
        recording.trace(0, piece, 0);
    }
    let folder = folder_with(&recording.file());
    folder.text("extract in -o out");
    std::fs::write(folder.path("out/original.bin"), stream).unwrap();
    let packets = libipt_packets(&folder, &["cpu0"]);
    assert!(packets > 1000);
    assert_eq!(packets, libipt_packets(&folder, &["original"]));
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn opencsd_and_perf_find_every_packet_of_the_coresight_captures() {
    // With their padding the FVP payloads list 22 and 380. The extra one is the
    // padding itself, which OpenCSD reports as an incomplete A-Sync.
    for (name, packets, perf_reads_it) in [
        ("pixel3-header-v0", 58, true),
        ("pixel5-truncated", 23_609, true),
        ("fvp-trbe", 21, false),
        ("fvp-trbe-attr136", 379, false),
    ] {
        let Some(folder) = folder_with_capture(&format!("cs_etm/{name}.data")) else {
            return;
        };
        folder.text("extract in -o out");
        assert_eq!(folder.opencsd_packets("out").len(), packets, "{name}");
        folder.text("repair in -o repaired");
        assert_eq!(folder.perf_etm_packets("repaired"), packets, "{name}");
        assert_eq!(folder.perf_etm_packets("in") > 0, perf_reads_it, "{name}");

        if name.starts_with("fvp") {
            let mut padded = folder.read("out/cpu0.bin");
            padded.resize(padded.len().next_multiple_of(8), 0);
            std::fs::write(folder.path("out/cpu0.bin"), padded).unwrap();
            let extra = folder.opencsd_packets("out").split_off(packets);
            assert!(matches!(&extra[..], [only] if only.contains("I_INCOMPLETE_EOT")));
        }
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_shared_sinks_frames_are_split_among_six_tracers() {
    let Some(trace) = host::capture("cs_etm/juno-uname/trace.bin") else {
        return;
    };
    let mut recording = Synthetic::etm4(1, &[0x10, 0x12, 0x14, 0x16, 0x18, 0x1a]);
    let folder = folder_with(&recording.trace(3, &std::fs::read(trace).unwrap(), 0).file());
    folder.text("extract in -o out");
    assert_eq!(folder.opencsd_packets("out").len(), 57_581);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn raw_coresight_decodes_after_a_kill_or_a_pipe() {
    for per_thread in [false, true] {
        let mut recording = Synthetic::etm4(1, &[0x10, 0x12]);
        if per_thread {
            recording.follow_thread();
        }
        recording.trace(1, ETM, RAW).trace(1, ETM, RAW);
        for bytes in [recording.killed(), recording.pipe(), recording.file()] {
            let folder = folder_with(&bytes);
            folder.text("repair - -o repaired");
            assert_eq!(
                ["in", "repaired"].map(|file| folder.perf_etm_packets(file)),
                [0, 10]
            );
            folder.text("extract - -o out");
            assert_eq!(folder.opencsd_packets("out").len(), 10);
        }
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_newer_perfs_coresight_decodes_with_the_ids_that_the_kernel_chose() {
    const UNUSED: u64 = 1 << 31;
    let mut recording = Synthetic::etm4(2, &[UNUSED | 0x10, UNUSED | 0x12, UNUSED | 0x14]);
    recording.attr_size = 136;
    // CPU 0 got the id that the header guesses for CPU 2.
    recording
        .kernel_record(HW_ID, 0, &[0x14])
        .kernel_record(HW_ID, 1, &[0x05]);
    recording.trace(1, &[framed(0x14, ETM), framed(0x05, ETM)].concat(), 0);
    let folder = folder_with(&recording.file());
    let report = folder.json("repair in -o repaired");
    assert_eq!(
        kinds(&report, "changes"),
        ["header_version", "attr_size", "index", "arch", "trace_ids"]
    );
    let packets = ["in", "repaired"].map(|file| folder.perf_etm_packets(file));
    assert_eq!(packets, [0, 2 * FRAMED_PACKETS]);
    folder.text("extract in -o out");
    assert_eq!(folder.opencsd_packets("out").len(), 2 * FRAMED_PACKETS);
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn etm3_and_ptm_snapshots_open() {
    for (etmidr, protocol) in [(0x4100_f250, "ETMV3"), (0x4100_f312, "PTM")] {
        let info = [
            3,
            1,
            8 << 32 | 1,
            0,
            0x3030_3030_3030_3030,
            0,
            4,
            0,
            0x10,
            0,
            etmidr,
        ];
        let async_packet = framed(0x10, b"\0\0\0\0\0\x80");
        let folder = folder_with(&Synthetic::new(&info).trace(0, &async_packet, 0).file());
        folder.text("extract in -o out");
        let mut lister = folder.command("trc_pkt_lister", "-ss_dir out/cpu0.snapshot -logstdout");
        let listing = host::stdout(&mut lister);
        assert!(
            listing.contains(&format!("printer {protocol} on Trace ID 0x10")),
            "{listing}"
        );
        assert!(listing.contains("Alignment Synchronisation"), "{listing}");
    }
}

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn a_newer_perfs_spe_gives_samples() {
    // A load at 0x401000 that retired, then its timestamp.
    let sample = b"\xb0\0\x10\x40\0\0\0\0\x80\x49\0\x52\x16\0\x71\0\0\0\x40\0\0\0\0";
    let mut recording = Synthetic::spe_v2(0x410f_d0c0);
    let folder = folder_with(&recording.trace(0, &sample.repeat(3), 0).file());
    assert_eq!(folder.json("repair in -o repaired")["pmu"], "arm_spe");
    let samples = |file| {
        let script = folder.perf(&format!("script --itrace=i1i -F ip -i {file}"));
        script.matches("401000").count()
    };
    assert_eq!(["in", "repaired"].map(samples), [0, 3]);
    assert_eq!(
        folder.json("inspect repaired")["cpuid"],
        "0x00000000410fd0c0"
    );
}
