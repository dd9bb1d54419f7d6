//! Where a PMU's term goes in the attr, as the files of its `format` folder say.

use aux_core::Attr;

const CONFIG_WORDS: [&str; 5] = ["config", "config1", "config2", "config3", "config4"];

/// Some bits of one of the attr's config words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field {
    word: usize,
    pub mask: u64,
}

impl Field {
    /// All of the word called `name`, such as `config1`.
    pub fn whole_word(name: &str) -> Option<Self> {
        let (word, mask) = (
            CONFIG_WORDS.iter().position(|word| *word == name)?,
            u64::MAX,
        );
        Some(Self { word, mask })
    }

    /// Parses a format file, such as `config1:1,6-10,44`.
    pub fn parse(text: &str) -> Option<Self> {
        let (word, ranges) = text.split_once(':')?;
        let word = Self::whole_word(word.trim())?.word;
        let mut mask = 0;
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (low, high): (u32, u32) = (low.trim().parse().ok()?, high.trim().parse().ok()?);
            if low > high || high > 63 {
                return None;
            }
            mask |= (u64::MAX << low) & (u64::MAX >> (63 - high));
        }
        Some(Self { word, mask })
    }

    pub fn max(self) -> u64 {
        u64::MAX >> self.mask.count_zeros()
    }

    /// Each bit of a value, with the bit of the word that holds it.
    fn bits(self) -> impl Iterator<Item = (usize, u32)> {
        (0..64)
            .filter(move |bit| self.mask >> bit & 1 == 1)
            .enumerate()
    }

    pub fn get(self, attr: &Attr) -> u64 {
        let word = [
            attr.config,
            attr.config1,
            attr.config2,
            attr.config3,
            attr.config4,
        ][self.word];
        self.bits()
            .map(|(index, bit)| (word >> bit & 1) << index)
            .sum()
    }

    pub fn set(self, attr: &mut Attr, value: u64) {
        let spread: u64 = self
            .bits()
            .map(|(index, bit)| (value >> index & 1) << bit)
            .sum();
        let words = [
            &mut attr.config,
            &mut attr.config1,
            &mut attr.config2,
            &mut attr.config3,
            &mut attr.config4,
        ];
        *words[self.word] = *words[self.word] & !self.mask | spread;
    }
}
