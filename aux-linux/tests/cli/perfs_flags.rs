//! The flags of `perf record`, as far as they need no trace hardware.

use aux_test_support::host;
use aux_test_support::lab::Perf;

use crate::{aux_linux, folder_with};

#[test]
#[ignore = "needs stock decoders: .ci/run decode"]
fn each_flag_of_the_newest_perf_is_taken_or_refused_with_advice_and_is_in_the_manual() {
    let usage = Perf::Newest
        .command()
        .args(["record", "-h"])
        .output()
        .unwrap();
    let usage = String::from_utf8([usage.stdout, usage.stderr].concat()).unwrap();
    let spellings = usage
        .lines()
        .filter(|line| line.trim_start().starts_with('-'))
        .flat_map(|line| {
            let words = line
                .split_whitespace()
                .take_while(|word| word.starts_with('-'));
            words.map(|word| word.split([',', '[']).next().unwrap())
        });
    let flags = Vec::from_iter(spellings);
    assert!(flags.len() > 100, "{usage}");
    let manual = std::fs::read_to_string(host::root().join("docs/perf-compatibility.md")).unwrap();
    let refused = manual.split_once("## Refused").unwrap().1;
    let names = |text: &str, flag| text.split(['`', ' ', '=']).any(|word| word == flag);
    for flag in flags {
        // The second flag keeps a first that is known from starting a recording.
        let output = aux_linux()
            .args(["record", flag, "--absent"])
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        let is_refused = said.contains(&format!("unexpected argument '{flag}'"));
        assert!(
            !is_refused || !said.contains("lists the flags"),
            "{flag}: {said}"
        );
        if is_refused {
            assert!(names(refused, flag), "the manual does not refuse {flag}");
        }
    }
    for line in usage
        .lines()
        .filter(|line| line.trim_start().starts_with('-'))
    {
        let mut spellings = line
            .split([' ', ',', '['])
            .filter(|word| word.starts_with('-'))
            .take(2);
        assert!(
            spellings.any(|flag| names(&manual, flag)),
            "the manual lacks {line}"
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn step_takes_the_flags_that_suit_it_and_refuses_the_rest() {
    let folder = folder_with(&[]);
    let record = "record -q --strict -e step//";
    folder.text(&format!(
        "{record} -T --switch-events --sample-cpu --all-user -z3 -o packed -- true"
    ));
    assert_eq!(folder.json("inspect --strict packed")["whole"], true);
    let changes = folder.json("repair packed -o plain")["changes"].to_string();
    assert!(changes.contains("compression"), "{changes}");
    for (flags, words) in [
        ("-e cycles", "no other beside it"),
        ("-d", "no other choice"),
        ("--all-kernel", "no other choice"),
        ("--kcore", "only user space"),
    ] {
        folder.assert_fails(&format!("{record} {flags} -- true"), 2, words);
    }
}
