//! What `record` sets up, refuses and advises on the kernel's CoreSight and SPE drivers.

use aux_test_support::host;
use aux_test_support::lab::{Cpus, Kernel, Machine, Perf, Recording};

use crate::{COUNTED, ETR, SPE, TRBE, TWO_CPUS};
use aux_test_support::folder::Folder;

const NEWEST: Machine = Machine(Kernel::ArmNewest, Cpus::Counted);
const FUNCTIONS: [&str; 3] = ["alpha", "beta", "delta"];

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn spe_names_each_cpus_model_in_a_way_that_both_perfs_read() {
    let mut guest = TWO_CPUS.guest("spe=2 rate=200000");
    let second = "/sys/devices/system/cpu/cpu1/regs/identification/midr_el1";
    for (flags, midrs) in [
        ("", &[0x414f_d0c1, 0x410f_d440][..]),
        ("--per-thread", &[0x414f_d0c1]),
    ] {
        // One thread's event is on the first PMU, so it must not even start on the other CPU.
        let record = format!("taskset 1 aux-linux record -e arm_spe//u {flags} -- functions 4");
        let mixed = format!(
            "echo 0x00000000410fd440 >midr; unshare -m sh -c 'mount --bind midr {second}; {record}'"
        );
        guest.root(&mixed).ok();
        let folder = Folder::with(aux_test_support::host::binary(), &guest.get("perf.data"));
        host::stdout(&mut folder.command(host::binary(), "repair in -o repaired"));
        for file in ["in", "repaired"] {
            let recording = Recording::new(folder.read(file), TWO_CPUS.0.root());
            recording.assert_shows(&FUNCTIONS);
            let warnings = Perf::ALL.map(|perf| recording.warnings(perf)).concat();
            assert!(
                !warnings.contains("metadata") && !warnings.contains("MIDR"),
                "{warnings}"
            );
            let dump = recording.run_perf(Perf::Newest, "report -D").stdout;
            let listed = dump.lines().filter(|line| line.trim().starts_with("MIDR"));
            let listed = listed
                .map(|line| u64::from_str_radix(line.split_once("0x").unwrap().1, 16).unwrap());
            assert_eq!(listed.collect::<Vec<_>>(), midrs, "{flags} {file}");
        }
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn spe_gets_the_terms_and_periods_that_its_driver_takes() {
    for (machine, event, period) in [
        (NEWEST, SPE, 256),
        (NEWEST, "arm_spe_0/inv_data_src_filter=1/u", 256),
        (COUNTED, SPE, 1024),
    ] {
        let mut guest = machine.guest("rate=200000");
        guest
            .user(&format!(
                "aux-linux record -e {event} -c 256 -- functions 2"
            ))
            .ok();
        let recording = guest.recording("perf.data");
        assert_eq!(recording.attrs[0]["sample_period"], period);
        recording.assert_shows(&FUNCTIONS);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_trbe_that_writes_out_of_range_gets_a_ring_and_a_watermark_that_hold_trace() {
    let mut guest = COUNTED.bare_guest();
    // In this guest a page is 16 KiB.
    for sizes in ["-m,2", "-m,4", "-m,64 --watermark 16K"] {
        guest.load("errata=2");
        let output = guest
            .root(&format!(
                "aux-linux record -e {TRBE} --strict {sizes} -- spin 100"
            ))
            .ok();
        let (recording, written) = (guest.recording("perf.data"), guest.counters().written);
        recording.serials().assert_intact();
        assert!(written > 128 << 10, "{written}");
        // The workaround pads a page in each run.
        assert!(
            (written..3 * written).contains(&recording.trace_bytes()),
            "{sizes}"
        );
        output.says(&["raising the"]);
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_fifth_range_is_refused_on_four_pairs_of_comparators() {
    let mut guest = COUNTED.guest("");
    let mut record = |count| {
        let filters = vec!["filter alpha @ /bin/functions"; count].join(",");
        guest.user(&format!(
            "aux-linux record -e {TRBE} --filter '{filters}' -- functions 1"
        ))
    };
    record(4).ok();
    record(5).exits(2).says(&["5 were given, and cs_etm has 4"]);
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn a_firmware_lock_is_named_where_it_is_the_cause() {
    let mut guest = COUNTED.guest("sink=etr spe=0 locked=1");
    let words = ["firmware has locked the tracer of CPU 0 (TRCAUTHSTATUS is 0x88"];
    for (command, status) in [
        ("record -- spin 1", 125),
        ("record -a -- spin 1", 125),
        ("doctor >&2", 1),
    ] {
        guest
            .root(&format!("aux-linux {command}"))
            .exits(status)
            .says(&words);
    }
    // An ETE has the same value in that register, and traces all the same.
    guest.load("sink=trbe rate=0");
    let said = guest
        .root("aux-linux record -e cs_etm//u -- spin 1")
        .exits(125)
        .stderr;
    assert!(!said.contains("TRCAUTHSTATUS"), "{said}");
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn where_the_kernel_has_no_default_sink_the_etr_is_chosen() {
    for machine in Machine::ARM {
        let mut guest = machine.guest("sink=etr default_sink=0 rate=200000");
        for flags in ["", "--per-thread"] {
            let record =
                format!("aux-linux record -e cs_etm//u --flush-interval 0 {flags} -- functions 2");
            guest.user(&record).ok();
            guest.recording("perf.data").assert_shows(&FUNCTIONS);
        }
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn an_empty_recording_has_the_manuals_status_and_true_words() {
    let mut guest = COUNTED.guest("");
    let filtered =
        format!("aux-linux record -e {ETR} --filter 'filter alpha @ /bin/functions' -- spin 1");
    guest
        .user(&filtered)
        .exits(125)
        .says(&["the address filter may match nothing"]);

    guest.load("rate=0");
    for (flag, words) in [
        ("-S", "1 snapshot"),
        ("--snapshot-on-failure", "no snapshot held any trace"),
    ] {
        let record = format!(
            "aux-linux record -e {TRBE} {flag} -- sh -c 'kill -USR2 $PPID; sleep 0.05; kill -HUP $PPID; exec sleep 9'"
        );
        guest
            .user(&record)
            .exits(129)
            .says(&[words, "each snapshot was empty"]);
    }
}
