//! One PMU's folder in sysfs: its number, and where each term goes in the attr.

use super::{EventSpec, Sysfs};
use crate::attr::Attr;
use crate::{Error, Result};

const CONFIG_WORDS: [&str; 5] = ["config", "config1", "config2", "config3", "config4"];

pub(crate) struct Device {
    pub name: String,
    /// The value for [`Attr::kind`].
    pub kind: u32,
    pub files: Sysfs,
}

/// Some bits of one of the attr's config words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Field {
    word: usize,
    pub mask: u64,
}

impl Device {
    pub fn open(sysfs: &Sysfs, name: &str) -> Result<Self> {
        let files = sysfs.pmus().folder(name);
        let kind = files.parsed("type", |text| text.parse().ok())?;
        let kind = kind.ok_or_else(|| files.missing("type"))?;
        let name = name.to_owned();
        Ok(Self { name, kind, files })
    }

    /// The names of this PMU's own terms.
    pub fn terms(&self) -> Vec<String> {
        self.files.folder("format").entries()
    }

    /// Where `term` goes, if this PMU has it.
    pub fn field(&self, term: &str) -> Result<Option<Field>> {
        match CONFIG_WORDS.iter().position(|word| *word == term) {
            Some(word) => Ok(Some(Field {
                word,
                mask: u64::MAX,
            })),
            None => self.files.folder("format").parsed(term, Field::parse),
        }
    }

    /// The bits of `term`; 0 if this PMU lacks it.
    pub fn mask(&self, term: &str) -> Result<u64> {
        Ok(self.field(term)?.map_or(0, |field| field.mask))
    }

    /// The value of `term` in `attr`; 0 if this PMU lacks it.
    pub fn get(&self, attr: &Attr, term: &str) -> Result<u64> {
        Ok(self.field(term)?.map_or(0, |field| field.get(attr)))
    }

    pub fn set(&self, attr: &mut Attr, term: &str, value: u64) -> Result<()> {
        let pmu = &self.name;
        let Some(field) = self.field(term)? else {
            let mut choices = self.terms();
            choices.extend(self.files.folder("events").entries());
            choices.extend(["config", "config1", "config2", "period", "name"].map(String::from));
            let choices = choices.join(", ");
            return Err(Error::usage(format!(
                "{pmu} has no term {term:?}; the choices are {choices}"
            )));
        };
        if value > field.max() {
            let max = field.max();
            return Err(Error::usage(format!(
                "{pmu}: {term}={value} is too large; the most is {max}"
            )));
        }
        field.set(attr, value);
        Ok(())
    }

    /// Lays the user's terms and modifiers over the defaults in `attr`.
    pub fn apply(&self, attr: &mut Attr, spec: &EventSpec) -> Result<()> {
        for (term, value) in &spec.terms {
            let alias = self.alias(term)?;
            for (term, value) in alias.unwrap_or_else(|| vec![(term.clone(), *value)]) {
                match term.as_str() {
                    "period" => attr.sample_period = value,
                    _ => self.set(attr, &term, value)?,
                }
            }
        }
        spec.apply_modifiers(attr);
        Ok(())
    }

    /// The terms that `name` stands for, as CoreSight's `autofdo` does.
    fn alias(&self, name: &str) -> Result<Option<Vec<(String, u64)>>> {
        let parse = |terms: &str| Some(EventSpec::parse(&format!("/{terms}/")).ok()?.terms);
        self.files.folder("events").parsed(name, parse)
    }

    /// How many address filters the hardware has.
    pub fn filter_slots(&self) -> Result<u64> {
        Ok(self.files.decimal("nr_addr_filters")?.unwrap_or(0))
    }
}

impl Field {
    /// Parses a format file, such as `config1:1,6-10,44`.
    pub fn parse(text: &str) -> Option<Self> {
        let (word, ranges) = text.split_once(':')?;
        let word = CONFIG_WORDS.iter().position(|name| *name == word.trim())?;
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
