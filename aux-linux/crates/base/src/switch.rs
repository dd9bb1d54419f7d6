//! When a recording goes on to a new file.

use std::str::FromStr;
use std::time::Duration;

use crate::mention::SWITCH_OUTPUT;
use crate::quantity::{Decimal, not_a, parse_bytes, parse_duration};
use crate::{Bytes, Error, Result};

const SMALLEST: u64 = 4096;
const SHORTEST: Duration = Duration::from_millis(10);

/// When a recording goes on to a new file, beside on command.
///
/// It parses from perf's notation: `signal`, a size such as `100M`, or a time such as `30s` or `10m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Switch {
    /// After each snapshot. In a recording without snapshots, on SIGUSR2.
    Signal,
    /// Once the file has grown by this many bytes.
    Bytes(u64),
    /// This often.
    Time(Duration),
}

impl Switch {
    /// An error if files would come faster than they can be named, or hold next to nothing.
    pub fn check(self) -> Result<()> {
        let is_ample = match self {
            Self::Signal => true,
            Self::Bytes(bytes) => bytes >= SMALLEST,
            Self::Time(time) => time >= SHORTEST,
        };
        let (size, time) = (Bytes(SMALLEST), SHORTEST.as_millis());
        let refusal = || format!("{SWITCH_OUTPUT} must be at least {size}, or {time} ms");
        is_ample
            .then_some(())
            .ok_or_else(|| Error::usage(refusal()))
    }
}

impl FromStr for Switch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("signal") {
            return Ok(Self::Signal);
        }
        let has_unit = Decimal::with_unit(text).is_some_and(|(_, unit)| !unit.is_empty());
        // As in perf, `m` is minutes and `M` is MiB.
        let size = parse_bytes(text).ok().filter(|_| !text.ends_with('m'));
        let time = || parse_duration(text).ok().map(Self::Time);
        let expected = "`signal`, a size such as 100M, or a time such as 30s or 10m";
        (size.map(Self::Bytes).or_else(time).filter(|_| has_unit))
            .ok_or_else(|| not_a(text, expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_tells_a_size_from_a_time() {
        let seconds = |count| Switch::Time(Duration::from_secs(count));
        for (texts, expected) in [
            (&["signal", " Signal\r\n"][..], Switch::Signal),
            (
                &["4M", "4MiB", "4 mb", "4096k", "4194304B"],
                Switch::Bytes(4 << 20),
            ),
            (&["4m", "4 min", "240s", "240000ms\n"], seconds(240)),
            (&["1d", "24h"], seconds(86_400)),
        ] {
            for text in texts {
                assert_eq!(text.parse::<Switch>().unwrap(), expected, "{text:?}");
            }
        }
        for text in ["", "4", "often", "4x", "-1s"] {
            let error = text.parse::<Switch>().unwrap_err().to_string();
            assert!(error.contains("a size such as 100M, or a time"), "{error}");
        }
    }
}
