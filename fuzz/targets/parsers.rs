//! Any text to every parser. What one accepts must mean what a naive reading says, and
//! what it refuses must be named in a message that cannot steer a terminal.
#![no_main]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use aux_base::event::{EventSpec, Form, parse_list};
use aux_base::field::Field;
use aux_base::quantity::{parse_bytes, parse_duration};
use aux_base::{Bytes, EventOptions, Switch, cpus};
use aux_core::sizing::PageSize;
use aux_core::{Attr, Driver};
use aux_events::pmu::Scope;
use aux_events::{List, Manner};
use aux_host::Sysfs;
use aux_linux::plan::{Machine, Memlock, Plan, RingSizes};
use aux_linux::{ErrorKind, Result};

libfuzzer_sys::fuzz_target!(|text: &str| {
    size(text);
    duration(text);
    switch(text);
    ring_sizes(text);
    watermark(text);
    cpu_list(text);
    format_file(text);
    event(text);
    event_list(text);
    attrs(text);
});

fn accepted<T>(result: Result<T>) -> Option<T> {
    let check = |error: &aux_linux::Error| {
        let is_control = |c: char| c.is_control() && c != '\n';
        assert!(!error.to_string().contains(is_control), "{error:?}");
        assert!(matches!(
            error.kind(),
            ErrorKind::Usage | ErrorKind::DoesNotFit
        ));
    };
    result.inspect_err(check).ok()
}

/// Splits `1.50 Kb` into `1.50` and `kb`.
fn number_and_unit(text: &str) -> (&str, String) {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    (number, unit.trim().to_ascii_lowercase())
}

/// Checks `found` against floating point, which is exact enough to catch a wrong digit or unit.
fn check_product(found: Option<u64>, number: &str, scale: Option<u64>) {
    let exact = number.parse::<f64>().ok().zip(scale);
    let exact = exact.map(|(number, scale)| number * scale as f64);
    match (found, exact) {
        (Some(found), Some(exact)) => {
            let slop = exact / 1e15;
            assert!((exact - slop..=exact + slop + 1.0).contains(&(found as f64)));
        }
        (Some(found), None) => panic!("{found} from nonsense"),
        // Only overflow, or more digits than anyone types, excuses a refusal.
        (None, Some(exact)) => assert!(exact > 1.8e19 || number.len() > 20),
        (None, None) => {}
    }
}

fn size(text: &str) {
    let (number, unit) = number_and_unit(text);
    let is_whole = number.trim_end_matches('0').ends_with('.') || !number.contains('.');
    let mut prefixes = "kmgtpe".chars().zip(1..);
    let scale = match unit.as_str() {
        "" | "b" => is_whole.then_some(1),
        _ => prefixes
            .find(|&(prefix, _)| matches!(unit.strip_prefix(prefix), Some("" | "b" | "i" | "ib")))
            .map(|(_, power)| 1024_u64.pow(power)),
    };
    let found = accepted(parse_bytes(text).map(|bytes| (bytes, Bytes(bytes).to_string())));
    check_product(found.as_ref().map(|found| found.0), number, scale);
    if let Some((bytes, shown)) = found {
        let again = parse_bytes(&shown).unwrap();
        assert!((bytes - bytes / 100..=bytes).contains(&again), "{shown}");
    }
}

fn duration(text: &str) {
    let (number, unit) = number_and_unit(text);
    let scale = match unit.as_str() {
        "ns" | "nsec" => Some(1),
        "us" | "usec" | "µs" | "μs" => Some(10_u64.pow(3)),
        "ms" | "msec" | "" => Some(10_u64.pow(6)),
        "s" | "sec" => Some(10_u64.pow(9)),
        "m" | "min" => Some(60 * 10_u64.pow(9)),
        "h" => Some(3600 * 10_u64.pow(9)),
        "d" => Some(86_400 * 10_u64.pow(9)),
        _ => None,
    };
    let found = accepted(parse_duration(text));
    check_product(found.map(|time| time.as_nanos() as u64), number, scale);
}

/// It needs a unit, and of the two that could be either, `m` is a time and `M` a size.
fn switch(text: &str) {
    let (word, (_, unit)) = (text.trim(), number_and_unit(text));
    let expected = match (parse_bytes(text), parse_duration(text)) {
        _ if word.eq_ignore_ascii_case("signal") => Some(Switch::Signal),
        _ if unit.is_empty() => None,
        (Ok(bytes), _) if !word.ends_with('m') => Some(Switch::Bytes(bytes)),
        (_, time) => time.ok().map(Switch::Time),
    };
    assert_eq!(accepted(text.parse()), expected);
}

fn plan(sizes: RingSizes) -> Option<Plan> {
    static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
        let mut machine = Machine::current().unwrap();
        (machine.page, machine.memlock) = (PageSize::Kib4, Memlock::Lifted("unlimited"));
        machine.memory_bytes = 1 << 40;
        machine
    });
    accepted(MACHINE.plan(Driver::Etr, 1, sizes, false))
}

fn ring_sizes(text: &str) {
    let Some(plan) = accepted(text.parse()).and_then(plan) else {
        return;
    };
    for (part, found) in text.split(',').zip([plan.data_bytes(), plan.aux_bytes()]) {
        let scale = match number_and_unit(part) {
            ("", _) => continue,
            (_, unit) if unit.is_empty() => 4096,
            _ => 1,
        };
        let asked = parse_bytes(part).unwrap() * scale;
        assert_eq!(found as u64, asked.max(4096).next_power_of_two());
    }
}

fn watermark(text: &str) {
    const AUX: u64 = 1 << 20;
    let sizes = RingSizes::default().aux_bytes(AUX).parse_watermark(text);
    let Some(plan) = accepted(sizes).and_then(plan) else {
        return;
    };
    let float = |text: &str| text.trim().parse::<f64>().unwrap();
    let exact = match (text.split_once('/'), text.split_once('%')) {
        (Some((parts, whole)), _) => AUX as f64 * float(parts) / float(whole),
        (_, Some((percent, _))) => AUX as f64 * float(percent) / 100.0,
        _ => parse_bytes(text).unwrap() as f64,
    };
    assert!((1..=AUX).contains(&plan.watermark_bytes().into()));
    assert!((f64::from(plan.watermark_bytes()) - exact).abs() < 2.0);
}

/// The members of `1,6-10`, if all are at most `most`.
fn members<'a>(ranges: impl Iterator<Item = &'a str>, most: u32) -> Option<BTreeSet<u32>> {
    let mut members = BTreeSet::new();
    for range in ranges {
        let bounds = range.split('-').map(|bound| bound.trim().parse().ok());
        match bounds.collect::<Option<Vec<u32>>>()?[..] {
            [one] if one <= most => members.extend([one]),
            [low, high] if low <= high && high <= most => members.extend(low..=high),
            _ => return None,
        }
    }
    Some(members)
}

fn cpu_list(text: &str) {
    // Long lists of long ranges would only slow the search.
    if text.len() > 64 {
        return;
    }
    let ranges = text.split(',').filter(|range| !range.trim().is_empty());
    let expected = members(ranges, 65_535).map(Vec::from_iter);
    let found = accepted(cpus::parse(text));
    assert_eq!(found, expected);
    if let Some(found) = found {
        assert_eq!(cpus::parse(&cpus::List(&found).to_string()).unwrap(), found);
    }
}

fn format_file(text: &str) {
    const VALUE: u64 = 0x9e37_79b9_7f4a_7c15;
    let expected = text.split_once(':').and_then(|(name, ranges)| {
        let names = ["config", "config1", "config2", "config3", "config4"];
        let word = names.iter().position(|&known| known == name.trim())?;
        let (mut words, mut kept) = ([0; 5], 0);
        for (index, bit) in members(ranges.split(','), 63)?.into_iter().enumerate() {
            words[word] |= (VALUE >> index & 1) << bit;
            kept |= VALUE & 1 << index;
        }
        Some((words, kept))
    });
    let found = Field::parse(text).map(|field| {
        let mut attr = Attr::new(0);
        field.set(&mut attr, VALUE);
        (
            [
                attr.config,
                attr.config1,
                attr.config2,
                attr.config3,
                attr.config4,
            ],
            field.get(&attr),
        )
    });
    assert_eq!(found, expected);
}

/// No term is dropped or made up, and the event means the same when written out again.
fn event(text: &str) {
    let Some(event) = accepted(EventSpec::parse(text)) else {
        return;
    };
    // Quotes hide commas, and a breakpoint's length has a slash of its own.
    if event.form != Form::Named || text.contains(['\'', '{']) {
        return;
    }
    let written = text.split('/').nth(1).unwrap_or_default().split(',');
    let is_kept = |term: &&str| {
        let name = term.split('=').next().unwrap().trim();
        !term.is_empty() && !term.starts_with('@') && name != "name"
    };
    assert_eq!(
        written.map(str::trim).filter(is_kept).count(),
        event.terms.len() + event.words.len()
    );
    for radix in [10, 16] {
        let terms = event.terms.iter().map(|(name, value)| match radix {
            10 => format!("{name}={value}"),
            _ => format!(" {name} = {value:#x}"),
        });
        let sink = event.sink.iter().map(|sink| format!("@{sink}"));
        let again = format!(
            "{}/{}/u",
            event.pmu,
            Vec::from_iter(terms.chain(sink)).join(",")
        );
        let again = EventSpec::parse(&again).unwrap();
        assert_eq!(
            (&again.pmu, &again.terms, &again.sink),
            (&event.pmu, &event.terms, &event.sink)
        );
    }
}

/// A list means the same beside others, and in a group its events change only in being members.
fn event_list(text: &str) {
    let Some(events) = accepted(parse_list(text)) else {
        return;
    };
    assert!(!events[0].is_member && events.len() <= 1 + text.matches(',').count());
    let twice = parse_list(&format!("{text},{text}")).unwrap();
    assert_eq!(twice, [&events[..], &events].concat());
    if !text.contains('{') {
        let mut grouped = parse_list(&format!("{{{text}}}")).unwrap();
        assert!((grouped[1..].iter_mut()).all(|event| std::mem::take(&mut event.is_member)));
        assert_eq!(grouped, events);
    }
}

/// On a hybrid machine with Intel PT, whatever opens has the trace event first, and all of the rest sample.
fn attrs(text: &str) {
    static MACHINE: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
        let root = tempfile::tempdir().unwrap();
        for file in "intel_pt/type=8 intel_pt/format/pt=config:0 intel_pt/format/tsc=config:10 \
                     cpu_core/type=4 cpu_core/cpus=0 cpu_core/format/event=config:0-7 \
                     cpu_core/events/mem-loads=event=0xcd cpu_atom/type=9 cpu_atom/cpus=1"
            .split(' ')
        {
            let (path, text) = file.split_once('=').unwrap();
            let path = Sysfs::at(root.path()).pmus().path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        root
    });
    let scope = Scope {
        cpus: &[0, 1],
        ..Scope::default()
    };
    let (sysfs, options) = (Sysfs::at(MACHINE.path()), EventOptions::default());
    match List::new(&sysfs, Some(text), &options, scope, &Manner::default()) {
        Ok(List { templates, .. }) => {
            assert!(templates[0].event.attr.kind == 8 && !templates[0].is_member);
            assert!(
                templates[1..]
                    .iter()
                    .all(|it| it.event.attr.kind != 8 && it.event.attr.sample_period > 0)
            );
        }
        Err(error) => assert!(
            !error
                .to_string()
                .contains(|c: char| c.is_control() && c != '\n'),
            "{error:?}"
        ),
    }
}
