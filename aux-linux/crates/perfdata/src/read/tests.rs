//! Properties of the reader and of `repair`, on recordings in memory.

use aux_core::record::kind::{AUX, AUX_OUTPUT_HW_ID};
use proptest::prelude::*;
use proptest::sample::Index;
use zerocopy::IntoBytes;

use super::reader::Item;
use super::repair::repair_bytes;
use super::survey::Survey;
use super::{Input, Reader};
use crate::encode::{push_record, stored_attr, string};
use crate::layout::{MAGIC, feature, kind};
use aux_base::{ErrorKind, Result};
use aux_core::{Attr, SampleType};

const CHUNKS: [[u8; 24]; 3] = [[0xa1; 24], [0xa2; 24], [0xa3; 24]];

/// A CoreSight recording as a pipe stream, as a finished file and as a killed one.
fn samples() -> [Vec<u8>; 3] {
    let mut attr = Attr::new(8);
    attr.sample_type |= SampleType::TIME | SampleType::CPU;
    let mut pipe = [MAGIC, 16].as_bytes().to_vec();
    let mut push = |kind, words: &[u64], rest: &[u8]| {
        push_record(&mut pipe, kind, 0, &[words.as_bytes(), rest]);
    };
    push(
        kind::HEADER_ATTR,
        &[],
        &[stored_attr(&attr), vec![7; 8]].concat(),
    );
    push(
        kind::HEADER_FEATURE,
        &[feature::HOSTNAME.into()],
        &string(b"board"),
    );
    let tracer = |cpu: u64| {
        [
            0x4040_4040_4040_4040,
            cpu,
            7,
            0,
            0x10 + 2 * cpu,
            1,
            2,
            3,
            4,
            5,
        ]
    };
    push(
        kind::AUXTRACE_INFO,
        &[3, 2, 8 << 32 | 2, 0],
        [tracer(0), tracer(1)].as_bytes(),
    );
    push(AUX_OUTPUT_HW_ID, &[0x12, 1, 100, 0, 7], &[]);
    for (index, chunk) in (0u64..).zip(CHUNKS) {
        let record = [24 * index, 24, index & 1, 1, 200 + index, 0, 7];
        push_record(&mut pipe, AUX, 0, &[record.as_bytes()]);
        push_record(
            &mut pipe,
            kind::AUXTRACE,
            0,
            &[[24u64, 24 * index, 0, 0, 0].as_bytes()],
        );
        pipe.extend(chunk);
    }
    let (file, _) = repair_bytes(&pipe, false).unwrap();
    let mut killed = file[..chunk_ends(&file)[2]].to_vec();
    killed[48..56].fill(0);
    [pipe, file, killed]
}

fn chunk_ends(recording: &[u8]) -> [usize; 3] {
    CHUNKS.map(|chunk| recording.windows(24).position(|at| at == chunk).unwrap() + 24)
}

fn whole_chunks(bytes: &[u8], seekable: bool) -> Result<Vec<Vec<u8>>> {
    let mut reader = Reader::open(Input::from_bytes(bytes, seekable))?;
    let mut chunks = Vec::new();
    while let Some(item) = reader.next()? {
        let mut trace = Vec::new();
        if matches!(item, Item::Chunk(_))
            && reader.payload(|piece| {
                trace.extend(piece);
                Ok(())
            })?
        {
            chunks.push(trace);
        }
    }
    reader.finish().map(|_| chunks)
}

fn survey(bytes: &[u8], seekable: bool) -> Result<Survey> {
    Survey::take(Reader::open(Input::from_bytes(bytes, seekable))?)
}

#[test]
fn a_recording_cut_at_any_byte_gives_its_whole_chunks_or_an_error() {
    for (recording, seekable) in samples()
        .iter()
        .flat_map(|bytes| [(bytes, true), (bytes, false)])
    {
        let ends = chunk_ends(recording);
        for len in 0..recording.len() {
            let (cut, whole) = (&recording[..len], ends.partition_point(|&end| end <= len));
            let Ok((repaired, _)) = repair_bytes(cut, seekable).inspect_err(|error| {
                assert_eq!(whole, 0, "cut at {len}: {error}");
                assert_ne!(error.kind(), ErrorKind::Io, "cut at {len}: {error}");
            }) else {
                continue;
            };
            assert_eq!(
                whole_chunks(cut, seekable).unwrap(),
                CHUNKS[..whole],
                "cut at {len}"
            );
            assert_eq!(
                whole_chunks(&repaired, true).unwrap(),
                CHUNKS[..whole],
                "cut at {len}"
            );
            let survey = survey(cut, seekable).unwrap();
            assert_eq!(
                survey.total(|ring| ring.chunks),
                whole as u64,
                "cut at {len}"
            );
            // Only a pipe stream can end between two records unnoticed.
            assert!(survey.is_pipe || !survey.flaws.is_empty(), "cut at {len}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn repairing_twice_equals_repairing_once(
        which in 0..3usize,
        seekable: bool,
        edits in prop::collection::vec((any::<Index>(), prop_oneof![0..90u8, Just(0xff), any::<u8>()], prop_oneof![Just(1), Just(1), Just(8usize)]), 0..6),
    ) {
        let mut bytes = samples()[which].clone();
        for (at, value, len) in edits {
            let at = at.index(bytes.len());
            bytes.iter_mut().skip(at).take(len).for_each(|byte| *byte = value);
        }
        let surveyed = survey(&bytes, seekable);
        let repaired = repair_bytes(&bytes, seekable);
        prop_assert_eq!(surveyed.is_ok(), repaired.is_ok());
        if let (Ok(survey), Ok((once, report))) = (surveyed, repaired) {
            prop_assert_eq!(survey.total(|ring| ring.trace_bytes), report.trace_bytes);
            prop_assert_eq!(whole_chunks(&once, true)?, whole_chunks(&bytes, seekable)?);
            let (twice, report) = repair_bytes(&once, seekable)?;
            prop_assert!(once == twice, "changed again: {:?}", report.changes);
            prop_assert_eq!(report.flaws, []);
        }
    }
}
