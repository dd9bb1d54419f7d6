//! Address filters, with Intel PT's meaning. Every instruction is still stepped.

use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use aux_base::filter::{Action, Filter, Place, parse};
use aux_base::mention::FILTER;
use aux_base::{Error, Result};
use aux_host::{Binary, filter_span, resolve_filter};

use crate::code::Mapping;

#[derive(Default)]
pub struct Filters {
    spans: Vec<Span>,
    /// As a file's header has them.
    pub(super) text: Vec<u8>,
}

struct Span {
    action: Action,
    /// Offsets in the file, or with none addresses.
    range: Range<u64>,
    file: Option<Vec<u8>>,
}

/// The filters at their addresses in one process.
#[derive(Default)]
pub(super) struct Placed {
    /// `None` if everything is wanted.
    wanted: Option<Vec<Range<u64>>>,
    stops: Vec<Range<u64>>,
}

impl Filters {
    pub fn parse(texts: &[String]) -> Result<Self> {
        let mut filters = Self::default();
        for text in texts {
            for filter in parse(text)? {
                (filters.add(&filter)).map_err(|why| Error::usage(format!("{FILTER}: {why}")))?;
            }
        }
        // perf would take a bare address for the kernel's, and all the traced code for filtered out.
        if filters.spans.iter().any(|span| span.file.is_none()) {
            filters.text.clear();
        }
        Ok(filters)
    }

    fn add(&mut self, filter: &Filter) -> Result<(), String> {
        if !filter.action.is_ranged() {
            return Err("step// has no start or stop; use filter or tracestop".into());
        }
        let is_symbol = |place: &Place| matches!(place, Place::Symbol(..));
        if filter.file.is_none() && filter.to.iter().chain([&filter.from]).any(is_symbol) {
            let why =
                "a symbol with no file is the kernel's, which step// cannot see; add '@ FILE'";
            return Err(why.into());
        }
        let binary = filter.file.map(Binary::open).transpose()?;
        let text = resolve_filter(filter, binary.as_ref(), &[], &mut Vec::new())?;
        let (start, size) = filter_span(filter, binary.as_ref())?;
        self.text.extend((!self.text.is_empty()).then_some(b','));
        self.text.extend(text);
        self.spans.push(Span {
            action: filter.action,
            range: start..start.saturating_add(size),
            file: binary.map(|binary| binary.path.into_os_string().into_vec()),
        });
        Ok(())
    }

    pub(super) fn place(&self, mappings: &[&Mapping]) -> Placed {
        let mut placed = Placed::default();
        for span in &self.spans {
            let list = match span.action {
                Action::Filter => placed.wanted.get_or_insert_default(),
                _ => &mut placed.stops,
            };
            match span.file {
                Some(_) => list.extend(mappings.iter().filter_map(|mapping| span.within(mapping))),
                None => list.push(span.range.clone()),
            }
        }
        placed
    }
}

impl Span {
    fn within(&self, Mapping { record, path }: &Mapping) -> Option<Range<u64>> {
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let address =
            |offset: u64| record.addr + offset.saturating_sub(record.pgoff).min(record.len);
        (self.file.as_deref() == Some(path))
            .then(|| address(self.range.start)..address(self.range.end))
    }
}

impl Placed {
    pub fn wants(&self, address: u64) -> bool {
        let holds_it =
            |ranges: &Vec<Range<u64>>| ranges.iter().any(|range| range.contains(&address));
        self.wanted.as_ref().is_none_or(holds_it)
    }

    pub fn stops_at(&self, address: u64) -> bool {
        self.stops.iter().any(|range| range.contains(&address))
    }
}
