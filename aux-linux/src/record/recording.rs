//! A recording in progress, whose loop is the caller's.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use aux_base::event::parse_list;
use aux_base::mention::SNAPSHOTS;
use aux_command::{Caught, Request};
use aux_core::Driver;
use aux_drain::Copier;
use aux_perfdata::description::Description;
use aux_perfdata::sink::Sink;
use aux_share::Favour;
#[cfg(feature = "flight")]
pub(super) use aux_store::Series as Store;
#[cfg(not(feature = "flight"))]
pub(super) use aux_store::Store;
use aux_store::{Settings, output};

use super::{Recorder, Summary, setup};
use crate::{Error, Notice, Result};

/// A recording in progress, from [`Recorder::start`].
///
/// Call [`poll`](Self::poll) whenever its descriptor is readable, and at [`poll_at`](Self::poll_at).
/// [`wait`](Self::wait) sleeps until then, for a caller with no event loop of its own. Trace is lost
/// if a poll comes late.
///
/// It stays with the thread that started it, which it changes as [`Recorder::run`] describes.
/// Dropping it finishes it.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use aux_linux::{Command, Recorder};
///
/// let mut recording = Recorder::new().start(["./server"])?;
/// let enough = Instant::now() + Duration::from_secs(5);
/// while recording.poll(Instant::now()) {
///     if Instant::now() > enough {
///         recording.command(Command::Stop);
///     }
///     recording.wait();
/// }
/// println!("{} losses", recording.finish()?.losses());
/// # Ok::<(), aux_linux::Error>(())
/// ```
#[must_use]
pub struct Recording {
    /// `None` once it is finished.
    session: Option<Box<dyn Session>>,
    failure: Option<Error>,
}

/// What a recording can be told. Signals, the schedule and the control channel say the same things.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    /// Switch tracing on.
    Enable,
    /// Switch tracing off.
    Disable,
    /// Save the newest trace. It needs [`Recorder::snapshots`].
    Snapshot,
    /// End the recording, and its command.
    Stop,
    /// Go on to a new file. It needs [`Recorder::switch_output`].
    #[cfg(feature = "flight")]
    SwitchOutput,
}

/// How a recording is going.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The trace taken from the rings.
    pub trace_bytes: u64,
    /// How much of staging waits for storage.
    pub staging_percent: u8,
    /// The gaps that count as loss.
    pub losses: u64,
}

/// A source of trace with its output: hardware, or `step//`.
pub(super) trait Session: AsFd {
    fn poll(&mut self, now: Instant) -> Result<()>;
    fn poll_at(&mut self) -> Instant;
    fn wait(&mut self) -> Result<()>;
    fn command(&mut self, command: Command) -> Result<()>;
    fn notices(&mut self) -> &mut Notices;
    fn has_ended(&self) -> bool;
    fn copier(&self) -> &Copier<Store>;
    fn finish(self: Box<Self>, failure: Option<Error>) -> Result<Summary>;

    fn obey(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Enable => self.command(Command::Enable)?,
            Request::Disable => self.command(Command::Disable)?,
            Request::Snapshot => self.command(Command::Snapshot)?,
            Request::Stop => self.command(Command::Stop)?,
            Request::Ping => {}
            Request::Unknown(text) => self.notices().tell(format!(
                "unknown control command {text:?}; the choices are enable, disable, snapshot, stop and ping"
            )),
        }
        Ok(())
    }

    /// Whether the command has yet to exec, which would undo a [`Command::Disable`].
    fn awaits_exec(&self) -> bool {
        false
    }
}

/// Passes notices to the listener, or keeps them for the summary.
pub(super) struct Notices {
    listener: Option<fn(&Notice)>,
    pub kept: Vec<Notice>,
}

impl Notices {
    pub fn new(recorder: &Recorder) -> Self {
        Self {
            listener: recorder.listener,
            kept: Vec::new(),
        }
    }

    pub fn tell(&mut self, text: impl Into<String>) {
        let notice = Notice::from(text.into());
        match self.listener {
            Some(listener) => listener(&notice),
            None => self.kept.push(notice),
        }
    }

    pub fn lack_snapshots(&mut self) {
        self.tell(format!("a snapshot needs {SNAPSHOTS}, so none was taken"));
    }
}

/// Opens the output. The result must be dropped before `signals`.
pub(super) fn open_output(
    recorder: &Recorder,
    description: Description,
    #[cfg_attr(not(feature = "flight"), expect(unused_variables))] driver: Driver,
    clock: fn() -> u64,
    favour: Favour,
    signals: &Caught,
) -> Result<Copier<Store>> {
    let endings = signals.endings.clone();
    let gives_up = Box::new(move |waited| endings.ends_wait(waited));
    let settings = Settings {
        favour,
        keep_if_empty: !recorder.awaits_trigger(),
        ..recorder.store.clone()
    };
    let store = Store::create(settings, description, clock, gives_up)?;
    #[cfg(feature = "flight")]
    let store = {
        let (per_cpu, snapshots) = (recorder.is_per_cpu(), recorder.snapshots.is_some());
        store.begin(
            aux_store::Shape {
                driver,
                per_cpu,
                snapshots,
            },
            clock,
            Instant::now(),
        )?
    };
    Ok(Copier::new(store, Instant::now))
}

impl Recording {
    pub(super) fn start(recorder: Recorder, command: &[OsString]) -> Result<Self> {
        // Now, while Ctrl-C can still end the wait.
        let _fifo = output::await_reader(&recorder.store.output);
        let notices = Notices::new(&recorder);
        #[cfg(feature = "flight")]
        let (recorder, notices) = recorder.with_implied(notices);
        let events = recorder.event.as_deref().map(parse_list).transpose()?;
        let session: Box<dyn Session> = match events {
            #[cfg(all(feature = "step", target_arch = "x86_64"))]
            Some(events) if events.iter().any(|spec| spec.pmu == "step") => {
                Box::new(super::step::start(events, recorder, command, notices)?)
            }
            _ => Box::new(setup::start(recorder, command, notices)?),
        };
        let mut recording = Self {
            session: Some(session),
            failure: None,
        };
        while recording
            .running()
            .is_some_and(|session| session.awaits_exec())
        {
            recording.wait();
            recording.poll(Instant::now());
        }
        Ok(recording)
    }

    fn running(&mut self) -> Option<&mut Box<dyn Session>> {
        (self.session.as_mut()).filter(|session| self.failure.is_none() && !session.has_ended())
    }

    fn session(&self) -> &dyn Session {
        self.session
            .as_deref()
            .expect("only finishing takes the session")
    }

    fn attempt(&mut self, work: impl FnOnce(&mut dyn Session) -> Result<()>) {
        if let Some(session) = self.running() {
            self.failure = work(&mut **session).err();
        }
    }

    /// Does the work that is due at `now`. False once the recording has ended or failed, and it is
    /// time to [`finish`](Self::finish).
    pub fn poll(&mut self, now: Instant) -> bool {
        self.attempt(|session| session.poll(now));
        self.running().is_some()
    }

    /// When to poll if the descriptor stays quiet. Ask again after each poll or command.
    pub fn poll_at(&mut self) -> Instant {
        self.running()
            .map_or_else(Instant::now, |session| session.poll_at())
    }

    /// Sleeps until there is work for a poll.
    pub fn wait(&mut self) {
        self.attempt(|session| session.wait());
    }

    /// Carries out `command`. A failure ends the recording.
    pub fn command(&mut self, command: Command) {
        self.attempt(|session| session.command(command));
    }

    /// How it is going.
    pub fn progress(&self) -> Progress {
        let copier = self.session().copier();
        Progress {
            trace_bytes: copier.sink.trace_bytes(),
            staging_percent: copier.sink.staged_percent(),
            losses: copier.ledger.losses(),
        }
    }

    /// Ends the recording and its command, if they still run, and completes the output.
    ///
    /// # Errors
    ///
    /// As for [`Recorder::run`].
    pub fn finish(mut self) -> Result<Summary> {
        self.conclude().expect("only finishing takes the session")
    }

    fn conclude(&mut self) -> Option<Result<Summary>> {
        self.command(Command::Stop);
        while self.poll(Instant::now()) {
            self.wait();
        }
        Some(self.session.take()?.finish(self.failure.take()))
    }
}

impl AsFd for Recording {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.session().as_fd()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.conclude();
    }
}
