//! Sizes and times as people write them. All in integers: floating-point
//! conversion would be a large part of a small binary.

use std::fmt;
use std::time::Duration;

use crate::{Error, Result};

const BYTE_UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
/// More digits than this could overflow the arithmetic below.
const MAX_DIGITS: usize = 30;

/// A number such as `1.5`, as 15 over 10.
#[derive(Clone, Copy)]
pub struct Decimal {
    numerator: u128,
    denominator: u128,
}

impl Decimal {
    /// Splits a leading number from its unit, which comes back in lower case.
    pub fn with_unit(text: &str) -> Option<(Self, String)> {
        let text = text.trim();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = text.strip_suffix(unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.len() > MAX_DIGITS {
            return None;
        }
        let mut numerator = None;
        for digit in whole.chars().chain(fraction.chars()) {
            let shifted = numerator.unwrap_or(0u128).saturating_mul(10);
            numerator = Some(shifted.saturating_add(digit.to_digit(10)?.into()));
        }
        let decimal = Self {
            numerator: numerator?,
            denominator: 10u128.pow(fraction.len() as u32),
        };
        Some((decimal, unit.trim_start().to_ascii_lowercase()))
    }

    /// The number times `scale`, rounded up; `None` past 64 bits.
    pub fn times(self, scale: u64) -> Option<u64> {
        let product = self.numerator.checked_mul(scale.into())?;
        let exact = self.numerator != u128::MAX;
        u64::try_from(product.div_ceil(self.denominator))
            .ok()
            .filter(|_| exact)
    }

    pub fn is_whole(self) -> bool {
        self.numerator.is_multiple_of(self.denominator)
    }
}

/// The bytes in a lower-case unit. As in perf, `k`, `kb` and `kib` are all 1024.
pub fn byte_scale(unit: &str) -> Option<u64> {
    match unit.as_bytes() {
        b"" | b"b" => Some(1),
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
            let index = b"kmgtpe".iter().position(|known| known == prefix)?;
            Some(1024 << (10 * index))
        }
        _ => None,
    }
}

/// Reads `4096`, `4m`, `4 MB`, `4MiB` or `1.5G`. Units are powers of 1024.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let scaled = Decimal::with_unit(text).and_then(|(number, unit)| {
        let scale = byte_scale(&unit)?;
        (scale > 1 || number.is_whole()).then(|| number.times(scale))
    });
    let expected = "a size: write whole bytes, or a number and K, M or G, such as 128K";
    scaled.ok_or_else(|| not_a(text, expected))?.ok_or_else(|| {
        Error::usage(format!(
            "the size {text:?} is too large: it overflows 64 bits"
        ))
    })
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Reads `250us`, `100ms`, `1.5s` or `2min`. A bare number is milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let scaled = Decimal::with_unit(text).and_then(|(number, unit)| {
        Some(number.times(match unit.as_str() {
            "ns" | "nsec" => 1,
            "us" | "µs" | "μs" | "usec" => 1_000,
            "" | "ms" | "msec" => 1_000_000,
            "s" | "sec" => 1_000_000_000,
            "m" | "min" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            "d" => 86_400_000_000_000,
            _ => return None,
        }))
    });
    let expected = "a time: write a number and ns, us, ms, s, min, h or d, such as 100ms";
    scaled
        .ok_or_else(|| not_a(text, expected))?
        .map(Duration::from_nanos)
        .ok_or_else(|| {
            Error::usage(format!(
                "the time {text:?} is too long: the most is 584 years"
            ))
        })
}

pub fn not_a(text: &str, expected: &str) -> Error {
    Error::usage(format!("{text:?} is not {expected}"))
}

/// Shows a size as `128 KiB` or `1.5 MiB`, to at most two decimals.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = self.0.checked_ilog2().unwrap_or(0) / 10;
        write_scaled(f, self.0, 1 << (10 * index), BYTE_UNITS[index as usize])
    }
}

/// Nanoseconds, shown as `2.5 ms`.
#[derive(Clone, Copy, Debug)]
pub struct Nanos(pub u64);

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = (self.0.checked_ilog10().unwrap_or(0) / 3).min(3);
        write_scaled(
            f,
            self.0,
            1000u64.pow(step),
            ["ns", "us", "ms", "s"][step as usize],
        )
    }
}

/// "1 chunk", "2 losses".
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// Writes `value / scale` and its unit, rounded down so that no figure promises too much.
fn write_scaled(f: &mut fmt::Formatter<'_>, value: u64, scale: u64, unit: &str) -> fmt::Result {
    let whole = value / scale;
    f.pad(
        &match (u128::from(value % scale) * 100 / u128::from(scale)) as u64 {
            0 => format!("{whole} {unit}"),
            hundredths if hundredths % 10 == 0 => format!("{whole}.{} {unit}", hundredths / 10),
            hundredths => format!("{whole}.{hundredths:02} {unit}"),
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in [
            "4m", "4M", "4MiB", "4 MB", " 4Mi\n", "4096k", "4194304", "4.0M", "4194304B",
        ] {
            assert_eq!(parse_bytes(text).unwrap(), 4 << 20, "{text:?}");
        }
        assert_eq!(parse_bytes("1.5G").unwrap(), 3 << 29);
        assert_eq!(parse_bytes(".5k").unwrap(), 512);
        assert_eq!(parse_bytes("0.001K").unwrap(), 2);
        assert_eq!(parse_bytes("18446744073709551615").unwrap(), u64::MAX);
    }

    #[test]
    fn bad_sizes_are_refused_by_name() {
        for text in [
            "", "M", ".", "-1", "4X", "4MM", "1.2.3M", "1.5", "4 4", "4é",
        ] {
            let message = parse_bytes(text).unwrap_err().to_string();
            assert!(
                message.starts_with(&format!("{text:?} is not a size")),
                "{message}"
            );
        }
        for text in [
            "18446744073709551616",
            "16E",
            "99999999999999G",
            &"9".repeat(500),
        ] {
            assert!(
                parse_bytes(text)
                    .unwrap_err()
                    .to_string()
                    .contains("too large")
            );
        }
    }

    #[test]
    fn times_default_to_milliseconds() {
        for (text, micros) in [
            ("100ms", 100_000),
            ("1.5s", 1_500_000),
            ("250us", 250),
            (" 250 µs", 250),
            ("7", 7_000),
            ("0", 0),
        ] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_micros(micros));
        }
        for text in ["", "soon", "-1s", "1 fortnight", "99999999999h"] {
            assert!(
                parse_duration(text)
                    .unwrap_err()
                    .to_string()
                    .contains(&format!("{text:?}"))
            );
        }
    }

    #[test]
    fn sizes_are_shown_briefly() {
        for (bytes, shown) in [
            (0, "0 B"),
            (1023, "1023 B"),
            (128 << 10, "128 KiB"),
            (3 << 19, "1.5 MiB"),
            (4128 << 10, "4.03 MiB"),
            (u64::MAX, "15.99 EiB"),
        ] {
            assert_eq!(Bytes(bytes).to_string(), shown);
        }
    }
}
