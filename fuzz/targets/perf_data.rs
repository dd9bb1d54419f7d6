//! Any bytes as a recording: `inspect` and `repair` agree on what is in it, repairing keeps
//! its trace, and repairing twice equals repairing once.
#![no_main]

use aux_base::Result;
use aux_perfdata::read::repair::repair_bytes;
use aux_perfdata::read::story::Story;
use aux_perfdata::read::survey::Survey;
use aux_perfdata::read::{Input, Reader};

#[derive(Debug, PartialEq)]
struct Contents {
    chunks: u64,
    trace_bytes: u64,
    is_flawed: bool,
}

fn inspect(recording: &[u8], seekable: bool) -> Result<Contents> {
    let survey = Survey::take(Reader::open(Input::from_bytes(recording, seekable))?)?;
    std::hint::black_box(survey.advice());
    let again = Reader::open(Input::from_bytes(recording, seekable))?;
    let story = Story::read(again, &survey).expect("what can be surveyed has a story");
    std::hint::black_box(story.tasks.mapping(1, 0x1000, u64::MAX));
    Ok(Contents {
        chunks: survey.total(|ring| ring.chunks),
        trace_bytes: survey.total(|ring| ring.trace_bytes),
        is_flawed: !survey.flaws.is_empty(),
    })
}

fn repair(recording: &[u8], seekable: bool) -> Result<(Vec<u8>, Contents)> {
    let (file, report) = repair_bytes(recording, seekable)?;
    let contents = Contents {
        chunks: report.chunks,
        trace_bytes: report.trace_bytes,
        is_flawed: !report.flaws.is_empty(),
    };
    Ok((file, contents))
}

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
