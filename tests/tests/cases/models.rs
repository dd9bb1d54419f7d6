//! `aux-core`'s models beside the kernel's drivers, step by step through seeded random scripts.

use aux_core::model::{Config, Hardware, Model, Step};
use aux_core::sizing::{PageSize, Watermark};
use aux_core::{AuxFlags, Consumer, Driver, Ring};
use aux_test_support::lab::Guest;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const PAGES: usize = 8;
const STEPS: usize = 200;
/// The hardware is fed a CoreSight frame at a time.
const FRAME: usize = 16;

/// A line for `drive-ring`, and the offset, size and flags of each record that the model wrote.
struct Expectation {
    line: String,
    records: Vec<[u64; 3]>,
}

struct Script<'a> {
    model: Model<'a>,
    consumer: Consumer<'a>,
    lines: Vec<Expectation>,
}

impl Script<'_> {
    fn push(&mut self, verb: &str, value: u64, steps: &[Step]) {
        let records = steps.iter().flat_map(Step::records);
        self.lines.push(Expectation {
            line: format!("{verb} {value}\n"),
            records: records.map(|r| [r.offset, r.size, r.flags.0]).collect(),
        });
    }

    fn stop(&mut self) {
        let step = self.model.stop();
        self.push("stop", 0, &[step]);
    }

    /// A driver that has stopped by itself may have left its event on, so it takes both.
    fn restart(&mut self) {
        self.stop();
        let step = self.model.start();
        self.push("start", 0, &[step]);
    }

    fn feed(&mut self, bytes: usize) {
        let (mut left, mut steps) = (bytes, Vec::new());
        while left > 0 && self.model.is_running() {
            let step = self.model.trace(&vec![0; left]);
            left -= step.taken;
            steps.push(step);
        }
        // No more than that: on CPU 0, older kernels forget to disable a truncated event.
        self.push("feed", (bytes - left) as u64, &steps);
    }

    /// Releases up to `bytes`, and leaves the tail at a multiple of `alignment`.
    fn release(&mut self, bytes: usize, alignment: usize) {
        let mut grant = self.consumer.grant().unwrap();
        grant.release_first(bytes.min(grant.len()) / alignment * alignment);
        self.push("tail", self.consumer.position().0, &[]);
    }
}

fn random_script(config: Config, random: &mut TestRng) -> Vec<Expectation> {
    let (page, ring) = (config.page, PAGES * config.page);
    let mut buffer = vec![0; ring];
    let mut buffer: Ring = Ring::new(&mut buffer).unwrap();
    let (producer, consumer) = buffer.split();
    let mut script = Script {
        model: Model::new(config, producer).unwrap(),
        consumer,
        lines: Vec::new(),
    };
    let alignment = config.hardware.driver().tail_alignment(page);
    let mut below = |bound: usize| random.next_u32() as usize % bound;
    for _ in 0..STEPS {
        match below(8) {
            0 => script.restart(),
            1 => script.release(below(ring), alignment),
            2 => script.release(ring, alignment),
            _ if !script.model.is_running() => script.restart(),
            // The rules are at their finest just short of a page's end.
            3 => {
                script.restart();
                let head =
                    script.consumer.position().0 as usize + script.consumer.grant().unwrap().len();
                let to_page = page - head % page;
                script.feed(to_page.saturating_sub(FRAME << below(7)) / FRAME * FRAME);
                script.restart();
            }
            _ => script.feed(below(ring / 2 / FRAME) * FRAME),
        }
    }
    script.stop();
    script.lines
}

/// Loads the hardware with `module`, and tries watermarks that are and are not whole pages.
/// PT gets only those that it works with: at the others it discards laps, and its model does not.
pub fn assert_driver_is_as_modelled(
    guest: &mut Guest,
    module: &str,
    hardware: Hardware,
    skid: usize,
) {
    let page_kib = guest.root("awk '/KernelPageSize/ { print $2; exit }' /proc/self/smaps");
    let page = page_kib.stdout.trim().parse::<usize>().unwrap() << 10;
    let (pmu, alignment) = match hardware.driver() {
        Driver::IntelPt => ("intel_pt", 1),
        Driver::Spe => ("arm_spe_0", 16),
        _ => ("cs_etm", 64),
    };
    // During a replay the hardware adds no packets of its own, and this clock never ticks.
    guest.load(&format!("{module} replay=/init rate=0 tick_us=4000000000"));
    let ring = PAGES * page;
    let mut truncations = 0;
    for (seed, watermark) in (0..).zip([page / 4, page, ring / 4, ring / 3, ring / 2, ring]) {
        let watermark = match hardware.driver() {
            Driver::IntelPt => Watermark::saturating(watermark as u64)
                .workable(Driver::IntelPt, PageSize::Kib4)
                .bytes() as usize,
            _ => watermark,
        };
        let mut config = Config::new(hardware, page, watermark);
        (config.alignment, config.skid) = (alignment, skid);
        let script = random_script(
            config,
            &mut TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
        );
        let lines: String = script.iter().map(|step| &*step.line).collect();
        guest.put("script", lines.as_bytes());
        let kind = format!("$(cat /sys/bus/event_source/devices/{pmu}/type)");
        let command = format!("drive-ring {kind} {ring} {watermark} <script");
        let answers = guest.root(&command).ok().stdout;
        assert_eq!(answers.lines().count(), script.len());
        for (index, (expected, answer)) in script.iter().zip(answers.lines()).enumerate() {
            let numbers: Vec<u64> = answer
                .split(' ')
                .map(|word| word.parse().unwrap())
                .collect();
            let history = || {
                let steps = lines.lines().zip(answers.lines()).take(index + 1);
                steps.skip(index.saturating_sub(8)).collect::<Vec<_>>()
            };
            assert_eq!(
                numbers[1..],
                *expected.records.as_flattened(),
                "{config:?}: {:?}",
                history()
            );
        }
        let records = script.iter().flat_map(|step| &step.records);
        truncations += records
            .filter(|record| AuxFlags(record[2]).contains(AuxFlags::TRUNCATED))
            .count();
    }
    assert!(
        truncations > 10,
        "{hardware:?} was truncated only {truncations} times"
    );
}
