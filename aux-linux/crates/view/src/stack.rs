//! One thread's call stack, as its branches show it.
//!
//! A return is matched by its address, so it needs no symbols. Trace may start anywhere, so a
//! function may also be *inferred*: seen to run, or returned to, without its call.

use crate::names::{Name, Names, Role};
use crate::script::{Branch, Kind};
use crate::{Place, Step};

/// A call returns to within this many bytes of its own address.
const LONGEST_INSTRUCTION: u64 = 15;
/// Only so many frames are searched for the one that a jump or an odd return leads to.
const REACH: usize = 1 << 14;
/// Twice what a stack of 8 MiB can hold. Calls that never return, as between coroutines, stop here.
const DEEPEST: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// The instruction at this address called it, or called what then jumped to it.
    Call(u64),
    /// Trace began in it while the thread was due to go on at this address: a signal's handler, or
    /// a call from code that is filtered out.
    Interruption(u64),
    /// It was jumped to by a function whose own call is not known.
    Jump,
    Inferred,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub name: Name,
    pub origin: Origin,
    /// Where it last was, and when on perf's clock.
    pub at: (u64, u64),
    /// The symbol whose code it runs, which is not its name's after a stub.
    code: Option<Name>,
    began: u64,
    /// Its first address, while it may yet prove to be a stub.
    entry: Option<u64>,
    is_stub: bool,
    /// Its call of `setjmp`.
    landmark: Option<u64>,
    /// Whether an exception has passed through it.
    is_unwound: bool,
}

/// A frame that has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub name: Name,
    pub start: u64,
    pub end: u64,
    pub is_inferred: bool,
}

/// What a stack needs of the rest of the walk.
pub(crate) trait Scene {
    fn names(&self) -> &Names;
    /// A name for the code at a place that begins no function.
    fn name_of(&mut self, place: Place) -> Name;
    fn is_code(&self, address: u64) -> bool;
    /// The time of the branch on perf's clock.
    fn perf_time(&self) -> u64;
    fn ended(&mut self, span: Span);
}

#[derive(Default)]
pub(crate) struct Stack {
    pub frames: Vec<Frame>,
    /// It only moves forward, so no two spans begin or end together unless one is inferred.
    pub clock: u64,
    /// When the oldest frame began. Its callers were there all along.
    since: u64,
    /// While trace is off: the address at which it ended.
    pub paused_at: Option<u64>,
    /// Whether a handler has returned, and the thread is on its way back to `paused_at`.
    is_resuming: bool,
    /// Whether the only frame is known from nothing but the last return, which may have left a filter.
    is_hearsay: bool,
}

fn follows(call: u64, address: u64) -> bool {
    address.wrapping_sub(call) <= LONGEST_INSTRUCTION
}

impl Place {
    fn function(self) -> Option<Name> {
        self.symbol.map(|(name, _)| name)
    }

    /// The function that begins here.
    fn entry(self) -> Option<Name> {
        self.symbol
            .and_then(|(name, offset)| (offset == 0).then_some(name))
    }
}

impl Frame {
    fn returns_to(&self, address: u64) -> bool {
        matches!(self.origin, Origin::Call(call) if follows(call, address))
    }
}

impl Stack {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Follows a branch at `time`. Gives what it was, unless it is of no interest.
    pub fn follow(&mut self, branch: &Branch, time: u64, scene: &mut impl Scene) -> Option<Step> {
        let &Branch { kind, from, to, .. } = branch;
        self.clock = self.clock.max(time.saturating_sub(1));
        if branch.begins {
            return self.begin(to, scene);
        }
        match self.is_resuming {
            true if branch.ends => return None,
            // The way back has no branches, so this is something else.
            true => self.clear(scene),
            false => {}
        }
        self.be_at(from, scene);
        self.is_hearsay &= kind == Kind::Other;
        // Trace that ends at a branch may not say where that led.
        let is_blind = branch.ends && to.address == 0;
        let last = if to.address == 0 { from } else { to };
        self.paused_at = branch.ends.then_some(last.address);
        match kind {
            Kind::Syscall => Some(Step::Syscall),
            Kind::Other => None,
            _ if is_blind => None,
            Kind::Call | Kind::Trap => Some(self.call(from, to, scene)),
            Kind::Return => Some(self.leave(to, scene)),
            Kind::Jump => Some(self.jump(from, to, scene)),
        }
    }

    /// Ends every frame.
    pub fn clear(&mut self, scene: &mut impl Scene) {
        self.truncate(0, scene);
        (self.paused_at, self.is_resuming) = (None, false);
    }

    pub fn is_in_exec(&self, names: &Names) -> bool {
        (self.frames.last()).is_some_and(|top| names.role(top.name) == Role::Exec)
    }

    fn truncate(&mut self, depth: usize, scene: &mut impl Scene) {
        while self.frames.len() > depth
            && let Some(frame) = self.frames.pop()
        {
            scene.ended(Span {
                name: frame.name,
                start: frame.began,
                end: self.tick(),
                is_inferred: frame.origin == Origin::Inferred,
            });
        }
    }

    fn push(&mut self, place: Place, origin: Origin, scene: &mut impl Scene) {
        if self.frames.len() == DEEPEST {
            self.clear(scene);
        }
        let is_stub = (place.function()).is_some_and(|name| scene.names().role(name) == Role::Stub);
        let name = match (origin, place.symbol) {
            (_, Some((name, 0))) | (Origin::Inferred, Some((name, _))) => name,
            _ => scene.name_of(place),
        };
        let began = self.tick();
        if self.frames.is_empty() && origin != Origin::Jump {
            self.since = began;
        }
        self.frames.push(Frame {
            name,
            origin,
            at: (place.address, scene.perf_time()),
            code: place.function(),
            began,
            entry: place.entry().is_none().then_some(place.address),
            is_stub,
            landmark: None,
            is_unwound: false,
        });
    }

    /// The thread is at `place`, and nothing is known of its callers.
    fn start_over(&mut self, place: Place, scene: &mut impl Scene) {
        self.clear(scene);
        self.push(place, Origin::Inferred, scene);
    }

    /// A branch leaves from `place`, which the innermost function may have run on into.
    fn be_at(&mut self, place: Place, scene: &mut impl Scene) {
        let differs = |top: &Frame| {
            !top.is_stub
                && top
                    .code
                    .zip(place.function())
                    .is_some_and(|(old, new)| old != new)
        };
        match self.frames.last() {
            None => self.push(place, Origin::Inferred, scene),
            Some(top) if differs(top) => self.replace(place, scene),
            Some(_) => {}
        }
        self.move_to(place, scene);
    }

    fn move_to(&mut self, place: Place, scene: &impl Scene) {
        if let Some(top) = self.frames.last_mut() {
            (top.at, top.code) = ((place.address, scene.perf_time()), place.function());
        }
    }

    /// The function at `place` takes over from the innermost, and will return for it.
    fn replace(&mut self, place: Place, scene: &mut impl Scene) {
        let origin = match self.frames.last().map(|top| top.origin) {
            Some(Origin::Inferred) | None => Origin::Jump,
            Some(origin) => origin,
        };
        self.truncate(self.frames.len().saturating_sub(1), scene);
        self.push(place, origin, scene);
        if let Some((top, name)) = self.frames.last_mut().zip(place.function()) {
            top.name = name;
        }
    }

    /// Goes back to the frame at `index`, which is at `place`.
    fn unwind(&mut self, index: usize, place: Place, scene: &mut impl Scene) {
        self.truncate(index + 1, scene);
        self.move_to(place, scene);
    }

    fn find(&self, is_it: impl Fn(&Frame) -> bool) -> Option<usize> {
        let from = self.frames.len().saturating_sub(REACH);
        self.frames[from..]
            .iter()
            .rposition(is_it)
            .map(|at| from + at)
    }

    /// The frame in which the thread goes on at `place`, when no plain return led there.
    fn landing(&self, place: Place) -> Option<usize> {
        let after_call = || {
            self.find(|frame| frame.returns_to(place.address))?
                .checked_sub(1)
        };
        let in_function = || {
            let function = place.function().filter(|_| place.entry().is_none())?;
            self.find(|frame| frame.code == Some(function) && !frame.is_unwound)
        };
        let marked = self.find(|frame| {
            frame
                .landmark
                .is_some_and(|call| follows(call, place.address))
        });
        match place.symbol {
            Some(_) => marked.or_else(in_function),
            None => marked.or_else(after_call),
        }
    }

    fn call(&mut self, from: Place, to: Place, scene: &mut impl Scene) -> Step {
        self.frames
            .iter_mut()
            .rev()
            .take(1)
            .for_each(|caller| caller.entry = None);
        self.push(to, Origin::Call(from.address), scene);
        self.note_role(scene.names());
        Step::Call
    }

    /// What the innermost function means for its caller.
    fn note_role(&mut self, names: &Names) {
        if let [.., caller, callee] = &mut self.frames[..] {
            match names.role(callee.name) {
                Role::Landmark => caller.landmark = Some(caller.at.0),
                Role::Resumer => caller.is_unwound = true,
                _ => {}
            }
        }
    }

    fn leave(&mut self, to: Place, scene: &mut impl Scene) -> Step {
        let depth = self.frames.len() - 1;
        let top = self.frames[depth];
        // CoreSight may end its trace at a call, and begin again in the function.
        let was_called = matches!(top.origin, Origin::Interruption(at) if follows(at, to.address));
        if top.returns_to(to.address) || was_called {
            self.truncate(depth, scene);
            self.move_to(to, scene);
            return Step::Return;
        }
        match top.origin {
            _ if to.symbol.is_none() && !scene.is_code(to.address) => {
                // The stack stays as it was, for that is what someone will want to see.
                self.is_resuming = true;
                self.paused_at = None;
                Step::ReturnToNowhere
            }
            Origin::Interruption(address) => {
                self.truncate(depth, scene);
                (self.paused_at, self.is_resuming) = (Some(address), true);
                Step::Return
            }
            // A retpoline calls into itself, and returns to where it is to jump.
            Origin::Call(_)
                if to.entry().is_some() && depth > 0 && self.frames[depth - 1].code == top.code =>
            {
                self.truncate(depth, scene);
                self.replace(to, scene);
                Step::TailCall
            }
            Origin::Call(_) => {
                let called = self
                    .find(|frame| frame.returns_to(to.address))
                    .and_then(|at| at.checked_sub(1));
                match called.or_else(|| self.landing(to)) {
                    Some(index) => self.unwind(index, to, scene),
                    None => self.start_over(to, scene),
                }
                Step::StrayReturn
            }
            Origin::Inferred | Origin::Jump => {
                let since = self.since;
                self.start_over(to, scene);
                (self.since, self.frames[0].began, self.is_hearsay) = (since, since, true);
                Step::Return
            }
        }
    }

    fn jump(&mut self, from: Place, to: Place, scene: &mut impl Scene) -> Step {
        let depth = self.frames.len() - 1;
        let top = &mut self.frames[depth];
        // With no name to go by, a stub is what jumps before it does anything else.
        let is_first = top
            .entry
            .take()
            .is_some_and(|entry| follows(entry, from.address));
        if top.is_stub || is_first && !follows(from.address, to.address) && to.entry().is_some() {
            return self.pass_stub(to, scene);
        }
        let is_unwinder = |frame: &Frame| {
            matches!(
                scene.names().role(frame.name),
                Role::Unwinder | Role::Resumer
            )
        };
        let may_be_unnamed_unwinder = to.symbol.is_none()
            && from.symbol.is_none()
            && from.address.abs_diff(to.address) > 1 << 16;
        if from.function() == to.function() && !may_be_unnamed_unwinder {
            self.move_to(to, scene);
            return Step::Branch;
        }
        if let Some(index) = self.landing(to).filter(|index| *index < depth) {
            self.unwind(index, to, scene);
            return Step::Unwind;
        }
        if to.entry().is_none()
            && to.symbol.is_some()
            && self.frames.iter().rev().take(3).any(is_unwinder)
        {
            self.start_over(to, scene);
            return Step::Unwind;
        }
        self.replace(to, scene);
        self.note_role(scene.names());
        Step::TailCall
    }

    /// The innermost frame goes on as the function that its stub leads to.
    fn pass_stub(&mut self, to: Place, scene: &mut impl Scene) -> Step {
        let is_stub = (to.function()).map(|name| scene.names().role(name) == Role::Stub);
        if let Some(top) = self.frames.last_mut() {
            // The loader's resolver is near the stub, or has no name, or both.
            let is_near = top.at.0.abs_diff(to.address) < 1 << 16 && to.entry().is_none();
            top.is_stub = is_stub.unwrap_or(is_near);
            top.name = to.entry().filter(|_| !top.is_stub).unwrap_or(top.name);
        }
        self.move_to(to, scene);
        self.note_role(scene.names());
        Step::Stub
    }

    /// Trace begins at `place`.
    fn begin(&mut self, place: Place, scene: &mut impl Scene) -> Option<Step> {
        self.is_resuming = false;
        let is_hearsay = std::mem::take(&mut self.is_hearsay);
        let paused_at = self.paused_at.take();
        let Some(paused_at) = paused_at.filter(|at| !is_hearsay || *at == place.address) else {
            self.start_over(place, scene);
            return None;
        };
        let returned = self.frames.len().checked_sub(2);
        if let Some(index) = returned.filter(|index| {
            self.frames[index + 1].returns_to(place.address)
                && place.address != paused_at
                && self.frames[index + 1].at.0 == paused_at
                && self.frames[index + 1].code != place.function()
        }) {
            // From a function that was filtered out.
            self.unwind(index, place, scene);
            return Some(Step::Return);
        }
        if follows(paused_at, place.address)
            && (place.address == paused_at || place.entry().is_none())
        {
            self.move_to(place, scene);
            return None;
        }
        match self.landing(place) {
            Some(index) => self.unwind(index, place, scene),
            None if place.entry().is_some() || place.symbol.is_none() => {
                self.push(place, Origin::Interruption(paused_at), scene);
                return Some(Step::Interruption);
            }
            None => self.start_over(place, scene),
        }
        None
    }
}
