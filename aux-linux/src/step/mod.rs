//! The software source `step//`: a true trace of a command's first thread, with no hardware.
//!
//! ```text
//! tracee → stepper → packets → rings → the drain and writer that hardware trace uses
//! ```
//!
//! The stepper follows the thread under ptrace, one [`leg`] at a time, and reads its
//! instructions through [`code`].

mod code;
mod event;
mod instruction;
mod leg;
mod packets;
mod request;
mod rings;
mod session;
mod sigtrap;
mod stepper;
mod tracee;

use aux_core::{Driver, Ring};

use self::packets::Encoder;
use self::rings::Rings;
use self::session::Session;
use self::stepper::{Counts, Stepper};
use self::tracee::Tracee;
use crate::plan::{Bytes, Machine, Memlock};
use crate::pmu::EventSpec;
use crate::record::signals::Caught;
use crate::record::workload::Workload;
use crate::record::{Options, Summary};
use crate::sys::mapping::LazyMemory;
use crate::{Error, Result, output, pipeline};
use aux_base::Context;

/// Holds the record of a mapping with the longest path.
const MIN_DATA_BYTES: usize = 8 << 10;

pub(crate) fn record(spec: EventSpec, options: &Options) -> Result<Summary> {
    request::check(&spec, options)?;
    let name = spec.name;
    let memlock = Memlock::Lifted("the rings are ordinary memory");
    let machine = Machine {
        memlock,
        ..Machine::current()?
    };
    let plan = machine.draft(Driver::IntelPt, 1, options.sizes, false)?;
    let reserve = |bytes| {
        LazyMemory::new(bytes).context(format_args!("reserve a ring of {}", Bytes(bytes as u64)))
    };
    let mut data_memory = reserve(plan.data_bytes().max(MIN_DATA_BYTES))?;
    let mut aux_memory = reserve(plan.aux_bytes())?;
    let (mut data, mut aux) = (ring(&mut data_memory)?, ring(&mut aux_memory)?);

    let signals = Caught::catch(options)?;
    let piped = output::is_standard_output(&options.output.output);
    let workload = Workload::fork(&options.command, None, &signals.inheritance, piped)?;
    let pid = workload.pid;
    let (clock, time) = event::clock();
    let stepper = Stepper::new(Tracee::seize(pid)?, Encoder::new(clock));
    let mut session = Session::new(workload, &signals, stepper);

    let metadata = event::metadata();
    let description = event::description(name.clone(), &metadata, time);
    let stored = pipeline::run(
        &options.output,
        description,
        Some(&signals.endings),
        |drain| {
            let (producer, consumer) = aux.split();
            let aux = (
                producer.with_watermark(plan.watermark_bytes() as usize),
                consumer,
            );
            session.run(&mut Rings::new(
                drain,
                [data.split(), aux],
                pid.as_raw_pid(),
                time,
            ))
        },
    );
    let (ending, status) = session.end_command();

    let mut stored = stored?;
    let stepper = &session.stepper;
    stored
        .notes
        .splice(..0, notes(stepper.counts, stepper.has_debug_registers()));
    if status.is_none() {
        stored.notes.push(format!(
            "the command (process {pid}) ignored SIGTERM, and is still running"
        ));
    }
    Ok(Summary {
        stored,
        event: name,
        ending,
        status,
        hardware: None,
    })
}

fn ring(memory: &mut LazyMemory) -> Result<Ring<'_>> {
    Ring::new(memory.bytes()).map_err(|cause| Error::usage(cause.to_string()))
}

/// What the trace is, and what it lacks.
fn notes(counts: Counts, has_debug_registers: bool) -> Vec<String> {
    let Counts {
        traced,
        left_out,
        strayed,
        offspring,
    } = counts;
    let mut notes = vec![format!(
        "a software trace, made under ptrace: {traced} instructions of the command's first thread"
    )];
    for (count, what) in [
        (offspring, "threads and children that ran untraced"),
        (
            left_out,
            "instructions left out because no file holds them, as with JIT code",
        ),
        (
            strayed,
            "times that the thread slipped past the stepper and ran unseen",
        ),
    ] {
        notes.extend((count > 0).then(|| format!("{what}: {count}")));
    }
    if !has_debug_registers {
        notes.push(
            "the kernel granted no hardware breakpoint, so stepping was several times slower"
                .into(),
        );
    }
    notes
}
