//! CoreSight's sinks: which one an event uses, and which CPUs can reach it.

use std::thread::sleep;
use std::time::Duration;

use rustix::io::Errno;
use rustix::param::page_size;

use super::{Device, EventSpec, uncovered};
use aux_base::{Error, Result};
use aux_core::Attr;
use aux_sys::event::Event;
use aux_sys::mapping::{AuxRing, MapError, Rings};

/// Whether an event's trace can get from a CPU to a sink.
pub(super) type Probe = fn(&Attr, u32) -> bool;

pub(super) struct Sinks {
    names: Vec<String>,
    /// `None` leaves the choice to the kernel, which prefers a CPU's own TRBE.
    chosen: Option<String>,
}

impl Sinks {
    /// Puts the sink that `spec` names in `attr`, which may already hold one by its id.
    pub fn choose(pmu: &Device, spec: &EventSpec, attr: &mut Attr) -> Result<Self> {
        let folder = pmu.files.folder("sinks");
        let names = folder.entries();
        let id = pmu.get(attr, "sinkid")?;
        let wanted = match &spec.sink {
            Some(name) => format!("{name:?}"),
            None => format!("with the id {id:#x}"),
        };
        let mut chosen = None;
        for name in &names {
            let its_id = folder.hex(name)?.unwrap_or(0);
            if spec.sink.as_ref().map_or(id == its_id, |sink| sink == name) {
                pmu.set(attr, "sinkid", its_id)?;
                chosen = Some(name.clone());
            }
        }
        if chosen.is_none() && (spec.sink.is_some() || id != 0) {
            let old_kernel = aux_host::old_kernel();
            return Err(Error::usage(match names.is_empty() {
                true => format!(
                    "cs_etm has no sink {wanted}, nor any other; {}",
                    old_kernel
                        .as_deref()
                        .unwrap_or("modprobe coresight-tmc or coresight-trbe")
                ),
                false => format!(
                    "cs_etm has no sink {wanted}; the choices are {}",
                    names.join(", ")
                ),
            }));
        }
        Ok(Self { names, chosen })
    }

    /// Kernels before 5.9 choose no sink. Takes the one that most of `cpus` reach, and of
    /// equals an ETR, whose buffer is in memory and not a few KiB on the chip.
    pub fn supply_default(
        &mut self,
        pmu: &Device,
        attr: &mut Attr,
        cpus: &[u32],
        probe: Probe,
    ) -> Result<()> {
        let has_trbe = self.names.iter().any(|name| name.starts_with("trbe"));
        if self.chosen.is_some() || has_trbe || cpus.iter().any(|&cpu| probe(attr, cpu)) {
            return Ok(());
        }
        let (mut trial, mut best) = (*attr, (0, true));
        for name in &self.names {
            let id = pmu.files.folder("sinks").hex(name)?.unwrap_or(0);
            pmu.set(&mut trial, "sinkid", id)?;
            let reach = cpus.iter().filter(|&&cpu| probe(&trial, cpu)).count();
            let merit = (reach, name.contains("etr"));
            if merit > best {
                (*attr, best, self.chosen) = (trial, merit, Some(name.clone()));
            }
        }
        Ok(())
    }

    /// Whether the trace of `cpu` goes to a TRBE, and not to a shared sink.
    pub fn is_trbe(&self, cpu: u32) -> bool {
        match &self.chosen {
            Some(name) => name.starts_with("trbe"),
            None => self.names.contains(&format!("trbe{cpu}")),
        }
    }

    /// Those of `cpus` whose trace will arrive, with a note on the rest. If no CPU has a
    /// path, all are kept, so that mapping the ring fails with the kernel's own error.
    pub fn covered(
        &self,
        attr: &Attr,
        cpus: &[u32],
        per_cpu: bool,
        probe: Probe,
        notes: &mut Vec<String>,
    ) -> Vec<u32> {
        let mut covered = cpus.to_vec();
        let mut has_path = false;
        covered.retain(|&cpu| {
            // A lack of trace ids looks the same, and the kernel frees the last probe's in a worker.
            let mut pauses = (1..8).filter(|_| has_path).map(Duration::from_millis);
            has_path = cpus.len() == 1
                || probe(attr, cpu)
                || pauses.any(|pause| {
                    sleep(pause);
                    probe(attr, cpu)
                });
            has_path
        });
        let Some(&first) = covered.first() else {
            return cpus.to_vec();
        };
        let sink = self.chosen.as_deref().unwrap_or("a sink");
        notes.extend(uncovered(cpus, &covered, &format!("no path to {sink}")));
        if !per_cpu {
            let reaching = covered.clone();
            covered.retain(|&cpu| self.is_trbe(cpu) == self.is_trbe(first));
            let why = "a thread's ring takes one kind of sink; name one with @, or record per CPU";
            notes.extend(uncovered(&reaching, &covered, why));
        }
        covered
    }
}

/// Asks the kernel, by mapping a small ring: a thread's event would be silent on a CPU
/// with no path. Any other failure is left for the recording itself to meet and explain.
pub(super) fn kernel_finds_path(attr: &Attr, cpu: u32) -> bool {
    let Ok(event) = Event::open(&mut { *attr }, Some(0), Some(cpu)) else {
        return true;
    };
    let aux = AuxRing {
        bytes: 4 * page_size(),
        tail_alignment: Some(1),
        mirrored: false,
    };
    let refusal = Rings::map(&event, page_size(), Some(aux)).err();
    !matches!(refusal, Some(MapError::Aux(Errno::NOMEM)))
}
