//! What `record` and `doctor` make of hardware that only a made-up sysfs describes.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::binary;

/// No PMU has this number, so an event that passes our own checks fails to open.
const COMMON: [(&str, &str); 1] = [("type", "4000")];
const ETM4: &[(&str, &str)] = &[
    ("nr_addr_filters", "8"),
    ("format/sinkid", "config2:0-31"),
    ("cpu0/trcidr/trcidr0", "0x28000ea1"),
    ("cpu0/trcidr/trcidr1", "0x4100f403"),
    ("cpu0/trcidr/trcidr2", "0x488"),
    ("cpu0/trcidr/trcidr4", "0x11170004"),
    ("cpu0/trcidr/trcidr8", "0x0"),
    ("cpu0/mgmt/trcauthstatus", "0xcc"),
];
const SPE: &[(&str, &str)] = &[
    ("format/ts_enable", "config:0"),
    ("format/inv_data_src_filter", "config4:0-63"),
    ("caps/min_interval", "1024"),
];

struct Machine(TempDir);

impl Machine {
    /// Later files replace earlier ones.
    fn with(pmu: &str, files: &[&[(&str, &str)]]) -> Self {
        let root = TempDir::new().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("devices/system/cpu/online", "0");
        for (name, text) in COMMON.into_iter().chain(files.concat()) {
            write(&format!("bus/event_source/devices/{pmu}/{name}"), text);
        }
        Self(root)
    }

    /// All that a shell line prints, in which `$0` is the program.
    fn says(&self, line: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).arg(binary()).current_dir(&self.0);
        let output = shell.env("SYSFS_PATH", self.0.path()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    #[track_caller]
    fn assert_says(&self, line: &str, phrase: &str) -> String {
        let said = self.says(line);
        assert!(said.contains(phrase), "no {phrase:?} in:\n{said}");
        said
    }

    fn pmu_report(&self) -> Value {
        let report: Value = serde_json::from_str(&self.says("$0 doctor --json")).unwrap();
        report["pmus"][0].clone()
    }
}

#[test]
fn an_etm_has_as_many_filters_as_its_comparators_allow() {
    let record = |filter: &str, count| {
        let filters = vec![filter; count].join(",");
        format!("$0 record --filter '{filters}' -- true")
    };
    let (range, start) = ("filter 0x1000 / 0x10", "start 0x1000");
    let four = Machine::with("cs_etm", &[ETM4]);
    four.assert_says(&record(range, 5), "5 were given, and cs_etm has 4;");
    four.assert_says(&record(range, 4), "cannot open");
    four.assert_says(&record(start, 8), "cannot open");
    assert_eq!(four.pmu_report()["address_filters"], 4);
    let one = Machine::with("cs_etm", &[ETM4, &[("cpu0/trcidr/trcidr4", "0x1")]]);
    one.assert_says(&record(start, 3), "has 2 start and stop addresses");
    one.assert_says("$0 doctor", "with 1 address filter\n");
    let none = Machine::with("cs_etm", &[ETM4, &[("cpu0/trcidr/trcidr4", "0x0")]]);
    none.assert_says(&record(start, 1), "no address filters");
}

#[test]
fn doctor_names_a_firmware_lock_but_not_on_an_ete() {
    let off = &[("cpu0/mgmt/trcauthstatus", "0x88")];
    let locked = Machine::with("cs_etm", &[ETM4, off]);
    locked.assert_says(
        "$0 doctor",
        "locked the tracer of CPU 0 (TRCAUTHSTATUS is 0x88",
    );
    assert!(locked.pmu_report()["firmware_lock"].is_string());
    for files in [
        &[ETM4][..],
        &[ETM4, off, &[("cpu0/mgmt/trcdevarch", "0x47705a13")]],
    ] {
        assert_eq!(
            Machine::with("cs_etm", files)
                .pmu_report()
                .get("firmware_lock"),
            Some(&Value::Null)
        );
    }
}

#[test]
fn a_kernel_older_than_we_support_is_named_when_something_fails() {
    let machine = Machine::with("cs_etm", &[ETM4]);
    let too_old = "the oldest that aux-linux supports is 5.4";
    let old = |line| machine.assert_says(&format!("setarch --uname-2.6 $0 {line}"), too_old);
    assert!(!old("record -e cs_etm/@tmc_etr0/u -- true").contains("modprobe"));
    for line in ["record -- true", "doctor"] {
        assert!(old(line).contains("this kernel is 2.6."));
        assert!(!machine.says(&format!("$0 {line}")).contains(too_old));
    }
}

#[test]
fn spe_takes_terms_in_config4_and_the_periods_that_its_driver_takes() {
    let older = Machine::with("arm_spe_0", &[SPE]);
    older.assert_says(
        "$0 record -e arm_spe/inv_data_src_filter=5/u -- true",
        "cannot open",
    );
    older.assert_says("$0 record -c 256 -- true", "once in 1024 operations");
    let newer = Machine::with("arm_spe_0", &[SPE, &[("caps/event_filter", "0xaa")]]);
    assert!(
        !newer
            .assert_says("$0 record -c 256 -- true", "cannot open")
            .contains("once in")
    );
    newer.assert_says("$0 record -c 100 -- true", "once in 256 operations");
}
