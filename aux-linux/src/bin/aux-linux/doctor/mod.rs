//! `aux-linux doctor`: can I trace here, and if not, why?

mod facts;
mod memory;
mod trial;
mod words;

use aux_linux::plan::Machine;
use aux_linux::{Result, probe};
use serde::Serialize;

use self::facts::{Access, Pmu, System};
use self::memory::Memory;
use self::trial::Trial;
use crate::flags::worded;
use crate::output::{print, write_json};

const EXIT_CANNOT_TRACE: u8 = 1;

/// Say whether hardware trace works here, and if not, why
#[derive(clap::Args)]
#[command(
    after_help = "It changes no setting and writes no file. Exits with 1 unless a trial recording got trace."
)]
pub(super) struct Args {
    /// Print one JSON object instead of the table
    #[arg(long)]
    json: bool,
    /// Be the command that a trial traces
    #[arg(long, hide = true)]
    exercise: bool,
}

#[derive(Serialize)]
struct Findings {
    system: System,
    access: Access,
    memory: Memory,
    /// Whether `--lossless` has the kernel's help; `None` where no event may be opened.
    kernel_can_hold: Option<bool>,
    pmus: Vec<Pmu>,
    trials: Vec<Trial>,
    works: bool,
    /// The line of the first trial that got trace.
    command: Option<String>,
    problem: Option<String>,
}

pub(super) fn run(args: &Args) -> Result<u8> {
    if args.exercise {
        trial::exercise();
        return Ok(0);
    }
    let (machine, access) = (Machine::current()?, Access::probe());
    let (pmus, absence) = match probe::pmus() {
        Ok(pmus) => (pmus.into_iter().map(Pmu::from).collect(), None),
        Err(error) => (Vec::new(), Some(worded(error.message()))),
    };
    let trials = match trial::run_all(&pmus) {
        Ok(trials) => trials,
        Err(signal) => return Ok(128 + signal as u8),
    };
    let passed = trials.iter().find(|trial| trial.problem.is_none());
    let findings = Findings {
        system: System::read(&machine),
        memory: Memory::plan(&machine),
        kernel_can_hold: access
            .user_space_refusal
            .is_none()
            .then(probe::kernel_can_hold),
        access,
        pmus,
        works: passed.is_some(),
        command: passed.map(|trial| trial.command.clone()),
        problem: match trials.first() {
            Some(first) => first.problem.clone().filter(|_| passed.is_none()),
            None => absence,
        },
        trials,
    };
    print(|out| match args.json {
        true => write_json(out, &findings),
        false => out.write_all(words::table(&findings).as_bytes()),
    })?;
    Ok(if findings.works { 0 } else { EXIT_CANNOT_TRACE })
}
