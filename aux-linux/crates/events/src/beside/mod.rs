//! Events that sample beside the trace.

mod cgroup;
mod names;
mod sampling;
#[cfg(test)]
mod tests;
mod tracepoint;

use std::ffi::CString;

use aux_base::event::{EventSpec, Form};
use aux_base::mention::{AUX_SAMPLE, FILTER};
use aux_base::{Error, ErrorKind, EventOptions, Result};
use aux_core::{Attr, AttrFlags, SampleType};
use aux_drain::Events;
use aux_host::{Privilege, Sysfs};
use aux_perfdata::encode::FeatureList;
use aux_perfdata::layout::feature;

use self::cgroup::Cgroups;
use self::names::{BREAKPOINT, CYCLES, HARDWARE, RAW, SOFTWARE, TRACEPOINT};
use self::sampling::Sampling;
use self::tracepoint::Tracepoints;
use crate::Template;
use crate::list::Numbered;
use crate::pmu::{Configured, Device, Scope};

/// The most that `inspect` reads, less the events that we add.
const MOST_EVENTS: usize = 4000;

pub(crate) struct Beside<'a> {
    sysfs: &'a Sysfs,
    options: &'a EventOptions,
    scope: Scope<'a>,
    configured: &'a mut Configured,
    events: Vec<Numbered>,
    /// The CPUs' own PMUs. A hybrid machine has one for each kind of core.
    cores: Vec<Device>,
    sampling: Sampling,
    tracepoints: Tracepoints,
}

impl<'a> Beside<'a> {
    pub fn new(
        sysfs: &'a Sysfs,
        options: &'a EventOptions,
        scope: Scope<'a>,
        configured: &'a mut Configured,
        events: Vec<Numbered>,
    ) -> Result<Self> {
        let cores = if events.is_empty() {
            Vec::new()
        } else {
            sysfs.core_pmus()
        };
        let cores = cores.iter().map(|name| Device::open(sysfs, name));
        Ok(Self {
            sampling: Sampling::new(options, scope.period, &mut configured.notes)?,
            cores: cores.collect::<Result<_>>()?,
            tracepoints: Tracepoints::default(),
            sysfs,
            options,
            scope,
            configured,
            events,
        })
    }

    /// `templates` has the trace events, which stood at `trace_place` in the list.
    pub fn add_to(
        &mut self,
        templates: &mut Vec<Template>,
        trace_place: Option<usize>,
        cpu_wide: bool,
    ) -> Result<()> {
        let (events, traces) = (std::mem::take(&mut self.events), templates.len());
        let named = events.len() + usize::from(trace_place.is_some());
        let cgroups = Cgroups::open(&self.options.cgroups, named, cpu_wide)?;
        templates
            .iter_mut()
            .for_each(|trace| trace.cgroup = cgroups.of(trace_place));
        let is_tracepoint = |place| {
            (events.iter()).any(|it| it.0 == place && matches!(it.1.form, Form::Tracepoint(_)))
        };
        if let Some((_, filter)) = self
            .options
            .filters
            .iter()
            .find(|(place, _)| !is_tracepoint(*place))
        {
            return Err(Error::usage(format!(
                "{FILTER} {filter:?} is not for a tracepoint"
            )));
        }
        for group in events.chunk_by(|_, (_, next)| next.is_member) {
            // A group cannot have the counters of two PMUs, so each kind of core gets its own.
            let is_split = group.len() > 1
                && !group[0].1.is_member
                && self.cores.len() > 1
                && group.iter().any(|(_, spec)| self.is_of_cores(spec));
            for core in 0..if is_split { self.cores.len() } else { 1 } {
                for (place, spec) in group {
                    let of_trace = group[0].1.is_member;
                    for mut template in
                        self.templates(*place, spec, is_split.then_some(core), of_trace)?
                    {
                        template.cgroup = cgroups.of(Some(*place));
                        templates.push(template);
                    }
                }
            }
            if templates.len() > MOST_EVENTS {
                return Err(Error::usage(format!(
                    "there are over {MOST_EVENTS} events; name fewer"
                )));
            }
        }
        self.check_bonds(&templates[traces..])
    }

    pub fn describe(&self, features: &mut FeatureList) -> Result<()> {
        if let Some(formats) = self.tracepoints.formats()? {
            features.add(feature::TRACING_DATA, formats);
        }
        if self.options.branches.is_some() {
            features.add(feature::BRANCH_STACK, Vec::new());
        }
        Ok(())
    }

    fn is_of_cores(&self, spec: &EventSpec) -> bool {
        let has_it = |core: &Device| core.has_alias(&spec.pmu);
        spec.form == Form::Named
            && names::generic(&spec.pmu).map_or_else(
                || self.cores.iter().any(has_it),
                |(kind, _)| kind != SOFTWARE,
            )
    }

    /// A pattern, or a hybrid machine, makes several of one event. `core` keeps them to one kind of core.
    fn templates(
        &mut self,
        place: usize,
        spec: &EventSpec,
        core: Option<usize>,
        of_trace: bool,
    ) -> Result<Vec<Template>> {
        let mut spec = spec.clone();
        let may_see_kernel = Privilege::current().may_trace_kernel();
        if !spec.names_levels() && !may_see_kernel {
            spec = spec.in_user_space();
        }
        let own_terms = Sampling::take_terms(&mut spec);
        let mut templates = self.identify(
            &spec,
            core,
            of_trace && self.options.aux_sample_bytes.is_some(),
        )?;
        let filters = self.options.filters.iter().filter(|(its, _)| *its == place);
        let filter =
            Vec::from_iter(filters.map(|(_, filter)| format!("({})", filter.trim()))).join(" && ");
        let filter = CString::new(filter).map_err(|_| spec.wrong("its filter holds a NUL"))?;
        for template in &mut templates {
            let attr = &mut template.event.attr;
            spec.apply_modifiers(attr);
            if !spec.names_guests() {
                attr.flags.remove(AttrFlags::EXCLUDE_GUEST);
            }
            self.sampling.apply(attr, &spec, &own_terms, of_trace)?;
            // Newer kernels refuse even a call graph that could have no part in them.
            if !may_see_kernel && attr.sample_type.contains(SampleType::CALLCHAIN) {
                attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
            }
            template.filter = Some(filter.clone()).filter(|filter| !filter.is_empty());
            template.is_member = spec.is_member;
            template.takes_any_precision = spec.takes_any_precision();
            let on_core = core
                .map(|core| self.cores[core].cpus())
                .transpose()?
                .flatten();
            let mut cpus = self.scope.cpus.to_vec();
            for allowed in [template.cpus.take(), on_core].into_iter().flatten() {
                cpus.retain(|cpu| allowed.contains(cpu));
            }
            template.cpus = Some(cpus);
        }
        if core.is_none()
            && templates
                .iter()
                .all(|it| it.cpus.as_ref().is_some_and(Vec::is_empty))
        {
            let cpus = aux_base::cpus::List(self.scope.cpus);
            return Err(spec.wrong(&format!(
                "its PMU does not serve CPU {cpus}; choose other CPUs"
            )));
        }
        Ok(templates)
    }

    /// Says what each counts. A period of 0 leaves that to the defaults.
    fn identify(
        &mut self,
        spec: &EventSpec,
        core: Option<usize>,
        samples_trace: bool,
    ) -> Result<Vec<Template>> {
        let template = |attr, name: &str, cpus| Template::new(attr, name, Events::Samples, cpus);
        let new = |(kind, config), period| {
            let mut attr = Attr::new(kind);
            (attr.config, attr.sample_period) = (config, period);
            attr
        };
        let has_own_terms = !spec.terms.is_empty() || spec.sink.is_some();
        let generic = names::generic(&spec.pmu);
        match &spec.form {
            Form::Named if generic.is_none() && self.sysfs.pmus().entries().contains(&spec.pmu) => {
                let pmu = Device::open(self.sysfs, &spec.pmu)?;
                let attr = self.on_pmu(&pmu, spec, None)?;
                Ok(vec![template(attr, &spec.name, pmu.cpus()?)])
            }
            Form::Named if self.is_of_cores(spec) && !self.cores.is_empty() => {
                let mut templates = Vec::new();
                for (index, pmu) in self.cores.iter().enumerate() {
                    if core.is_none_or(|core| core == index)
                        && (generic.is_some() || pmu.has_alias(&spec.pmu))
                    {
                        let name = match self.cores.len() {
                            1 => spec.name.clone(),
                            _ => format!("{}/{}/", pmu.name, spec.name),
                        };
                        templates.push(template(
                            self.on_pmu(pmu, spec, Some(&spec.pmu))?,
                            &name,
                            pmu.cpus()?,
                        ));
                    }
                }
                Ok(templates)
            }
            Form::Named if generic.is_none() => Err(self.unknown(spec)),
            _ if has_own_terms => Err(spec.wrong(&format!(
                "its only terms are {}",
                sampling::TERMS.join(", ")
            ))),
            // As in perf, time stands in for cycles. It can also take samples of trace as well as any counter.
            Form::Named
                if generic == Some((HARDWARE, CYCLES))
                    || samples_trace && self.is_of_cores(spec) =>
            {
                let note = format!(
                    "this machine has no hardware counters, so cpu-clock samples in place of {}",
                    spec.pmu
                );
                self.configured.notes.push(note);
                let name = spec.name.replacen(&spec.pmu, "cpu-clock", 1);
                Ok(vec![template(new((SOFTWARE, 0), 0), &name, None)])
            }
            Form::Named => match generic.filter(|(kind, _)| *kind == SOFTWARE) {
                Some(event) => Ok(vec![template(new(event, 0), &spec.name, None)]),
                None => Err(Error::new(
                    ErrorKind::Unsupported,
                    format!(
                        "event {:?}: this machine has no hardware counters, as in most virtual ones; try cpu-clock",
                        spec.name
                    ),
                )),
            },
            Form::Tracepoint(pattern) => {
                let found = self.tracepoints.find(spec, pattern)?.into_iter();
                Ok(Vec::from_iter(found.map(|(name, id)| {
                    let mut attr = new((TRACEPOINT, id), 1);
                    attr.sample_type |=
                        SampleType::RAW | SampleType::TIME | SampleType::CPU | SampleType::PERIOD;
                    template(attr, &name, None)
                })))
            }
            Form::Breakpoint {
                address,
                len,
                access,
            } => {
                let mut attr = new((BREAKPOINT, 0), 1);
                let bit = |letter, bit| if access.contains(letter) { bit } else { 0 };
                attr.bp_type = if access.is_empty() {
                    3
                } else {
                    bit('r', 1) | bit('w', 2) | bit('x', 4)
                };
                let of_code = if cfg!(target_arch = "x86_64") { 8 } else { 4 };
                (attr.config1, attr.config2) = (
                    *address,
                    len.unwrap_or(if access == "x" { of_code } else { 4 }),
                );
                Ok(vec![template(attr, &spec.name, None)])
            }
        }
    }

    /// `name`, or a term, may be a generic event, a raw one or one of the PMU's aliases.
    fn on_pmu(&self, pmu: &Device, spec: &EventSpec, name: Option<&str>) -> Result<Attr> {
        crate::pmu::refuse_sink(spec)?;
        let mut attr = Attr::new(pmu.kind);
        attr.sample_period = 0;
        let is_core = self.cores.iter().any(|core| core.name == pmu.name);
        let terms = spec.terms.iter().map(|(term, value)| (&**term, *value));
        for (term, value) in name.map(|name| (name, 1)).into_iter().chain(terms) {
            match names::generic(term).filter(|(kind, _)| is_core && *kind != SOFTWARE) {
                Some((RAW, config)) if name.is_none() || self.cores.len() > 1 => {
                    attr.config = config;
                }
                Some((kind, config)) => {
                    let which = if self.cores.len() > 1 { pmu.kind } else { 0 };
                    (attr.kind, attr.config) = (kind, u64::from(which) << 32 | config);
                }
                None => pmu.apply_term(&mut attr, term, value)?,
            }
        }
        Ok(attr)
    }

    fn unknown(&self, spec: &EventSpec) -> Error {
        let core = self.cores.first().map_or("cpu", |core| &core.name);
        spec.wrong(&format!(
            "it is no generic event, and no PMU: those are {}\n  \
             a vendor's name must be spelled as terms, as in {core}/event=0xc5,umask=0x0/; \
             `perf list --details NAME` prints them",
            self.sysfs.pmus().entries().join(", ")
        ))
    }

    /// Checks what the events ask of the trace event.
    fn check_bonds(&self, beside: &[Template]) -> Result<()> {
        let pmu = &self.configured.events[0].pmu;
        let count =
            |test: fn(&Attr) -> bool| beside.iter().filter(|it| test(&it.event.attr)).count();
        let outputs = count(|attr| attr.flags.contains(AttrFlags::AUX_OUTPUT));
        let conflict = if self.scope.is_sampled && count(|attr| attr.aux_sample_size > 0) == 0 {
            format!(
                "{AUX_SAMPLE} needs a group that the trace event leads, as in '{{intel_pt//u,cycles:u}}'"
            )
        } else if outputs > 0 && !self.configured.abilities.serves_samples {
            format!("aux-output sends samples into Intel PT, and not into {pmu}; leave it out")
        } else if count(|attr| attr.aux_action != 0) > 0 {
            return self.configured.require_pauses();
        } else {
            return Ok(());
        };
        Err(Error::usage(conflict))
    }
}
