//! Kernel trace, with the kernel's image, its patches and its BPF programs.

use aux_test_support::host;
use aux_test_support::lab::Perf;
use tempfile::TempDir;

use crate::cases::kernel::{RANDOM, assert_decodes, decoded};
use crate::cases::{TRACEFS, recipes, until};
use crate::{COUNTED, NEW_COUNTED, TWO_CPUS};

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn kernel_trace_decodes_on_the_host_after_the_guest_is_gone() {
    let (mut guest, empty) = (COUNTED.guest("rate=500000"), TempDir::new().unwrap());
    guest.discard_afterwards();
    // One program is loaded beforehand, and one comes and goes meanwhile.
    let work = format!(
        "echo >go; {}; {RANDOM}; rm go; (usleep 500000; echo >go) & sieve later 2",
        until("! pidof sieve")
    );
    guest.put("work", work.as_bytes());
    let script = format!(
        "sieve earlier 2 & {}; aux-linux record --strict --kcore -a -e intel_pt//k -- sh work && \
         aux-linux record --kcore -o thread --per-thread -e intel_pt//k -- {RANDOM} && \
         mkdir plain; aux-linux record -o plain/data --bundle bundle -e intel_pt//k -- {RANDOM}",
        until("test -e loaded")
    );
    guest.root(&script).ok();
    let [all, thread, plain, bundle] =
        ["perf.data", "thread", "plain", "bundle"].map(|it| guest.folder(it));
    drop(guest);

    assert_decodes(all.path(), empty.path(), &["chacha", "_earlier", "_later"]);
    assert_decodes(thread.path(), empty.path(), &["chacha"]);
    let plain = plain.path().join("data");
    assert_decodes(&plain, bundle.path(), &["chacha"]);
    assert!(!decoded(Perf::Newest, &plain, empty.path()).contains("chacha"));
    let mut show = host::aux_linux();
    show.arg("show").arg(thread.path());
    assert!(host::stdout(&mut show).contains("dd"));
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn patches_to_the_kernel_are_recorded_even_with_a_ring_for_each_thread() {
    let mut guest = TWO_CPUS.guest("rate=200000");
    let patch = "sh -c 'for on in 1 0; do echo $on >/proc/sys/kernel/sched_schedstats; done'";
    guest
        .root(&format!(
            "aux-linux record --kcore --per-thread -e intel_pt//k -- {patch}"
        ))
        .ok();
    assert!(guest.recording("perf.data/data").record_counts[&20] > 1);
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn a_folder_is_private_and_takes_its_turn_with_files() {
    let mut guest = COUNTED.guest("");
    let kinds = "stat -c '%a %F' perf.data perf.data.old | tr '\\n' ' '";
    guest
        .root("echo earlier >perf.data; echo earliest >perf.data.old")
        .ok();
    for (flag, expected) in [
        ("--kcore", "700 directory 644 regular file "),
        ("--kcore", "700 directory 700 directory "),
        ("", "600 regular file 700 directory "),
    ] {
        let line = format!("aux-linux record -q {flag} spin 1 && {kinds}");
        assert_eq!(guest.root(&line).ok().stdout, expected);
    }
    // A folder that holds anything else is not ours to delete.
    let line =
        "echo mine >perf.data.old/notes; aux-linux record spin 1; cat perf.data.old/notes; ls -A";
    let output = guest.root(line).ok().says(&["perf.data.1"]);
    assert_eq!(
        output.stdout,
        "mine\nbin\nperf.data\nperf.data.1\nperf.data.old\n"
    );
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn the_recipe_for_one_system_call_traces_only_that() {
    let mut guest = NEW_COUNTED.guest("rate=500000");
    guest.install_newest_perf();
    guest.root(TRACEFS).ok();
    let script = recipes::run(&mut guest, "One system call", RANDOM).stdout;
    let lines = Vec::from_iter(script.lines().filter(|line| !line.contains("unknown")));
    let inside = lines
        .iter()
        .filter(|line| line.contains("chacha") || line.contains("random"));
    // Paging in the program takes the kernel longer than any read but those of random bytes.
    assert!(
        inside.count() > lines.len() / 2 && !script.contains("filemap_map_pages"),
        "{script}"
    );
}
