//! Kernel trace, decoded on the host from what the recording has brought with it.

use std::path::Path;

use aux_test_support::host;
use aux_test_support::lab::Perf;

/// Spends its time in the kernel's own code, making random bytes.
pub const RANDOM: &str = "dd if=/dev/urandom of=/dev/null bs=64k count=8";

/// The branches that `perf` finds in `input`, with its errors and warnings, given the build-id `cache`.
pub fn decoded(perf: Perf, input: &Path, cache: &Path) -> String {
    let mut command = perf.command();
    command.arg("--buildid-dir").arg(cache);
    command
        .args(["script", "--itrace=be", "-F", "ip,sym", "-i"])
        .arg(input);
    let warnings = command.output().unwrap().stderr;
    host::stdout(&mut command) + &String::from_utf8_lossy(&warnings)
}

fn is_branch(line: &str) -> bool {
    let fields = Vec::from_iter(line.split_whitespace());
    matches!(fields[..], [address, _symbol] if u64::from_str_radix(address, 16).is_ok())
}

/// Asserts that both perfs find each of `functions`, and had all the code that they needed.
#[track_caller]
pub fn assert_decodes(input: &Path, cache: &Path, functions: &[&str]) {
    for perf in Perf::ALL {
        let text = decoded(perf, input, cache);
        let mut faults = text
            .lines()
            // The kernel has functions such as `access_error`.
            .filter(|it| !is_branch(it))
            .filter(|it| it.contains("error") || it.contains("Missing DSO"));
        assert_eq!(faults.next(), None, "{perf:?}");
        for function in functions {
            assert!(text.contains(function), "{perf:?} perf has no {function}");
        }
    }
}
