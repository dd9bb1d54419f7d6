//! Any bytes as a recording: `inspect` and `repair` agree on what is in it, repairing keeps
//! its trace, and repairing twice equals repairing once.
#![no_main]

use aux_linux::fuzzing::{inspect, repair};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for seekable in [true, false] {
        let (found, repaired) = (inspect(data, seekable), repair(data, seekable));
        let Ok((once, kept)) = repaired else {
            assert!(found.is_err(), "only inspect reads it: {repaired:?}");
            continue;
        };
        assert_eq!(found.unwrap(), kept);

        let (twice, kept_again) = repair(&once, seekable).unwrap();
        assert!(once == twice, "a second repair changed the file");
        assert_eq!(
            (kept_again.chunks, kept_again.trace_bytes),
            (kept.chunks, kept.trace_bytes)
        );
        assert!(!kept_again.is_flawed);
    }
});
