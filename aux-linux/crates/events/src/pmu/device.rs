//! One PMU's folder in sysfs: its number, and where each term goes in the attr.

use aux_base::field::Field;

use super::{EventSpec, Sysfs};
use aux_base::{Error, Result};
use aux_core::Attr;

pub(crate) struct Device {
    pub name: String,
    /// The value for [`Attr::kind`].
    pub kind: u32,
    pub files: Sysfs,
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
        match Field::whole_word(term) {
            None if term.contains('/') => Ok(None),
            Some(field) => Ok(Some(field)),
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
        (spec.terms.iter()).try_for_each(|(term, value)| self.apply_term(attr, term, *value))?;
        spec.apply_modifiers(attr);
        Ok(())
    }

    pub fn apply_term(&self, attr: &mut Attr, term: &str, value: u64) -> Result<()> {
        let alias = self.alias(term)?;
        for (term, value) in alias.unwrap_or_else(|| vec![(term.into(), value)]) {
            match term.as_str() {
                "period" => attr.sample_period = value,
                _ => self.set(attr, &term, value)?,
            }
        }
        Ok(())
    }

    #[cfg(feature = "beside")]
    pub fn has_alias(&self, name: &str) -> bool {
        self.files
            .folder("events")
            .entries()
            .iter()
            .any(|alias| alias == name)
    }

    /// The CPUs that it serves, if not all.
    #[cfg(feature = "beside")]
    pub fn cpus(&self) -> Result<Option<Vec<u32>>> {
        Ok(self
            .files
            .cpu_list("cpus")?
            .or(self.files.cpu_list("cpumask")?))
    }

    /// The terms that `name` stands for, as CoreSight's `autofdo` does.
    fn alias(&self, name: &str) -> Result<Option<Vec<(String, u64)>>> {
        let parse = |terms: &str| Some(EventSpec::parse(&format!("/{terms}/")).ok()?.terms);
        match name.contains('/') {
            true => Ok(None),
            false => self.files.folder("events").parsed(name, parse),
        }
    }

    /// How many address filters the hardware has.
    pub fn filter_slots(&self) -> Result<u64> {
        Ok(self.files.decimal("nr_addr_filters")?.unwrap_or(0))
    }
}
