//! perf's event syntax: `pmu/term,term=value,@sink/modifiers`, names, tracepoints and breakpoints,
//! in lists and in `{groups}`.

use crate::quantity::number;
use crate::{Error, Level, Result};
use aux_core::{Attr, AttrFlags};

/// The terms whose value is not a number.
const WORDED_TERMS: [&str; 3] = ["aux-action", "branch_type", "call-graph"];
const MODIFIERS: &str = "ukhGHpPIDe";
/// perf has these too. They are known so that `cycles:S` is not taken for a tracepoint.
const OTHER_MODIFIERS: &str = "SWbRX";
const LONGEST_LIST: usize = 64 << 10;

/// An event as the user wrote it, not yet checked against a PMU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSpec {
    /// A PMU, an event's name or a tracepoint's system.
    pub pmu: String,
    pub form: Form,
    /// In the order written; a bare term has the value 1.
    pub terms: Vec<(String, u64)>,
    pub words: Vec<(String, String)>,
    pub sink: Option<String>,
    /// What perf calls the event: the `name` term, or else the whole text.
    pub name: String,
    /// Whether it is in the group of the event before it.
    pub is_member: bool,
    /// Overrides the modifiers.
    pub only: Option<Level>,
    modifiers: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Form {
    #[default]
    Named,
    /// With its name in the system.
    Tracepoint(String),
    Breakpoint {
        address: u64,
        len: Option<u64>,
        access: String,
    },
}

/// Splits at each `separator` that is not in quotes.
fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    text.split(move |letter| {
        is_quoted ^= letter == '\'';
        letter == separator && !is_quoted
    })
}

/// Whether the slash between these is a breakpoint's, as in `mem:0x1000/8`, and opens no terms.
fn leads_to_length(before: &str, after: &str) -> bool {
    before.trim_start().starts_with("mem:")
        && !before.contains('/')
        && after.starts_with(|letter: char| letter.is_ascii_digit())
}

/// Splits after the first event of a list.
fn first_event(list: &str) -> (&str, &str) {
    let (mut is_quoted, mut is_in_terms) = (false, false);
    for (at, letter) in list.char_indices() {
        match letter {
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '/' if !leads_to_length(&list[..at], &list[at + 1..]) => is_in_terms = !is_in_terms,
            ',' | '{' | '}' if !is_in_terms => return list.split_at(at),
            _ => {}
        }
    }
    (list, "")
}

/// Parses `a,{b,c}:u,d`.
pub fn parse_list(text: &str) -> Result<Vec<EventSpec>> {
    if text.len() > LONGEST_LIST {
        return Err(Error::usage(format!(
            "the events take {} bytes, and the most is {LONGEST_LIST}; a tracepoint's name may have a *",
            text.len()
        )));
    }
    let wrong = |why: &str| Error::usage(format!("events {:?}: {why}", text.trim()));
    if text.matches('\'').count() % 2 == 1 {
        return Err(wrong("the closing ' is missing"));
    }
    let (mut specs, mut group, mut rest) = (Vec::<EventSpec>::new(), None, text.trim());
    loop {
        if let Some(inner) = rest.strip_prefix('{').filter(|_| group.is_none()) {
            (group, rest) = (Some(specs.len()), inner);
        }
        let event;
        (event, rest) = first_event(rest);
        if rest.starts_with('{') {
            return Err(wrong("a group has no name, and holds no other group"));
        }
        let is_member = group.is_some_and(|first| first < specs.len());
        specs.push(EventSpec::parse_one(event.trim(), is_member)?);
        if let Some(after) = rest.strip_prefix('}') {
            let first = group.take().ok_or_else(|| wrong("a } has no {"))?;
            let modifiers;
            (modifiers, rest) = first_event(after);
            (specs[first..].iter_mut()).try_for_each(|spec| spec.modify(modifiers))?;
        }
        match rest.strip_prefix(',') {
            Some(more) => rest = more.trim_start(),
            None if !rest.is_empty() => return Err(wrong("a comma must follow a group")),
            None if group.is_some() => return Err(wrong("the closing } is missing")),
            None => return Ok(specs),
        }
    }
}

impl EventSpec {
    /// For where there can be only one.
    pub fn parse(text: &str) -> Result<Self> {
        let mut specs = parse_list(text)?;
        specs.pop().filter(|_| specs.is_empty()).ok_or_else(|| {
            let text = text.trim();
            Error::usage(format!(
                "events {text:?}: only one event, the trace event, can be given here"
            ))
        })
    }

    fn parse_one(text: &str, is_member: bool) -> Result<Self> {
        let wrong = |why: &str| Error::usage(format!("event {text:?}: {why}"));
        let mut parts = Vec::from_iter(split_unquoted(text, '/'));
        if parts.len() > 1 && leads_to_length(parts[0], parts[1]) {
            parts[0] = &text[..parts[0].len() + 1 + parts[1].len()];
            parts.remove(1);
        }
        let (head, terms, modifiers) = match parts[..] {
            [""] => return Err(wrong("it is empty; remove a comma")),
            [head] => (head, "", ""),
            [head, terms, modifiers] => (head, terms, modifiers),
            [_, _] => {
                return Err(wrong(
                    "the closing slash is missing; write PMU/TERMS/ or PMU/TERMS/u",
                ));
            }
            _ => {
                return Err(wrong(
                    "write PMU/TERMS/MODIFIERS, and a comma before the next",
                ));
            }
        };
        let mut pieces = head.split(':').map(str::trim).peekable();
        let mut spec = Self {
            pmu: pieces.next().unwrap_or_default().to_owned(),
            name: text.to_owned(),
            is_member,
            ..Self::default()
        };
        let is_modifier = |letter| MODIFIERS.contains(letter) || OTHER_MODIFIERS.contains(letter);
        if let Some(place) = pieces.next_if(|_| spec.pmu == "mem") {
            let bad = || wrong("write mem:ADDRESS[/LENGTH][:rwx], as in mem:0x1000/8:w");
            let (address, len) =
                (place.split_once('/')).map_or((place, None), |it| (it.0, Some(it.1)));
            let is_access = |piece: &&str| piece.chars().all(|letter| "rwx".contains(letter));
            spec.form = Form::Breakpoint {
                address: number(address).ok_or_else(bad)?,
                len: len.map(|len| number(len).ok_or_else(bad)).transpose()?,
                access: pieces.next_if(is_access).unwrap_or_default().into(),
            };
        } else if let Some(name) = pieces.next_if(|piece| !piece.chars().all(is_modifier)) {
            spec.form = Form::Tracepoint(name.into());
        }
        (pieces.chain([modifiers])).try_for_each(|modifiers| spec.modify(modifiers))?;
        for term in split_unquoted(terms, ',').map(str::trim) {
            let (name, value) = term.split_once('=').unwrap_or((term, "1"));
            let (name, value) = (name.trim(), value.trim());
            if let Some(sink) = term.strip_prefix('@') {
                spec.sink = Some(sink.trim().to_owned());
            } else if name == "name" {
                spec.name = value.trim_matches('\'').to_owned();
            } else if WORDED_TERMS.contains(&name) {
                (spec.words).push((name.to_owned(), value.trim_matches('\'').to_owned()));
            } else if !term.is_empty() {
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

    /// Adds modifiers, which may have a colon before them.
    pub fn modify(&mut self, modifiers: &str) -> Result<()> {
        let modifiers = modifiers.trim().trim_start_matches(':');
        self.modifiers += modifiers;
        let why = match modifiers
            .chars()
            .find(|letter| !MODIFIERS.contains(*letter))
        {
            Some('S') => {
                "S is not supported; leave it out, and each event takes its own samples".into()
            }
            Some(unknown) => format!(
                "unknown modifier {unknown:?}; the choices are u (user), k (kernel), h (hypervisor), G (guest), \
                 H (host), p and P (precise), I (not idle), D (pinned) and e (exclusive)"
            ),
            None if self.modifiers.matches('p').count() > 3 => {
                "p can stand three times at most".into()
            }
            None => return Ok(()),
        };
        Err(self.wrong(&why))
    }

    pub fn wrong(&self, why: &str) -> Error {
        Error::usage(format!("event {:?}: {why}", self.name))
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
        self.modifiers.contains(['u', 'k', 'h']) || self.only.is_some()
    }

    /// Whether the user chose between guests and the host.
    pub fn names_guests(&self) -> bool {
        self.modifiers.contains(['G', 'H'])
    }

    /// Whether any precision will do, the higher the better.
    pub fn takes_any_precision(&self) -> bool {
        self.modifiers.contains('P')
    }

    /// The same event for user space only.
    pub fn in_user_space(mut self) -> Self {
        let follows_name = self.modifiers.is_empty() && !self.name.ends_with(['/', ':']);
        self.name += if follows_name { ":u" } else { "u" };
        self.modifiers.push('u');
        self
    }

    pub fn apply_modifiers(&self, attr: &mut Attr) {
        let has = |letter| self.modifiers.contains(letter);
        if self.modifiers.contains(['u', 'k', 'h']) {
            attr.flags.set(AttrFlags::EXCLUDE_USER, !has('u'));
            attr.flags.set(AttrFlags::EXCLUDE_KERNEL, !has('k'));
            attr.flags.set(AttrFlags::EXCLUDE_HV, !has('h'));
        }
        self.only.iter().for_each(|level| level.confine(attr));
        // perf leaves guests out by default, except with `k` or `h` alone.
        let leaves_guests_out = has('H') || has('u') || self.modifiers.is_empty();
        let precision = (self.modifiers.matches('p').count()).max(3 * usize::from(has('P')));
        for (flag, is_set) in [
            (AttrFlags::EXCLUDE_GUEST, leaves_guests_out && !has('G')),
            (AttrFlags::EXCLUDE_HOST, has('G') && !has('H')),
            (AttrFlags::EXCLUDE_IDLE, has('I')),
            (AttrFlags::PINNED, has('D') && !self.is_member),
            (AttrFlags::EXCLUSIVE, has('e') && !self.is_member),
            (AttrFlags::PRECISE_1, precision & 1 != 0),
            (AttrFlags::PRECISE_2, precision & 2 != 0),
        ] {
            attr.flags.set(flag, is_set);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_only_between_events() {
        let list = " {intel_pt/cyc,tsc=0/ , cycles/name='a,b/}'/pp}:u,sched:sched_switch:k,\
                    mem:0x10/8:w:u,mem:16/period=2/ \r\n";
        let specs = parse_list(list).unwrap();
        let seen = specs.iter().map(|spec| {
            let EventSpec { pmu, name, .. } = spec;
            let (terms, modifiers) = (spec.terms.len(), &spec.modifiers);
            format!("{pmu} {name} {terms} {modifiers} {}", spec.is_member)
        });
        assert_eq!(
            Vec::from_iter(seen),
            [
                "intel_pt intel_pt/cyc,tsc=0/ 2 u false",
                "cycles a,b/} 0 ppu true",
                "sched sched:sched_switch:k 0 k false",
                "mem mem:0x10/8:w:u 0 u false",
                "mem mem:16/period=2/ 1  false",
            ]
        );
        let breakpoint = |len, access: &str| Form::Breakpoint {
            address: 16,
            len,
            access: access.into(),
        };
        assert_eq!(specs[2].form, Form::Tracepoint("sched_switch".into()));
        assert_eq!(specs[3].form, breakpoint(Some(8), "w"));
        assert_eq!(specs[4].form, breakpoint(None, ""));
    }

    #[test]
    fn a_malformed_list_is_refused_with_its_fault() {
        for (list, fault) in [
            ("{a,b", "closing }"),
            ("a,b}", "has no {"),
            ("{a,{b}}", "no other group"),
            ("{a}{b}", "comma must follow"),
            ("a,,b", "empty"),
            ("{a:pp}:pp", "three times"),
            ("{a,b}:S", "own samples"),
            ("mem:main:x", "mem:ADDRESS"),
            ("a/b,c", "closing slash"),
            ("a:b'c,d", "closing '"),
            (&"a,".repeat(1 << 16), "the most is 65536"),
        ] {
            let error = parse_list(list).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
