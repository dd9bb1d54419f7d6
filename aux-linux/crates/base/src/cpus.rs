//! Lists of CPUs, as sysfs and people write them.

use std::fmt;

use crate::{Error, Result};

/// The kernel's own limit is 8192; this bounds what a typing slip can cost.
const MAX_CPU: u32 = 65_535;

/// Parses `0-3,8` into ascending CPU numbers without repeats.
pub fn parse(list: &str) -> Result<Vec<u32>> {
    let mut ranges = Vec::new();
    for range in list
        .split(',')
        .map(str::trim)
        .filter(|range| !range.is_empty())
    {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last && last <= MAX_CPU => ranges.push(first..=last),
            _ => {
                return Err(Error::usage(format!(
                    "{range:?} is not a CPU or an ascending range up to {MAX_CPU}; write a list like 0-3,8"
                )));
            }
        }
    }
    let highest = ranges.iter().map(|range| *range.end()).max().unwrap_or(0);
    let listed = |cpu: &u32| ranges.iter().any(|range| range.contains(cpu));
    Ok((0..=highest).filter(listed).collect())
}

/// Shows ascending CPU numbers as `0-3,8`.
pub struct List<'a>(pub &'a [u32]);

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_merged_and_shown_again() {
        let cpus = parse(" 8, 0 - 3,2,10-11,\r\n").unwrap();
        assert_eq!(cpus, [0, 1, 2, 3, 8, 10, 11]);
        assert_eq!(List(&cpus).to_string(), "0-3,8,10-11");
        assert!(parse("\n").unwrap().is_empty());
    }

    #[test]
    fn nonsense_is_refused() {
        for bad in ["3-0", "0-4294967295", "all", "-1", "1-"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
