//! Stock perf on the host, as the judge of a recording.

use std::collections::BTreeSet;
use std::process::Command;

use super::Recording;
use crate::host;

/// One address that the decoder found.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The name of the thread.
    pub comm: String,
    /// Its id.
    pub tid: i32,
    /// The function that holds the address, or `[unknown]`.
    pub symbol: String,
}

impl Recording {
    /// What `perf ARGUMENTS` prints for this file, where the first is `script` or `report`.
    pub fn perf(&self, arguments: &str) -> String {
        let no_cache = tempfile::tempdir().unwrap();
        host::stdout(
            Command::new("perf")
                .arg("--buildid-dir")
                .arg(no_cache.path())
                .args(arguments.split(' '))
                .arg("--symfs")
                .arg(&self.root)
                .arg("-i")
                .arg(self.path()),
        )
    }

    /// The decoded addresses in order, and the decoder's errors.
    pub fn decode(&self) -> (Vec<Sample>, Vec<String>) {
        let text = self.perf("script --itrace=be -F comm,tid,ip,sym");
        let (mut samples, mut errors) = (Vec::new(), Vec::new());
        for line in text.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let tid = words.get(1).and_then(|word| word.parse().ok());
            match (&words[..], tid) {
                // A branch from nowhere, where trace starts.
                ([_, _, "0", ..], Some(_)) => {}
                ([comm, _, _, symbol, ..], Some(tid)) => samples.push(Sample {
                    comm: comm.to_string(),
                    tid,
                    symbol: symbol.to_string(),
                }),
                _ => errors.push(line.to_string()),
            }
        }
        (samples, errors)
    }

    /// Asserts that perf finds each of `functions` and no error, and returns what it found.
    #[track_caller]
    pub fn assert_shows(&self, functions: &[&str]) -> Vec<Sample> {
        let (samples, errors) = self.decode();
        let first_errors = &errors[..errors.len().min(5)];
        assert!(errors.is_empty(), "decoder errors: {first_errors:#?}");
        let found: BTreeSet<&str> = samples.iter().map(|s| s.symbol.as_str()).collect();
        for function in functions {
            assert!(found.contains(function), "no {function} among {found:?}");
        }
        samples
    }
}
