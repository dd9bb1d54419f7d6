//! Reads the timeline that `show` writes, by its times alone, as a viewer would.

use serde_json::Value;

/// The events of all threads, each after those that hold it.
pub struct Timeline(pub Vec<Event>);

/// A call or a gap.
#[derive(Debug)]
#[allow(missing_docs, reason = "the format's own names")]
pub struct Event {
    pub tid: u64,
    pub name: String,
    pub cat: String,
    /// In nanoseconds.
    pub times: std::ops::Range<u64>,
    /// The place in the list of the event that holds it.
    pub parent: Option<usize>,
}

impl Timeline {
    /// Panics unless every thread has a name, and its events nest.
    pub fn parse(text: &str) -> Self {
        let file: Value = serde_json::from_str(text).unwrap();
        let all = file["traceEvents"].as_array().unwrap();
        let nanos = |micros: &Value| (micros.as_f64().unwrap() * 1000.0).round() as u64;
        let event = |event: &Value| Event {
            tid: event["tid"].as_u64().unwrap(),
            name: event["name"].as_str().unwrap().into(),
            cat: event["cat"].as_str().unwrap().into(),
            times: nanos(&event["ts"])..nanos(&event["ts"]) + nanos(&event["dur"]),
            parent: None,
        };
        let mut events = Vec::from_iter(all.iter().filter(|it| it["ph"] == "X").map(event));
        events.sort_by_key(|it| (it.tid, it.times.start, std::cmp::Reverse(it.times.end)));
        let named = Vec::from_iter(all.iter().filter(|it| it["name"] == "thread_name"));
        let mut open: Vec<usize> = Vec::new();
        for index in 0..events.len() {
            let event = &events[index];
            assert!(named.iter().any(|name| name["tid"] == event.tid));
            open.retain(|&it| {
                events[it].tid == event.tid && events[it].times.end > event.times.start
            });
            if let Some(parent) = open.last().map(|&parent| &events[parent]) {
                let is_inside = event.times.end < parent.times.end;
                assert!(
                    is_inside && ![&event.cat, &parent.cat].contains(&&"gap".into()),
                    "{event:?} in {parent:?}"
                );
            }
            events[index].parent = open.last().copied();
            open.push(index);
        }
        Self(events)
    }

    /// The events with this name whose start was seen.
    pub fn calls_of<'t>(&'t self, name: &'t str) -> impl Iterator<Item = &'t Event> {
        (self.0.iter()).filter(move |event| event.name == name && event.cat != "inferred")
    }

    /// For each of them, what holds it, outermost first.
    pub fn stacks_of<'t>(&'t self, name: &'t str) -> impl Iterator<Item = Vec<&'t str>> {
        self.calls_of(name).map(|call| {
            let callers = std::iter::successors(call.parent, |&at| self.0[at].parent);
            let callers = Vec::from_iter(callers.map(|at| self.0[at].name.as_str()));
            callers.into_iter().rev().collect()
        })
    }
}

/// The functions in the stack on `show`'s screen, innermost first, and each as often as it is there.
pub fn stack_on(screen: &str) -> Vec<&str> {
    let rows = screen
        .lines()
        .skip_while(|line| !line.starts_with("The stack"))
        .skip(1);
    let calls = rows.take_while(|row| !row.is_empty()).flat_map(|row| {
        let times = row
            .strip_suffix(" times")
            .and_then(|row| row.rsplit(' ').next()?.parse().ok());
        std::iter::repeat_n(row.trim().split("  ").next().unwrap(), times.unwrap_or(1))
    });
    calls.collect()
}
