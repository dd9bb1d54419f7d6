//! perf's event syntax: `pmu/term,term=value,@sink/modifiers`.

use crate::quantity::number;
use crate::{Error, Result};
use aux_core::{Attr, AttrFlags};

/// An event as the user wrote it, not yet checked against a PMU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSpec {
    pub pmu: String,
    /// In the order written; a bare term has the value 1.
    pub terms: Vec<(String, u64)>,
    pub sink: Option<String>,
    /// What perf calls the event: the `name` term, or else the whole text.
    pub name: String,
    modifiers: String,
}

impl EventSpec {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let wrong = |why: &str| Error::usage(format!("event {text:?}: {why}"));
        let (pmu, terms, modifiers) = match text.split('/').collect::<Vec<_>>()[..] {
            _ if text.starts_with('{') => {
                return Err(wrong("groups are not supported; give one trace event"));
            }
            [pmu, terms, modifiers] => (pmu, terms, modifiers),
            [pmu] => pmu
                .split_once(':')
                .map_or((pmu, "", ""), |(pmu, modifiers)| (pmu, "", modifiers)),
            [_, _] => {
                return Err(wrong(
                    "the closing slash is missing; write PMU/TERMS/ or PMU/TERMS/u",
                ));
            }
            _ => return Err(wrong("give one trace event, as PMU/TERMS/MODIFIERS")),
        };
        if pmu.contains(',') || modifiers.contains(',') {
            return Err(wrong("only one event, the trace event, can be recorded"));
        }
        let mut spec = Self {
            pmu: pmu.trim().to_owned(),
            name: text.to_owned(),
            modifiers: modifiers.trim().trim_start_matches(':').to_owned(),
            ..Self::default()
        };
        if let Some(unknown) = spec
            .modifiers
            .chars()
            .find(|letter| !"ukhGH".contains(*letter))
        {
            return Err(wrong(&format!(
                "unknown modifier {unknown:?}; the choices are u (user), k (kernel), h (hypervisor), G (guest) and H (host)"
            )));
        }
        for term in terms
            .split(',')
            .map(str::trim)
            .filter(|term| !term.is_empty())
        {
            let (name, value) = term.split_once('=').unwrap_or((term, "1"));
            let (name, value) = (name.trim(), value.trim());
            if let Some(sink) = term.strip_prefix('@') {
                spec.sink = Some(sink.trim().to_owned());
            } else if name == "name" {
                spec.name = value.trim_matches('\'').to_owned();
            } else {
                let not_a_number = || {
                    wrong(&format!(
                        "{name:?} takes a decimal or 0x number below 2^64, not {value:?}"
                    ))
                };
                spec.terms
                    .push((name.to_owned(), number(value).ok_or_else(not_a_number)?));
            }
        }
        Ok(spec)
    }

    /// Whether this event is for the PMU `name`. `arm_spe` stands for every `arm_spe_N`.
    pub fn selects(&self, name: &str) -> bool {
        let rest = name.strip_prefix(&self.pmu);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    }

    /// Whether the user wrote this term, with any value.
    pub fn sets(&self, term: &str) -> bool {
        self.terms.iter().any(|(name, _)| name == term)
    }

    /// Whether the user chose among user, kernel and hypervisor.
    pub fn names_levels(&self) -> bool {
        self.modifiers.contains(['u', 'k', 'h'])
    }

    /// Whether the user chose between guests and the host.
    pub fn names_guests(&self) -> bool {
        self.modifiers.contains(['G', 'H'])
    }

    /// The same event for user space only.
    pub fn in_user_space(mut self) -> Self {
        self.modifiers.push('u');
        self.name.push('u');
        self
    }

    pub fn apply_modifiers(&self, attr: &mut Attr) {
        let has = |letter| self.modifiers.contains(letter);
        if self.names_levels() {
            attr.flags.set(AttrFlags::EXCLUDE_USER, !has('u'));
            attr.flags.set(AttrFlags::EXCLUDE_KERNEL, !has('k'));
            attr.flags.set(AttrFlags::EXCLUDE_HV, !has('h'));
        }
        // perf leaves guests out by default, except with `k` or `h` alone.
        let leaves_guests_out = has('H') || has('u') || self.modifiers.is_empty();
        attr.flags
            .set(AttrFlags::EXCLUDE_GUEST, leaves_guests_out && !has('G'));
        attr.flags
            .set(AttrFlags::EXCLUDE_HOST, has('G') && !has('H'));
    }
}
