//! The account of one ring, for a reader that takes all of its trace at a time.

use crate::monitor::{Action, Finding, Monitor, RECORD_ROOM};
use crate::record::{Body, Record, Records};
use crate::snapshot::{Rule, Snapshot};
use crate::{Consumer, Driver, Gap, GapKind, Grant, Overrun, Position, Width};

/// The most gaps that one take lists. The last grows to cover any more.
const LISTED: usize = 16;

/// Reads an event's two rings together, and says of each take whether it is whole.
///
/// After a loss the hardware stays off. Whenever [`needs_restart`](Self::needs_restart) says so,
/// release the take, disable the event, call [`disabled`](Self::disabled) and enable it.
///
/// ```
/// use aux_core::{Consumer, Journal, Overrun};
///
/// fn save(journal: &mut Journal, data: &mut Consumer, aux: &mut Consumer) -> Result<bool, Overrun> {
///     let mut trace = journal.take(data, aux, &mut |_record| {})?;
///     println!("{:?}, with the gaps {:?}", trace.slices(), journal.gaps());
///     let whole = journal.is_whole();
///     journal.release(&mut trace);
///     Ok(whole)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Journal {
    driver: Driver,
    monitor: Monitor,
    rule: Rule,
    state: State,
    /// Where the last take began and ended.
    span: [Position; 2],
    gaps: Gaps,
    /// Whether the data ring was last found full. A LOST record that comes next is then old news.
    overflowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Running,
    Stopped,
    /// It was restarted at this head. A start on a full ring leaves the kernel a request to disable
    /// the event, which takes effect, with no record, when the event next stops after running.
    Doubtful(Position),
}

#[derive(Clone, Debug, Default)]
struct Gaps {
    list: heapless::Vec<Gap, LISTED>,
    /// Those of the last take or snapshot lie between these. Earlier ones are of older trace that is
    /// still in an overwritten ring, and later ones were found since.
    older: usize,
    shown: usize,
}

impl Gaps {
    fn add(&mut self, kind: GapKind, [start, end]: [Position; 2]) {
        self.follow(Finding::Gap(kind, start, 0));
        self.follow(Finding::Reaches(end));
    }

    fn follow(&mut self, finding: Finding) {
        let position = match finding {
            // They leave room for losses.
            Finding::Gap(GapKind::Collision, ..) if self.list.len() >= LISTED / 2 => return,
            Finding::Gap(kind, at, amount) => {
                if (self.list.push(Gap::new(kind, None, at, 0).of(amount))).is_ok() {
                    return;
                }
                if let Some(last) = self.list.last_mut().filter(|last| !last.kind.is_loss()) {
                    last.kind = kind;
                }
                self.shown = self.shown.min(LISTED - 1);
                at
            }
            Finding::Reaches(at) => at,
        };
        let mut gaps = self.list.iter_mut();
        if let Some(gap) = gaps.rfind(|gap| gap.kind != GapKind::Collision) {
            gap.reach(position);
        }
    }

    /// Drops those of the first `count` that do not reach past `start`.
    fn forget(&mut self, mut count: usize, start: Position) {
        self.shown = 0;
        for gap in core::mem::take(&mut self.list).iter() {
            if count == 0 || start.is_before(gap.latest) {
                let _ = self.list.push(*gap);
            }
            count = count.saturating_sub(1);
        }
    }
}

impl Journal {
    /// For a ring of `driver` whose reader is at `position`.
    pub fn new(driver: Driver, position: Position) -> Self {
        Self {
            driver,
            monitor: Monitor::new(driver, position),
            rule: Rule::new(driver),
            state: State::Running,
            span: [position; 2],
            gaps: Gaps::default(),
            overflowed: false,
        }
    }

    /// Lends all the trace that has arrived. It empties the data ring, and shows `visit` each record
    /// that is not of trace or of loss.
    ///
    /// # Errors
    ///
    /// If the head is impossible. The unread trace is given up, and the next take has that gap.
    #[inline]
    pub fn take<'c, 'a>(
        &mut self,
        data: &mut Consumer,
        aux: &'c mut Consumer<'a>,
        visit: &mut dyn FnMut(&Record),
    ) -> Result<Grant<'c, 'a>, Overrun> {
        let start = aux.position();
        if !self.gaps.list.is_empty() {
            self.gaps.forget(self.gaps.shown, start);
        }
        if let Err(overrun) = aux.grant().map(drop) {
            let head = aux.skip_to_head();
            self.gaps.add(GapKind::Overrun, [head; 2]);
            (self.span, self.state) = ([head; 2], State::Stopped);
            return Err(overrun);
        }
        // The head comes first: the kernel writes a segment's record before it publishes that.
        let mut grant = aux.grant()?;
        self.span = [start, start.advance(grant.len() as u64)];
        let Self { monitor, gaps, .. } = self;
        let report = &mut |finding| gaps.follow(finding);
        self.overflowed = read_records(monitor, data, start, self.overflowed, visit, report);
        if grant.ring_is_full() {
            monitor.release_trace(&mut grant, 0);
        }
        self.note_stop(self.span[1]);
        self.gaps.shown = self.gaps.list.len();
        if self.needs_restart() && self.is_whole() {
            self.note(GapKind::Untraced);
        }
        Ok(grant)
    }

    /// Hands the last take back to the hardware. `grant` is that take, or a later grant of its ring.
    #[inline]
    pub fn release(&mut self, grant: &mut Grant) {
        let end = self.span[1];
        let bytes = usize::try_from(end.since(grant.position())).unwrap_or(0);
        if self.state == State::Stopped {
            return grant.release_first(bytes);
        }
        self.monitor.release_trace(grant, bytes);
        self.note_stop(end);
    }

    /// For a ring in overwrite mode, whose event is disabled: its newest `limit` bytes, even if
    /// earlier snapshots had them, and before them what a decoder needs. For Intel PT that is the trace
    /// from a sync packet on, and for the others all that the ring holds.
    ///
    /// Set `ran_on` if the traced task may have run while the event was off for the last snapshot.
    pub fn snapshot<'r>(
        &mut self,
        data: &mut Consumer,
        (head, ring): (Position, &'r [u8]),
        limit: usize,
        ran_on: bool,
        visit: &mut dyn FnMut(&Record),
    ) -> Snapshot<'r> {
        let all = self.rule.take_all(head, ring);
        let from_sync = |packet: [u8; 16]| all.newest(limit).reaching_back_to(&packet, usize::MAX);
        let decodable = self.driver.sync_packet().map_or(all, from_sync);
        let (start, last_end) = (decodable.position(), self.span[1]);
        let end = all.position().advance(all.len() as u64);
        self.gaps.forget(LISTED, all.position());
        let is_listed = |gap: &Gap| gap.kind == GapKind::Pause && gap.latest == last_end;
        if ran_on && all.position().is_before(last_end) && !self.gaps.list.iter().any(is_listed) {
            self.gaps.add(GapKind::Pause, [last_end; 2]);
        }
        let list = &self.gaps.list;
        let older = list.iter().position(|gap| start.is_before(gap.latest));
        self.gaps.older = older.unwrap_or(list.len()).min(LISTED - 1);
        // These records do not say which lap they are of.
        let (gaps, mut monitor) = (&mut self.gaps, Monitor::new(self.driver, last_end));
        let report = &mut |finding| match finding {
            Finding::Gap(kind, ..) if kind.is_loss() => gaps.add(kind, [last_end, end]),
            _ => {}
        };
        self.overflowed =
            read_records(&mut monitor, data, last_end, self.overflowed, visit, report);
        monitor.ended(end, report);
        (self.span, self.gaps.shown) = ([start, end], self.gaps.list.len());
        decodable
    }

    /// Where trace is or may be missing in the last take or snapshot, or just after it.
    #[inline]
    pub fn gaps(&self) -> &[Gap] {
        let Gaps { list, older, shown } = &self.gaps;
        list.get(*older..*shown).unwrap_or_default()
    }

    /// Whether none of the [gaps](Self::gaps) is a loss.
    #[inline]
    pub fn is_whole(&self) -> bool {
        !self.gaps().iter().any(|gap| gap.kind.is_loss())
    }

    /// Adds a gap that was found in another way, and that may lie anywhere in the last take.
    pub fn note(&mut self, kind: GapKind) {
        self.gaps.add(kind, self.span);
        self.gaps.shown = self.gaps.list.len();
    }

    /// Whether the event must be disabled and enabled before it can be trusted to trace.
    ///
    /// That takes two restarts, with some trace between them, unless [`trust`](Self::trust) is
    /// called. It is enough for one task or one CPU. With `inherit`, a task that slept through both
    /// can still be switched off unseen: that takes a [`Monitor`]'s audit.
    #[inline]
    pub fn needs_restart(&self) -> bool {
        self.state != State::Running
    }

    /// The event has been disabled, and then the head was at `head`.
    pub fn disabled(&mut self, head: Position) {
        let end = self.span[1];
        let head = end.unwrap_near(head.0, Width::NATIVE);
        let has_run = matches!(self.state, State::Doubtful(then) if then != head);
        if has_run || self.needs_restart() && head != end {
            self.gaps.add(GapKind::Untraced, [end, head]);
        }
        self.state = match self.state {
            State::Stopped => State::Doubtful(head),
            State::Doubtful(then) if then == head => State::Doubtful(then),
            State::Doubtful(_) | State::Running => State::Running,
        };
    }

    /// The restart is known to have worked, as when the traced thread itself has enabled and
    /// disabled the event once more.
    pub fn trust(&mut self) {
        self.state = State::Running;
    }

    #[inline]
    fn note_stop(&mut self, head: Position) {
        if self.monitor.action() != Action::Continue {
            let gaps = &mut self.gaps;
            (self.monitor).ended(head, &mut |finding| gaps.follow(finding));
            self.state = State::Stopped;
        }
    }
}

/// Empties `data` into `monitor`. The trace that it tells of lies `near` that position.
/// Takes and gives [`Journal::overflowed`].
#[inline]
fn read_records(
    monitor: &mut Monitor,
    data: &mut Consumer,
    near: Position,
    mut overflowed: bool,
    visit: &mut dyn FnMut(&Record),
    report: &mut dyn FnMut(Finding),
) -> bool {
    let (announced, data_bytes) = (monitor.announced(), data.size());
    let Ok(mut grant) = data.grant() else {
        data.skip_to_head();
        monitor.records_lost(0, report);
        return false;
    };
    for record in Records::new(grant.slices()) {
        match record.map(|record| (record.body(), record)) {
            Ok((Body::Aux(segment), _)) => {
                let start = near.unwrap_near(segment.offset, Width::NATIVE);
                monitor.segment(start, segment.size, segment.flags, report);
            }
            Ok((Body::Lost(_), _)) if overflowed => {}
            Ok((Body::Lost(lost), _)) => monitor.records_lost(lost.lost, report),
            Ok((_, other)) => visit(&other),
            Err(_) => monitor.records_lost(0, report),
        }
        overflowed = false;
    }
    let is_full = grant.len().saturating_add(RECORD_ROOM as usize) > data_bytes;
    monitor.release_records(&mut grant, usize::MAX, announced);
    overflowed || is_full
}
