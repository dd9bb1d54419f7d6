//! perf's control channel: commands in, acknowledgements out.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};

use aux_base::mention::CONTROL;
use aux_base::{Error, Result};

use crate::inherited;

/// perf sends the NUL too, and some readers count on five bytes.
const ACK: &[u8] = b"ack\n\0";
const LONGEST_COMMAND: usize = 256;
const COMMANDS: [(&str, Request); 5] = [
    ("enable", Request::Enable),
    ("disable", Request::Disable),
    ("snapshot", Request::Snapshot),
    ("stop", Request::Stop),
    ("ping", Request::Ping),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Enable,
    Disable,
    Snapshot,
    Stop,
    Ping,
    Unknown(String),
}

pub struct Control {
    commands: OwnedFd,
    acks: Option<OwnedFd>,
    pending: Vec<u8>,
}

impl Control {
    /// Opens `fifo:COMMANDS[,ACKS]` or `fd:COMMANDS[,ACKS]`.
    pub fn open(argument: &str) -> Result<Self> {
        let wrong = |why: String| Error::usage(format!("{CONTROL} {argument:?}: {why}"));
        let (kind, ends) = argument.split_once(':').unwrap_or_default();
        let end = |name: &str| {
            let fd = match (kind, name.trim().parse()) {
                ("fd", Ok(number)) => inherited(number),
                // Open for writing too, or each writer's exit would be the end of input.
                ("fifo", _) => open(
                    name,
                    OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC,
                    Mode::empty(),
                ),
                _ => {
                    return Err(wrong(
                        "write fifo:COMMANDS[,ACKS] or fd:NUMBER[,NUMBER]".into(),
                    ));
                }
            };
            let fd = fd.map_err(|errno| wrong(format!("cannot open {name:?}: {errno}")))?;
            match fstat(&fd).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
                Ok(FileType::RegularFile) => Err(wrong(format!(
                    "{name:?} is a plain file; make it with mkfifo"
                ))),
                _ => Ok(fd),
            }
        };
        let (commands, acks) = ends
            .split_once(',')
            .map_or((ends, None), |(commands, acks)| (commands, Some(acks)));
        Ok(Self {
            commands: end(commands)?,
            acks: acks.map(end).transpose()?,
            pending: Vec::new(),
        })
    }

    /// Reads what is waiting. False at the end of input.
    pub fn receive(&mut self) -> bool {
        let mut bytes = [0; LONGEST_COMMAND];
        match rustix::io::read(&self.commands, &mut bytes) {
            Ok(0) => {
                self.pending.push(b'\n');
                false
            }
            Ok(read) => {
                self.pending.extend(&bytes[..read]);
                true
            }
            Err(errno) => errno == rustix::io::Errno::AGAIN,
        }
    }

    /// The next command received. As in perf, it needs no newline: only the start of a
    /// command's name waits for more.
    pub fn next_request(&mut self) -> Option<Request> {
        let start =
            (self.pending.iter()).position(|byte| !byte.is_ascii_whitespace() && *byte != 0);
        self.pending.drain(..start.unwrap_or(self.pending.len()));
        let end = self
            .pending
            .iter()
            .position(|byte| matches!(byte, b'\n' | 0));
        let line = &self.pending[..end.unwrap_or(self.pending.len())];
        let names = COMMANDS.map(|(name, _)| name.as_bytes());
        let known = COMMANDS.into_iter().find_map(|(name, command)| {
            match line.strip_prefix(name.as_bytes())? {
                // An event's name may follow, and there is only one to mean.
                [next, ..] if next.is_ascii_whitespace() => Some((line.len(), command)),
                // Two writes with no newline may be read as one.
                rest if rest.is_empty() || names.iter().any(|next| rest.starts_with(next)) => {
                    Some((name.len(), command))
                }
                _ => None,
            }
        });
        let (len, command) = match known {
            Some(known) => known,
            None if end.is_none() && names.iter().any(|name| name.starts_with(line)) => {
                return None;
            }
            None => (
                line.len(),
                Request::Unknown(String::from_utf8_lossy(line.trim_ascii()).into()),
            ),
        };
        self.pending.drain(..len);
        Some(command)
    }

    /// Acknowledges a command, unless nobody has been reading the earlier ones.
    pub fn acknowledge(&self) {
        if let Some(acks) = &self.acks
            && poll(
                &mut [PollFd::new(acks, PollFlags::OUT)],
                Some(&Timespec::default()),
            ) == Ok(1)
        {
            let _ = rustix::io::write(acks, ACK);
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.commands.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn commands_are_the_same_however_they_are_ended_or_split() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut control = Control::open(&format!("fd:{}", reader.as_raw_fd())).unwrap();
        let mut commands = Vec::new();
        for piece in [
            "enable\r\n dis",
            "able intel_pt\0\n",
            "snapshot\nenabel\nstop",
        ] {
            writer.write_all(piece.as_bytes()).unwrap();
            assert!(control.receive());
            commands.extend(std::iter::from_fn(|| control.next_request()));
        }
        drop(writer);
        assert!(!control.receive());
        commands.extend(control.next_request());
        use Request::*;
        assert_eq!(
            commands,
            [Enable, Disable, Snapshot, Unknown("enabel".into()), Stop]
        );
    }

    #[test]
    fn a_command_with_no_newline_is_obeyed_while_the_channel_stays_open() {
        use Request::*;
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut control = Control::open(&format!("fd:{}", reader.as_raw_fd())).unwrap();
        for (piece, expected) in [
            ("enable", &[Enable][..]),
            ("\n", &[]),
            ("disable intel_pt", &[Disable]),
            ("pingsnapshot", &[Ping, Snapshot]),
            ("st", &[]),
            ("op", &[Stop]),
            ("stops", &[Unknown("stops".into())]),
            ("enabled\n", &[Unknown("enabled".into())]),
            ("go", &[Unknown("go".into())]),
        ] {
            writer.write_all(piece.as_bytes()).unwrap();
            assert!(control.receive());
            let commands: Vec<_> = std::iter::from_fn(|| control.next_request()).collect();
            assert_eq!(commands, expected, "{piece:?}");
        }
    }
}
