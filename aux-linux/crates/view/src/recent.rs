//! The last things that a thread did.

use std::collections::VecDeque;

use crate::{Name, Place};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Call,
    Return,
    /// To a place that did not call the function, as after a switch of stacks.
    StrayReturn,
    /// To an address at which no code was mapped.
    ReturnToNowhere,
    TailCall,
    /// From a stub to the function that it stands for.
    Stub,
    /// To some caller, as by `longjmp` or an exception.
    Unwind,
    /// Within a function.
    Branch,
    Syscall,
    /// Into a signal's handler, or in from code that is filtered out.
    Interruption,
    /// Trace is missing here, and `name` says why.
    Gap,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub step: Step,
    /// The functions that it left and that it reached.
    pub names: [Option<Name>; 2],
    pub from: Place,
    pub to: Place,
    /// On perf's clock.
    pub time: u64,
    /// Branches in a row are one entry, with the places of the last.
    pub count: u64,
}

#[derive(Default)]
pub(crate) struct Recent(pub VecDeque<Entry>);

impl Recent {
    pub fn add(&mut self, entry: Entry, most: usize) {
        match (self.0.back_mut(), entry.step) {
            (Some(last), Step::Branch) if last.step == Step::Branch => {
                *last = Entry {
                    count: last.count + 1,
                    ..entry
                }
            }
            (Some(last), Step::Stub) if matches!(last.step, Step::Call | Step::TailCall) => {
                (last.to, last.names[1]) = (entry.to, entry.names[1]);
            }
            (Some(last), Step::Gap) if last.step == Step::Gap => *last = entry,
            (_, Step::Stub) => {}
            _ => {
                self.0.push_back(entry);
                self.0.drain(..self.0.len().saturating_sub(most));
            }
        }
    }
}
