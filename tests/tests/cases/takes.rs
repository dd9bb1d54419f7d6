//! Runs the guest programs `takes`, which drives a `Tracer`, and `sinker`, which drives a `Capture`.

use aux_test_support::lab::{Guest, Machine};
use serde_json::Value;

/// One take or snapshot.
pub struct Take {
    /// What the program printed of it.
    pub said: Value,
    /// Whether it was called whole.
    pub is_whole: bool,
    /// Its slices, joined.
    pub joined: Vec<u8>,
    /// The length of the second slice.
    pub len: usize,
}

impl Take {
    /// What the hardware wrote.
    pub fn bytes(&self) -> &[u8] {
        &self.joined[self.joined.len() - self.len..]
    }

    /// Whether it crosses the end of its ring of 64 KiB.
    pub fn wraps(&self) -> bool {
        self.said["position"].as_u64().unwrap() as usize % (64 << 10) + self.len > 64 << 10
    }
}

impl std::fmt::Debug for Take {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.said)
    }
}

/// Gives the takes, and the facts that were printed.
pub fn run(guest: &mut Guest, steps: &str) -> (Vec<Take>, String) {
    guest.install_program("takes");
    let output = guest.user(&format!("takes {steps}")).ok();
    let take = |(line, number): (&str, u32)| {
        let said: Value = serde_json::from_str(line).unwrap();
        Take {
            is_whole: said["whole"] == true,
            joined: guest.get(&format!("take-{number}")),
            len: said["len"].as_u64().unwrap() as usize,
            said,
        }
    };
    let takes = output.stdout.lines().zip(0..).map(take).collect();
    (takes, output.stderr)
}

/// On a counted CPU: a prompt sink gets everything, a late one hears of its loss, and a snapshot is one ring.
pub fn a_capture_feeds_its_sink(machine: Machine, event: &str) {
    for mode in ["prompt", "late", "snapshot"] {
        let mut guest = machine.guest("rate=10000000");
        guest.install_program("sinker");
        let said = guest.user(&format!("sinker {event} {mode}")).ok().stdout;
        let [bytes, mappings, losses @ ..] = &Vec::from_iter(said.split_whitespace())[..] else {
            panic!("{said}");
        };
        let (bytes, counters) = (bytes.parse::<u64>().unwrap(), guest.counters());
        let is_right = match mode {
            // Without privilege, the task may get the CPU in the middle of a flush.
            "prompt" => {
                bytes >= counters.written
                    && losses.iter().all(|loss| *loss == "flush_pause")
                    && (counters.untraced() == 0 || !losses.is_empty())
            }
            "late" => losses.contains(&"truncated") && bytes > 2 * (256 << 10),
            _ => (255 << 10..=256 << 10).contains(&bytes),
        };
        assert!(is_right && *mappings != "0", "{mode}: {said} {counters:?}");
    }
}
