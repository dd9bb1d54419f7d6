//! Every short interleaving of a reader that obeys a [`Monitor`] with a kernel that has two
//! tasks on one CPU. The kernel may act between any two of the reader's steps.

use std::collections::{HashSet, VecDeque};
use std::vec::Vec;
use std::{format, vec};

use super::*;
use crate::model::{Config, Hardware, Model, Step};
use crate::record::Aux;
use crate::{Consumer, Gap, Ring};

const PAGE: usize = 2;
const SIZE: usize = 4 * PAGE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Move {
    /// The running task makes a page of trace.
    Work,
    Switch,
    Read,
}

/// What the reader does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Next {
    Records,
    Head,
    Release(usize),
    LookAgain(Position, usize),
    Decide,
    Disable(usize),
    Enable(usize, bool),
    Enabled,
    Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    None,
    /// The reader compares the head only with the tail from before its copy.
    OldTailOnly,
    NoAudit,
    NoDisable,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    hardware: Hardware,
    /// Whether the kernel's request to disable an event is lost, as on CPU 0 of Linux 6.1.
    forgetful: bool,
    fault: Fault,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
struct Task {
    off: bool,
    pending_disable: bool,
}

struct World<'r> {
    case: Case,
    model: Model<'r>,
    tasks: [Task; 2],
    current: usize,
    /// Whether the kernel counts the current task's event as running.
    active: bool,
    /// The tail that the driver last read, and the pages traced since.
    run: (Position, usize),
    shortfall: i64,
    records: VecDeque<Aux>,
    /// The heads at which a task worked untraced.
    holes: Vec<Position>,
    ring: Consumer<'r>,
    monitor: Monitor,
    next: Next,
    first_tail: Position,
    gaps: Vec<Gap>,
}

fn log(gaps: &mut Vec<Gap>) -> impl FnMut(Finding) {
    |finding| match finding {
        Finding::Gap(GapKind::Collision, ..) => {}
        Finding::Gap(kind, at, _) => gaps.push(Gap::new(kind, None, at, 0)),
        Finding::Reaches(at) => gaps.last_mut().unwrap().reach(at),
    }
}

impl World<'_> {
    fn head(&mut self) -> Position {
        let grant = self.ring.grant().unwrap();
        grant.position().advance(grant.len() as u64)
    }

    /// Queues the step's records, and says whether any is truncated.
    fn publish(&mut self, step: &Step) -> bool {
        self.records.extend(step.records());
        (step.records().iter()).any(|record| record.flags.contains(AuxFlags::TRUNCATED))
    }

    fn sched_in(&mut self) {
        if !self.tasks[self.current].off && !self.active {
            let step = self.model.start();
            self.run = (self.ring.published_tail(), 0);
            self.publish(&step);
            self.active = self.model.is_running();
            self.tasks[self.current].pending_disable |= !self.active && !self.case.forgetful;
        }
    }

    fn sched_out(&mut self) {
        if core::mem::take(&mut self.active) {
            let step = self.model.stop();
            let truncated = self.publish(&step) && !self.case.forgetful;
            let task = &mut self.tasks[self.current];
            task.off |= core::mem::take(&mut task.pending_disable) || truncated;
        }
    }

    fn work(&mut self) {
        self.shortfall += i64::from(!self.active);
        if !self.model.is_running() {
            let head = self.head();
            return self.holes.push(head);
        }
        let step = self.model.trace(&[1; PAGE]);
        self.run = match step.records() {
            [] => (self.run.0, self.run.1 + 1),
            _ => (self.ring.published_tail(), 0),
        };
        self.publish(&step);
        if !self.model.is_running() && !self.case.forgetful {
            self.tasks[self.current].pending_disable = true;
            self.sched_out();
        }
    }

    fn switch_event(&mut self, task: usize, on: bool) {
        if task == self.current && !on {
            self.sched_out();
        }
        let was_off = core::mem::replace(&mut self.tasks[task].off, !on);
        if task == self.current && on && was_off {
            self.sched_in();
        }
    }

    fn read(&mut self) {
        self.next = match self.next {
            Next::Records => {
                for Aux {
                    offset,
                    size,
                    flags,
                } in self.records.drain(..)
                {
                    (self.monitor).segment(Position(offset), size, flags, &mut log(&mut self.gaps));
                }
                Next::Head
            }
            Next::Head => {
                self.first_tail = self.ring.published_tail();
                match self.ring.grant().unwrap().len() {
                    0 => Next::Decide,
                    len => Next::Release(len),
                }
            }
            Next::Release(left) => {
                let (tail, piece) = (self.ring.published_tail(), left.min(2 * PAGE));
                self.ring.grant().unwrap().release_first(piece);
                Next::LookAgain(tail, left - piece)
            }
            Next::LookAgain(tail, left) => {
                let faulty = self.case.fault == Fault::OldTailOnly;
                let tail = if faulty { self.first_tail } else { tail };
                let fill = self.head().since(tail);
                if !faulty || left == 0 && fill <= SIZE as u64 {
                    self.monitor.trace_released(tail, fill, SIZE as u64);
                }
                if left == 0 {
                    Next::Decide
                } else {
                    Next::Release(left)
                }
            }
            Next::Decide => match self.monitor.action() {
                Action::Continue => Next::Enable(0, false),
                Action::Disable => Next::Disable(0),
                Action::Enable | Action::EnableLater => Next::Enable(0, true),
                Action::GiveUp => panic!("gave up on working hardware"),
            },
            Next::Disable(task) => {
                if self.case.fault != Fault::NoDisable {
                    self.switch_event(task, false);
                }
                if task == 0 {
                    Next::Disable(1)
                } else {
                    self.monitor.disabled();
                    Next::Records
                }
            }
            Next::Enable(task, restarting) => {
                self.switch_event(task, true);
                match (task, restarting) {
                    (0, _) => Next::Enable(1, restarting),
                    (_, true) => Next::Enabled,
                    (_, false) => Next::Audit,
                }
            }
            Next::Enabled => {
                let head = self.head();
                self.monitor.enabled(head, &mut log(&mut self.gaps));
                self.audit();
                Next::Records
            }
            Next::Audit => {
                self.audit();
                Next::Records
            }
        }
    }

    fn audit(&mut self) {
        let (head, nanos) = (self.head(), self.shortfall * 1_000_000);
        if self.case.fault != Fault::NoAudit {
            (self.monitor).audit(nanos..=nanos, head, &mut log(&mut self.gaps));
        }
    }

    fn play(&mut self, moves: &[Move]) {
        for step in moves {
            match step {
                Move::Work => self.work(),
                Move::Read => self.read(),
                Move::Switch => {
                    self.sched_out();
                    self.current ^= 1;
                    self.sched_in();
                }
            }
        }
    }

    /// Lets the reader run alone until it has nothing left to do.
    fn settle(&mut self) {
        for _ in 0..4 {
            self.read();
            while self.next != Next::Records {
                self.read();
            }
        }
    }

    /// All that decides what can happen next, and whether that will be right.
    fn state(&mut self) -> impl core::hash::Hash + Eq + use<> {
        let (head, holes) = (self.head(), self.uncovered());
        let shortfall = (self.monitor.baseline.as_mut()).map(|baseline| {
            (
                self.shortfall * 1_000_000 > baseline.most,
                baseline.position,
            )
        });
        let monitor = Monitor {
            baseline: None,
            ..self.monitor.clone()
        };
        let last_gap = self.gaps.last().map(|gap| (gap.earliest, gap.latest));
        format!(
            "{:?}",
            (
                (
                    &self.model,
                    self.run,
                    self.tasks,
                    self.current,
                    self.active,
                    &self.records
                ),
                (head, self.ring.position(), self.next, self.first_tail),
                (holes, shortfall, monitor, last_gap),
            )
        )
    }

    fn uncovered(&self) -> Vec<Position> {
        let covered = |hole: &Position| {
            (self.gaps.iter()).any(|gap| (gap.earliest.0..=gap.latest.0).contains(&hole.0))
        };
        let mut holes: Vec<_> = self
            .holes
            .iter()
            .copied()
            .filter(|hole| !covered(hole))
            .collect();
        holes.dedup();
        holes
    }

    fn verdict(&mut self) -> Result<(), &'static str> {
        self.settle();
        if !self.uncovered().is_empty() {
            return Err("a hole is in no gap");
        }
        let repeated =
            |pair: &[Gap]| pair[0].latest == pair[1].position && pair[1].earliest == pair[1].latest;
        if self.gaps.windows(2).any(repeated) {
            return Err("one hole has two gaps");
        }
        let stopped = self.holes.len();
        for _ in 0..4 {
            self.play(&[Move::Work, Move::Switch]);
            self.settle();
        }
        match self.holes.len() == stopped {
            true => Ok(()),
            false => Err("tracing did not come back"),
        }
    }
}

fn with_world<T>(case: Case, moves: &[Move], look: impl FnOnce(&mut World) -> T) -> T {
    let (mut buffer, driver) = ([0; SIZE], case.hardware.driver());
    let ring: Ring = Ring::new(&mut buffer).unwrap();
    let mut ring = ring
        .with_tail_alignment(driver.tail_alignment(PAGE))
        .unwrap();
    let (producer, ring) = ring.split();
    let mut world = World {
        case,
        model: Model::new(Config::new(case.hardware, PAGE, PAGE), producer).unwrap(),
        tasks: Default::default(),
        current: 0,
        active: false,
        run: (Position(0), 0),
        shortfall: 0,
        records: VecDeque::new(),
        holes: Vec::new(),
        ring,
        monitor: Monitor::new(driver, Position(0)),
        next: Next::Records,
        first_tail: Position(0),
        gaps: Vec::new(),
    };
    world.sched_in();
    world.audit();
    world.play(moves);
    look(&mut world)
}

/// Visits each state that the tasks can reach by working `pages` in all. Gives how many there
/// are, or the first schedule that goes wrong.
fn explore(case: Case, pages: usize) -> Result<usize, (&'static str, Vec<Move>)> {
    let (mut seen, mut queue) = (HashSet::new(), VecDeque::from([vec![]]));
    while let Some(moves) = queue.pop_front() {
        for step in [Move::Work, Move::Switch, Move::Read] {
            let moves = [&moves[..], &[step]].concat();
            let worked = moves.iter().filter(|step| **step == Move::Work).count();
            let verdict = with_world(case, &moves, |world| {
                let bounded = worked <= pages && world.records.len() <= 6;
                (bounded && seen.insert(world.state())).then(|| world.verdict())
            });
            match verdict {
                Some(Ok(())) => queue.push_back(moves),
                Some(Err(why)) => return Err((why, moves)),
                None => {}
            }
        }
    }
    Ok(seen.len())
}

const PAGES: usize = 7;

#[test]
fn every_hole_is_in_one_gap_and_tracing_comes_back() {
    for hardware in [
        Hardware::IntelPt,
        Hardware::IntelPtSingleEntry,
        Hardware::TrbeFill,
        Hardware::Spe,
        Hardware::Etr,
    ] {
        for forgetful in [false, true] {
            let case = Case {
                hardware,
                forgetful,
                fault: Fault::None,
            };
            let explored = explore(case, PAGES);
            assert!(matches!(explored, Ok(1000..)), "{case:?}: {explored:?}");
        }
    }
}

#[test]
fn the_search_finds_what_a_simpler_reader_misses() {
    for (hardware, forgetful, fault, why) in [
        (
            Hardware::IntelPt,
            false,
            Fault::NoAudit,
            "a hole is in no gap",
        ),
        (
            Hardware::IntelPt,
            true,
            Fault::NoDisable,
            "tracing did not come back",
        ),
        (
            Hardware::IntelPtSingleEntry,
            true,
            Fault::OldTailOnly,
            "tracing did not come back",
        ),
    ] {
        let found = explore(
            Case {
                hardware,
                forgetful,
                fault,
            },
            PAGES,
        );
        assert_eq!(found.map_err(|(why, _)| why), Err(why), "{fault:?}");
    }
}
