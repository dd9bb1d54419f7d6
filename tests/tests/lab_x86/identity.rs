//! The build ids and the bundle are of the files that ran, wherever their paths lead later.

use aux_test_support::lab::{Guest, Perf, Recording};
use object::Object;

use crate::{COUNTED, OLD_COUNTED};

const FUNCTIONS: [&str; 3] = ["alpha", "beta", "delta"];

fn build_id(guest: &mut Guest, path: &str) -> String {
    let bytes = guest.get(path);
    let file = object::File::parse(&bytes[..]).unwrap();
    let id = file.build_id().unwrap().unwrap().iter();
    id.map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn assert_lists(recording: &Recording, path: &str, id: &str) {
    for perf in Perf::ALL {
        let list = recording.run_perf(perf, "buildid-list").ok().stdout;
        let ids = list.lines().filter_map(|line| line.strip_suffix(path));
        assert_eq!(
            ids.map(str::trim).collect::<Vec<_>>(),
            [id],
            "{perf:?}: {list}"
        );
    }
}

/// Asserts that `/bin/functions` is listed and bundled under `path`, and decodes from there.
#[track_caller]
fn assert_has_functions_at(guest: &mut Guest, path: &str) {
    let id = build_id(guest, "/bin/functions");
    let recording = guest.bundled_recording("perf.data", "saved");
    assert_lists(&recording, path, &id);
    guest
        .root(&format!("cmp /bin/functions 'saved{path}/{id}/elf'"))
        .ok();
    recording.assert_shows(&FUNCTIONS);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_program_that_is_rebuilt_during_the_run_is_bundled_as_it_ran() {
    for machine in [COUNTED, OLD_COUNTED] {
        let mut guest = machine.guest("rate=200000");
        for (flags, script) in [
            ("", "./prog 2; sleep 0.5; cat /bin/spin >prog"),
            ("-Se", "./prog 2; sleep 0.5; cat /bin/spin >prog"),
            (
                "",
                "./prog 150 & sleep 0.02; rm prog; cp /bin/spin prog; wait",
            ),
        ] {
            let record = format!("aux-linux record {flags} --bundle saved -- sh -c '{script}'");
            guest
                .user(&format!("rm -rf saved; cp /bin/functions prog; {record}"))
                .ok();
            assert_has_functions_at(&mut guest, "/case/prog");
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_program_that_is_gone_before_it_is_seen_keeps_its_id_and_is_named() {
    let mut guest = COUNTED.guest("rate=200000");
    let id = build_id(&mut guest, "/bin/functions");
    for (flags, note) in [
        ("--bundle saved", "the bundle lacks \"/case/prog\""),
        ("", "\"/case/prog\" may not be the file that ran"),
    ] {
        let record = format!("aux-linux record {flags} -- sh -c './prog 1; cat /bin/spin >prog'");
        let output = guest
            .user(&format!("cp /bin/functions prog; {record}"))
            .ok();
        assert_lists(&guest.recording("perf.data"), "/case/prog", &id);
        guest.root("test ! -e saved/case").ok();
        output.says(&[note]);
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_process_in_another_mount_namespace_has_its_own_file_bundled() {
    let mut guest = COUNTED.guest("rate=200000");
    guest
        .root("mkdir box; cp /bin/spin box/prog; mkfifo ready")
        .ok();
    let inside =
        "mount -t tmpfs none box; cp /bin/functions box/prog; echo >ready; exec box/prog 150";
    for record in [
        format!(
            "aux-linux record --bundle saved -- unshare -m sh -c '{inside}' & read line <ready; wait $!"
        ),
        format!(
            "unshare -m sh -c '{inside}' & read line <ready; sleep 0.02; aux-linux record --bundle saved -p $!"
        ),
    ] {
        guest.root(&format!("rm -rf saved; {record}")).ok();
        assert_has_functions_at(&mut guest, "/case/box/prog");
    }
}
