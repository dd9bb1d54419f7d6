//! Intel PT's part of AUXTRACE_INFO.

use zerocopy::IntoBytes;

use super::Circumstances;

const OLDEST_LEN: usize = 10;
/// The words before the filter's text. The last of them is its length.
const FIXED_LEN: usize = 17;

/// The masks say where terms lie in `config`. Fields that an older perf did not write are 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IntelPt {
    pub pmu_type: u32,
    pub time_shift: u64,
    pub time_mult: u64,
    pub time_zero: u64,
    pub has_time_zero: bool,
    pub tsc_mask: u64,
    pub noretcomp_mask: u64,
    /// 0 for no switch records, 2 for those of the traced tasks, 3 for those of all.
    pub switches: u64,
    pub snapshot: bool,
    pub per_cpu: bool,
    pub mtc_mask: u64,
    pub mtc_period_mask: u64,
    pub tsc_ctc_numerator: u64,
    pub tsc_ctc_denominator: u64,
    pub cyc_mask: u64,
    pub max_non_turbo_ratio: u64,
    pub filter: Vec<u8>,
    pub event_trace: u64,
}

/// The words that a filter of `len` bytes takes, with its NUL.
fn filter_words(len: usize) -> usize {
    if len == 0 { 0 } else { (len + 1).div_ceil(8) }
}

/// The family, model and stepping in a CPUID feature such as `GenuineIntel,6,78,3`.
pub fn intel_model(cpuid: &str) -> Option<[u32; 3]> {
    let mut numbers = cpuid.split(',').skip(1).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

impl IntelPt {
    /// The term's value in an attr's `config`.
    pub fn mtc_period(&self, config: u64) -> u64 {
        (config & self.mtc_period_mask).unbounded_shr(self.mtc_period_mask.trailing_zeros())
    }

    pub(super) fn parse(words: &[u64]) -> Result<Self, String> {
        if words.len() < OLDEST_LEN {
            return Err(format!(
                "the Intel PT header has only {} words",
                words.len()
            ));
        }
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        let text = words.get(FIXED_LEN..).filter(|_| word(FIXED_LEN - 1) > 0);
        let filter = text.and_then(|text| text.as_bytes().split(|&byte| byte == 0).next());
        let filter = filter.unwrap_or_default().to_vec();
        Ok(Self {
            pmu_type: word(0) as u32,
            time_shift: word(1),
            time_mult: word(2),
            time_zero: word(3),
            has_time_zero: word(4) != 0,
            tsc_mask: word(5),
            noretcomp_mask: word(6),
            switches: word(7),
            snapshot: word(8) != 0,
            per_cpu: word(9) != 0,
            mtc_mask: word(10),
            mtc_period_mask: word(11),
            tsc_ctc_numerator: word(12),
            tsc_ctc_denominator: word(13),
            cyc_mask: word(14),
            max_non_turbo_ratio: word(15),
            event_trace: word(FIXED_LEN + filter_words(filter.len())),
            filter,
        })
    }

    pub(super) fn words(&self) -> Vec<u64> {
        let mut words = vec![
            self.pmu_type.into(),
            self.time_shift,
            self.time_mult,
            self.time_zero,
            self.has_time_zero.into(),
            self.tsc_mask,
            self.noretcomp_mask,
            self.switches,
            self.snapshot.into(),
            self.per_cpu.into(),
            self.mtc_mask,
            self.mtc_period_mask,
            self.tsc_ctc_numerator,
            self.tsc_ctc_denominator,
            self.cyc_mask,
            self.max_non_turbo_ratio,
            self.filter.len() as u64,
        ];
        words.resize(FIXED_LEN + filter_words(self.filter.len()), 0);
        words[FIXED_LEN..].as_mut_bytes()[..self.filter.len()].copy_from_slice(&self.filter);
        words.push(self.event_trace);
        words
    }

    pub(super) fn set_circumstances(&mut self, circumstances: Circumstances) {
        if let Some(time) = circumstances.time.filter(|time| time.mult != 0) {
            (self.time_shift, self.time_mult) = (time.shift.into(), time.mult.into());
            (self.time_zero, self.has_time_zero) = (time.zero, true);
        }
        self.switches = (circumstances.cpu_wide_switches).map_or(0, |all| 2 + u64::from(all));
        (self.snapshot, self.per_cpu) = (circumstances.snapshot, circumstances.per_cpu);
        self.filter = circumstances.filter;
    }

    pub fn filter_text(&self) -> Option<String> {
        (!self.filter.is_empty()).then(|| String::from_utf8_lossy(&self.filter).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_is_written_where_it_was_read() {
        for filter in ["", "filter 0", "filter 0x1/2"] {
            let mut words: Vec<u64> = (100..116).collect();
            [words[4], words[8], words[9]] = [1, 0, 1];
            words.push(filter.len() as u64);
            let text = crate::encode::padded(filter.as_bytes());
            words.extend(crate::encode::words(&text).filter(|_| !filter.is_empty()));
            words.push(7);
            let header = IntelPt::parse(&words).unwrap();
            assert_eq!(
                (&header.filter[..], header.event_trace),
                (filter.as_bytes(), 7)
            );
            assert_eq!(header.words(), words);
        }
    }
}
