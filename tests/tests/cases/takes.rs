//! Runs the guest program `takes`, which drives a `Tracer`.

use aux_test_support::lab::Guest;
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
