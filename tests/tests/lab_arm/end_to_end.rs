//! From the kernel's ring to stock decoders on another machine, with both page sizes.

use std::fs;

use aux_test_support::host;
use aux_test_support::lab::{Guest, Machine, Recording, User, board_binary};

use crate::cases::parity::{attr_differences, record_with_both};
use crate::cases::{Recorded, replay_script};
use crate::{COUNTED, ETR, NEW_TWO_CPUS, SPE, TRBE, TWO_CPUS, workload_for};
use aux_test_support::folder::Folder;

#[track_caller]
fn bundled(guest: &mut Guest, arguments: &str) -> Recording {
    // A flush's pause could hide a whole function.
    let record = "aux-linux record --flush-interval 0 --bundle symbols";
    let command = format!("rm -rf symbols; {record} {arguments}");
    guest.user(&command).ok();
    guest.bundled_recording("perf.data", "symbols")
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn perf_decodes_each_producer_from_the_file_and_the_bundle_alone() {
    let timed = "cs_etm/@tmc_etr0,timestamp/u";
    for machine in [TWO_CPUS, COUNTED, NEW_TWO_CPUS] {
        let mut guest = machine.bare_guest();
        for event in [TRBE, timed, "arm_spe_0/load_filter/"] {
            guest.load("rate=500000");
            let (command, functions) = workload_for(event);
            // Or else parent and child may race at the shared sink.
            let alone = if event == timed { "--lossless" } else { "" };
            let per_cpu = bundled(&mut guest, &format!("-e {event} {alone} -- {command}"));
            per_cpu.assert_shows(functions);
            per_cpu.serials().assert_intact();

            // perf 6.1 decodes no per-thread CoreSight with timestamps, not even its own.
            guest.load("rate=500000");
            let event = event.replace(",timestamp", "");
            let arguments = format!("-e {event} --per-thread -- functions 4");
            let per_thread = bundled(&mut guest, &arguments);
            per_thread.assert_shows(&["alpha", "beta", "delta"]);
            per_thread.serials().assert_intact();
        }
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn the_bundle_has_the_boards_vdso() {
    let recording = bundled(&mut COUNTED.guest(""), "--per-thread -- clock 5");
    recording.assert_shows(&["__kernel_clock_gettime"]);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn mixed_cores_and_other_trace_ids_decode() {
    let work = "sh -c 'taskset -c 0 spin 10; taskset -c 1 functions 4'";
    for (module, event) in [
        ("sink=etr tracers=ete,etm4", ETR),
        ("first_trace_id=3", ETR),
        ("first_trace_id=3", TRBE),
    ] {
        let mut guest = TWO_CPUS.guest(module);
        guest
            .root("echo 0 >/proc/sys/kernel/perf_event_paranoid")
            .ok();
        bundled(&mut guest, &format!("-e {event} -a -- {work}"))
            .assert_shows(&["spinning", "beta"]);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn attributes_and_auxtrace_info_are_those_of_perf() {
    for machine in Machine::ARM {
        let mut guest = machine.guest("");
        for event in [TRBE, ETR, "arm_spe_0/load_filter/u"] {
            for mode in ["", "--per-thread"] {
                let line = format!("-e {event} {mode} -m,512K");
                let both = record_with_both(&mut guest, User::Root, &line);
                let differences = attr_differences(&both);
                // perf leaves the watermark to the kernel, which takes a half.
                let watermark = &differences[0];
                assert!(watermark.starts_with("0 aux_watermark") && watermark.ends_with(" 0x0"));
                let others: &[&str] = match (event.starts_with("cs_etm"), mode) {
                    (false, _) => &[],
                    // Every record of ours names its CPU, so that each gap has one.
                    (true, "") => &["1 sample_type 0x10087 0x10007"],
                    (true, _) => &["0 sample_type 0x10083 0x10003"],
                };
                assert_eq!(differences[1..], *others, "{line}");
                let [ours, perfs] = both.map(|recording| recording.auxtrace_info);
                assert_eq!(as_perf_6_1_writes(ours), perfs, "{line}");
            }
        }
    }
}

/// We add each CoreSight tracer's `ts_source` and each SPE CPU's model, which later perfs
/// read and perf 6.1 skips.
fn as_perf_6_1_writes(info: Vec<u64>) -> Vec<u64> {
    const SPE: u64 = 4;
    if let [SPE, pmu_type, header_words, same_type, cpus, ref each @ ..] = info[..] {
        assert_eq!(
            (header_words, same_type, each.len() as u64),
            (4, pmu_type, 7 * cpus)
        );
        return vec![SPE, pmu_type, 0];
    }
    let (header, mut tracers) = info.split_at(4);
    let mut words = header.to_vec();
    while let [magic, cpu, count, rest @ ..] = tracers {
        let values;
        (values, tracers) = rest.split_at(*count as usize);
        words.extend([*magic, *cpu, count - 1]);
        words.extend(&values[..values.len() - 1]);
    }
    words
}

/// What comes out of our recording when the kernel's ring is fed with `stream`.
fn replayed(guest: &mut Guest, stream: &[u8]) -> Vec<u8> {
    guest.put("replay", stream);
    guest.load("sink=etr replay=/case/replay rate=1000000");
    let script = replay_script("--per-thread -m,64K --flush-interval 5ms --lossless");
    let recorded = Recorded::by(guest, User::Unprivileged, &script);
    let [run] = recorded.file.runs().try_into().unwrap();
    assert!(run.bytes == stream);
    run.bytes
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn trace_from_a_juno_comes_out_byte_for_byte() {
    let Some(snapshot) = host::capture("cs_etm/juno-uname") else {
        return;
    };
    for machine in Machine::ARM {
        let folder = Folder::with(aux_test_support::host::binary(), &[]);
        for file in fs::read_dir(&snapshot).unwrap().map(Result::unwrap) {
            let mut bytes = fs::read(file.path()).unwrap();
            if file.file_name() == "trace.bin" {
                bytes = replayed(&mut machine.guest(""), &bytes);
            }
            fs::write(folder.path(file.file_name().to_str().unwrap()), bytes).unwrap();
        }
        let listing = host::stdout(&mut folder.command("trc_pkt_lister", "-ss_dir . -logstdout"));
        assert_eq!(listing.matches("\tI_").count(), 57_581);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn trace_from_pixels_comes_out_byte_for_byte() {
    for (name, packets) in [("pixel3-header-v0", 58), ("pixel5-truncated", 23_609)] {
        let Some(path) = host::capture(&format!("cs_etm/{name}.data")) else {
            return;
        };
        let mut file = fs::read(path).unwrap();
        let chunks = Recording::new(file.clone(), "/".into()).chunks;
        let stream: Vec<u8> = chunks.iter().flat_map(|c| c.bytes.clone()).collect();
        let ours = replayed(&mut COUNTED.guest(""), &stream);

        // The decoder needs the phone's registers, so our bytes go back into its file.
        let mut rest = &ours[..];
        for chunk in chunks {
            let len = chunk.bytes.len();
            let at = file.windows(len).position(|bytes| bytes == chunk.bytes);
            file[at.unwrap()..][..len].copy_from_slice(rest.split_off(..len).unwrap());
        }
        assert_eq!(
            Folder::with(aux_test_support::host::binary(), &file).perf_etm_packets("in"),
            packets
        );
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn the_armv7_binary_records_past_four_gibibytes() {
    let binary = board_binary("armv7");
    for event in [TRBE, ETR, SPE] {
        let mut guest = COUNTED.guest("start_position=0xffff0000 rate=8000000");
        guest.install(&binary);
        assert_eq!(guest.get("bin/aux-linux")[4], 1, "not a 32-bit ELF file");
        let script = format!("RECORD -e {event} -m,256K --flush-interval 5ms -- functions 30");
        let recorded = Recorded::by(&mut guest, User::Unprivileged, &script);
        recorded.assert_accounted();
        assert_eq!(recorded.count("truncated"), 0);
        recorded.file.assert_shows(&["alpha", "delta"]);
        let last = recorded.file.aux_records.last().unwrap();
        assert!(last.position > (1 << 32) + (512 << 10), "{last:x?}");
    }
}
