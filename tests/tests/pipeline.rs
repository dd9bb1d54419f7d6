//! The drain and the writer over rings that the test fills, read back by independent parsers.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use aux_core::{AuxFlags, Consumer, ControlPage, GapKind, MmapPage, Producer, Ring, Width};
use aux_test_support::harness::{self, EVENT_ID, Harness, Outcome, Setup};
use aux_test_support::lab::Recording;
use linux_perf_data::{PerfFileReader, PerfFileRecord, UserRecordType};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;
use zerocopy::{FromZeros, IntoBytes};

const LEAST_STAGING: Option<u64> = Some(256 << 10);

/// Both ends of one CPU's rings, and all the trace that went in.
struct Cpu {
    index: usize,
    data: (Producer<'static>, Consumer<'static>),
    aux: (Producer<'static>, Consumer<'static>),
    sent: Vec<u8>,
}

fn ring(bytes: usize) -> (Producer<'static>, Consumer<'static>) {
    Box::leak(Box::new(Ring::new(vec![0; bytes].leak()).unwrap())).split()
}

impl Cpu {
    fn new(index: usize, aux_bytes: usize) -> Self {
        Self {
            index,
            data: ring(16 << 10),
            aux: ring(aux_bytes),
            sent: Vec::new(),
        }
    }

    /// Writes a record of `kind`, and its trailer: a pid with a tid, and the event's id.
    fn record(&mut self, kind: u64, body: &[u64]) {
        let header = kind | (8 * (body.len() as u64 + 3)) << 48;
        let mut segment = self.data.0.begin().unwrap();
        let mut len = 0;
        for words in [&[header], body, &[1 << 32 | 1, EVENT_ID]] {
            len += segment.write(len, words.as_bytes());
        }
        segment.end(len, AuxFlags::NONE).unwrap();
    }

    /// Writes up to `len` bytes that no other place in any ring has, and announces them.
    fn trace(&mut self, len: usize, flags: AuxFlags) {
        let at = self.sent.len()..self.sent.len() + len;
        let bytes: Vec<u8> = at
            .map(|at| (at ^ at >> 8 ^ at >> 16 ^ self.index) as u8 | 1)
            .collect();
        let written = self.send(&bytes, flags);
        self.sent.extend(&bytes[..written]);
    }

    fn send(&mut self, bytes: &[u8], flags: AuxFlags) -> usize {
        let mut segment = self.aux.0.begin().unwrap();
        let written = segment.write(0, bytes);
        let aux = segment.end(written, flags).unwrap().record.unwrap();
        self.record(11, <[u64; 3]>::as_slice(&zerocopy::transmute!(aux)));
        written
    }

    fn service(&mut self, drain: &mut Harness) -> bool {
        drain.service(self.index, &mut self.data.1, &mut self.aux.1)
    }

    fn drain(&mut self, drain: &mut Harness) {
        drain.drain(self.index, &mut self.data.1, &mut self.aux.1);
    }
}

struct Output(TempDir);

impl Output {
    /// On the build's own disk, which is likelier than `/tmp` to allow direct I/O.
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn fifo() -> (Self, File) {
        let output = Self::new();
        rustix::fs::mkfifoat(rustix::fs::CWD, output.path(), 0o600.into()).unwrap();
        let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK;
        let reader = rustix::fs::open(output.path(), flags, 0.into()).unwrap();
        rustix::fs::fcntl_setfl(&reader, rustix::fs::OFlags::empty()).unwrap();
        (output, reader.into())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("perf.data")
    }

    fn record(&self, setup: Setup, source: impl FnOnce(&mut Harness)) -> Outcome {
        let cpus = setup.cpus.max(1);
        harness::record(&self.path(), Setup { cpus, ..setup }, source).unwrap()
    }

    fn read(&self) -> Recording {
        Recording::new(fs::read(self.path()).unwrap(), "/".into())
    }
}

#[test]
fn small_payloads_are_padded_to_eight_bytes() {
    let (output, mut cpu) = (Output::new(), Cpu::new(0, 4096));
    output.record(Setup::default(), |drain| {
        for len in 1..=17 {
            cpu.trace(len, AuxFlags::NONE);
            cpu.drain(drain);
            drain.checkpoint();
        }
    });
    let file = output.read();
    let sizes: Vec<_> = file.chunks.iter().map(|chunk| chunk.bytes.len()).collect();
    assert_eq!(sizes, [&[8; 8][..], &[16; 8], &[24]].concat());
    assert_eq!(file.runs()[0].bytes, cpu.sent);

    let reader = PerfFileReader::parse_file(File::open(output.path()).unwrap());
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = reader.unwrap();
    let mut chunks = 0;
    while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
        let kind = UserRecordType::PERF_AUXTRACE;
        chunks +=
            usize::from(matches!(record, PerfFileRecord::UserRecord(r) if r.record_type == kind));
    }
    assert_eq!(chunks, 17);
}

#[test]
fn adjacent_chunks_merge_but_not_across_a_truncation() {
    let (output, mut cpu) = (Output::new(), Cpu::new(0, 4096));
    let summary = output.record(Setup::default(), |drain| {
        for turn in 1..=100 {
            let truncated = turn == 30;
            cpu.trace(
                101,
                if truncated {
                    AuxFlags::TRUNCATED
                } else {
                    AuxFlags::NONE
                },
            );
            cpu.drain(drain);
            assert_eq!(drain.take_restart(0), truncated);
        }
    });
    let file = output.read();
    let starts: Vec<_> = file.chunks.iter().map(|chunk| chunk.position).collect();
    assert_eq!((starts, file.aux_records.len()), (vec![0, 3030], 100));
    assert_eq!(file.runs()[0].bytes, cpu.sent);
    assert_eq!(
        (summary.ledger.losses(), summary.ledger.gaps()[0].position.0),
        (1, 3030)
    );
}

#[test]
fn a_chunk_ends_at_a_gap_that_shows_only_after_its_trace() {
    for (len, late_record) in [(4096, false), (100, true)] {
        let (output, mut cpu) = (Output::new(), Cpu::new(0, 4096));
        output.record(Setup::default(), |drain| {
            cpu.trace(len, AuxFlags::NONE);
            cpu.drain(drain);
            if late_record {
                cpu.trace(0, AuxFlags::TRUNCATED);
                cpu.drain(drain);
            }
            assert!(drain.take_restart(0));
            cpu.trace(8, AuxFlags::NONE);
            cpu.drain(drain);
        });
        let starts = output.read().chunks.into_iter().map(|chunk| chunk.position);
        assert_eq!(starts.collect::<Vec<_>>(), [0, len as u64]);
    }
}

#[test]
#[allow(
    unsafe_code,
    reason = "only a control page can hold an impossible head"
)]
fn an_overrun_counts_the_bytes_that_it_skips() {
    for (head, skipped) in [(10_000, 9000), (992, 0)] {
        let (mut page, ring, mut cpu) = (MmapPage::new_zeroed(), [1; 4096], Cpu::new(0, 2));
        (page.aux_head, page.aux_tail) = (head, 1000);
        // SAFETY: both outlive the consumer, and nothing else touches them meanwhile.
        let aux = unsafe {
            ControlPage::new((&mut page).into()).aux_consumer(ring[..].into(), Width::NATIVE, 1)
        };
        let summary = Output::new().record(Setup::default(), |drain| {
            drain.drain(0, &mut cpu.data.1, &mut aux.unwrap());
            assert!(drain.take_restart(0));
        });
        let gaps = summary
            .ledger
            .gaps()
            .iter()
            .map(|gap| (gap.kind, gap.amount));
        assert_eq!(gaps.collect::<Vec<_>>(), [(GapKind::Overrun, skipped)]);
    }
}

#[test]
fn each_kind_of_gap_is_counted_apart_with_its_place() {
    let (output, mut cpu) = (Output::new(), Cpu::new(1, 4096));
    let summary = output.record(
        Setup {
            cpus: 2,
            ..Setup::default()
        },
        |drain| {
            let mut step = |act: &dyn Fn(&mut Cpu), restarts| {
                act(&mut cpu);
                cpu.drain(drain);
                assert_eq!(drain.take_restart(1), restarts);
            };
            step(&|cpu| cpu.trace(10, AuxFlags::TRUNCATED), true);
            step(&|cpu| cpu.trace(10, AuxFlags::PARTIAL), false);
            step(&|cpu| cpu.trace(10, AuxFlags::COLLISION), false);
            step(&|cpu| cpu.record(2, &[EVENT_ID, 7]), true);
            step(&|cpu| cpu.trace(4096, AuxFlags::NONE), true);
        },
    );
    let gaps = summary
        .ledger
        .gaps()
        .iter()
        .map(|gap| (gap.kind, gap.position.0, gap.amount));
    let expected = [
        (GapKind::Truncated, 10, 0),
        (GapKind::Partial, 20, 0),
        (GapKind::Collision, 30, 0),
        (GapKind::LostRecords, 30, 7),
        (GapKind::RingFull, 4126, 0),
    ];
    assert_eq!(gaps.collect::<Vec<_>>(), expected);
    assert!(summary.ledger.gaps().iter().all(|gap| gap.cpu == Some(1)));
    assert!(summary.ledger.gaps().is_sorted_by(|a, b| a.time < b.time));
    assert_eq!(summary.ledger.losses(), 4);
    // The full ring is in the file too, although the kernel wrote no record of it.
    let file = output.read();
    let flagged = file.marks.iter().filter(|mark| mark.truncated());
    let flagged: Vec<_> = flagged.map(|mark| mark.position).collect();
    assert_eq!((file.truncations(), flagged), (1, vec![4126]));
}

#[test]
fn stalled_storage_leaves_the_excess_in_the_ring() {
    let ((output, mut reader), mut cpu) = (Output::fifo(), Cpu::new(0, 1 << 20));
    let setup = Setup {
        staging_bytes: LEAST_STAGING,
        ..Setup::default()
    };
    let mut reading = None;
    let summary = output.record(setup, |drain| {
        cpu.trace(1_000_000, AuxFlags::NONE);
        // Nobody reads yet, so a drain that waited for storage would hang here.
        assert!(!cpu.service(drain));
        assert!((100_000..400_000).contains(&cpu.aux.1.published_tail().0));
        cpu.trace(8, AuxFlags::PARTIAL);
        assert!(!cpu.service(drain));
        assert!(
            cpu.data.1.grant().unwrap().is_empty(),
            "sideband has no room"
        );
        reading = Some(std::thread::spawn(move || {
            let mut stream = Vec::new();
            reader.read_to_end(&mut stream).map(|_| stream).unwrap()
        }));
        cpu.drain(drain);
    });
    assert_eq!(summary.stored.trace_bytes, 1_000_008);
    let stream = reading.unwrap().join().unwrap();
    let start = stream
        .windows(64)
        .position(|bytes| *bytes == cpu.sent[..64])
        .unwrap();
    assert!(stream[start..].starts_with(&cpu.sent[..1_000_000]));
}

#[test]
fn a_closed_pipe_is_a_failure_and_a_loss() {
    let ((output, reader), mut cpu) = (Output::fifo(), Cpu::new(0, 64 << 10));
    let summary = output.record(Setup::default(), |drain| {
        drop(reader);
        cpu.trace(8000, AuxFlags::NONE);
        cpu.drain(drain);
    });
    assert!(
        summary
            .stored
            .failure
            .as_ref()
            .unwrap()
            .to_string()
            .contains("Broken pipe")
    );
    let gap = summary.ledger.gaps()[0];
    assert_eq!((gap.kind, gap.amount), (GapKind::WriteFailed, 8000));
}

#[test]
fn a_checkpoint_makes_the_unfinished_file_readable() {
    let (output, mut cpu) = (Output::new(), Cpu::new(0, 64 << 10));
    output.record(
        Setup {
            sync: true,
            ..Setup::default()
        },
        |drain| {
            cpu.trace(5001, AuxFlags::NONE);
            cpu.drain(drain);
            drain.checkpoint();
            while !output.path().exists() || output.read().chunks.is_empty() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            assert_eq!(output.read().runs()[0].bytes, cpu.sent);
        },
    );
}

#[test]
fn the_drain_allocates_nothing() {
    let (output, mut cpus) = (Output::new(), [0, 1].map(|index| Cpu::new(index, 64 << 10)));
    let setup = Setup {
        cpus: 2,
        staging_bytes: LEAST_STAGING,
        ..Setup::default()
    };
    let summary = output.record(setup, |drain| {
        let counted = allocation_counter::measure(|| {
            for turn in 0..2000 {
                cpus[turn % 2].send(&[1; 3001], AuxFlags::TRUNCATED);
                cpus[turn % 2].drain(drain);
                assert!(drain.take_restart(turn % 2));
                if turn % 100 == 0 {
                    drain.checkpoint();
                }
            }
        });
        assert_eq!(counted.count_total, 0);
    });
    // The list of gaps has long been full.
    assert!(summary.ledger.count(GapKind::Truncated) == 2000 && summary.ledger.gaps().len() < 2000);
}

/// Which ring gets how much, whether the drain then waits for room, and whether a checkpoint follows.
fn turns() -> impl Strategy<Value = Vec<(usize, usize, bool, bool)>> {
    let len = prop_oneof![4 => 1..100_usize, 4 => 1..20_000_usize, 1 => 200_000..300_000_usize];
    prop::collection::vec(
        (0..3_usize, len, any::<bool>(), prop::bool::weighted(0.2)),
        1..30,
    )
}

fn play(
    output: &Output,
    setup: Setup,
    turns: &[(usize, usize, bool, bool)],
) -> ([Cpu; 3], Outcome) {
    let mut cpus = [0, 1, 2].map(|index| Cpu::new(index, 1 << 20));
    let summary = output.record(
        Setup {
            cpus: 3,
            staging_bytes: LEAST_STAGING,
            ..setup
        },
        |drain| {
            let catch_up = |cpus: &mut [Cpu; 3], drain: &mut Harness| {
                while cpus
                    .iter_mut()
                    .fold(false, |behind, cpu| !cpu.service(drain) | behind)
                {
                    std::thread::yield_now();
                }
            };
            for &(cpu, len, waits, checkpoint) in turns {
                if drain.must_stop() || cpus[cpu].aux.0.begin().unwrap().free() <= len + 1 {
                    break;
                }
                cpus[cpu].trace(len, AuxFlags::NONE);
                cpus[cpu].service(drain);
                if waits || checkpoint {
                    catch_up(&mut cpus, drain);
                }
                if checkpoint {
                    drain.checkpoint();
                }
            }
            catch_up(&mut cpus, drain);
        },
    );
    (cpus, summary)
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_rings_bytes_reach_the_file_in_order(turns in turns(), direct: bool) {
        let output = Output::new();
        let (cpus, summary) = play(&output, Setup { direct: Some(direct), ..Setup::default() }, &turns);
        prop_assert_eq!(summary.ledger.losses(), 0);
        let file = output.read();
        for cpu in cpus {
            let runs = file.runs().into_iter().filter(|run| run.cpu == cpu.index as i32);
            let stored: Vec<u8> = runs.flat_map(|run| run.bytes).filter(|byte| *byte != 0).collect();
            prop_assert!(stored == cpu.sent, "ring {}", cpu.index);
        }
    }

    #[test]
    fn the_size_limit_is_never_passed(turns in turns(), limit in 12_000..400_000_u64) {
        let output = Output::new();
        let (cpus, summary) = play(&output, Setup { max_bytes: Some(limit), ..Setup::default() }, &turns);
        let size = fs::metadata(output.path()).unwrap().len();
        let sent: usize = cpus.iter().map(|cpu| cpu.sent.len()).sum();
        let largest_chunk = cpus.iter().map(|cpu| cpu.sent.len() as u64).max().unwrap_or(0);
        prop_assert!(size <= limit && summary.stored.failure.as_ref().is_none());
        prop_assert!(summary.stored.trace_bytes >= sent as u64 || size + largest_chunk + 8192 > limit, "{size}");
        for chunk in output.read().chunks {
            let bytes = chunk.bytes.split(|byte| *byte == 0).next().unwrap();
            prop_assert!(cpus[chunk.cpu as usize].sent[chunk.position as usize..].starts_with(bytes));
        }
    }
}
