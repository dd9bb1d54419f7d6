//! Stock perf on the host, as the judge of a recording.

use std::collections::BTreeSet;
use std::process::Command;

use super::Recording;
use super::blocks::Format;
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
    /// What `perf ARGUMENTS` prints for this file, where the first is `script`, `report` or `buildid-list`.
    pub fn perf(&self, arguments: &str) -> String {
        let mut perf = Command::new("perf");
        perf.arg("--buildid-dir").arg(self.cache.path());
        perf.args(arguments.split(' ')).arg("-i").arg(self.path());
        if let Some(root) = self.root.as_ref().filter(|_| arguments != "buildid-list") {
            perf.arg("--symfs").arg(root);
        }
        host::stdout(&mut perf)
    }

    pub(super) fn use_bundle(&mut self, tar: &[u8]) {
        let archive = self.cache.path().join("bundle.tar");
        std::fs::write(&archive, tar).unwrap();
        host::stdout(
            Command::new("tar")
                .arg("xf")
                .arg(archive)
                .current_dir(self.cache.path()),
        );
        self.root = None;
    }

    /// The decoded addresses in order, and the decoder's errors.
    pub fn decode(&self) -> (Vec<Sample>, Vec<String>) {
        // SPE's samples are of memory accesses, and the others' of branches.
        let kind = if self.format() == Format::Spe {
            'M'
        } else {
            'b'
        };
        let text = self.perf(&format!("script --itrace={kind}e -F comm,tid,ip,sym"));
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
        assert_found(&samples, functions);
        samples
    }

    /// The same for a trace with gaps, each of which the decoder may complain of.
    #[track_caller]
    pub fn assert_shows_despite_gaps(&self, functions: &[&str]) {
        assert_found(&self.decode().0, functions);
    }
}

#[track_caller]
fn assert_found(samples: &[Sample], functions: &[&str]) {
    let found: BTreeSet<&str> = samples.iter().map(|s| s.symbol.as_str()).collect();
    for function in functions {
        assert!(found.contains(function), "no {function} among {found:?}");
    }
}
