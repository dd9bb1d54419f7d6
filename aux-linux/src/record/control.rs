//! perf's `--control` channel: commands in, acknowledgements out.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};

use crate::sys::process::inherited;
use crate::{Error, Result};

/// perf sends the NUL too, and some readers count on five bytes.
const ACK: &[u8] = b"ack\n\0";
const LONGEST_COMMAND: usize = 256;

#[derive(Debug, PartialEq)]
pub(super) enum Command {
    Enable,
    Disable,
    Snapshot,
    Stop,
    Ping,
    Unknown(String),
}

pub(super) struct Control {
    commands: OwnedFd,
    acks: Option<OwnedFd>,
    pending: Vec<u8>,
}

impl Control {
    /// Opens `fifo:COMMANDS[,ACKS]` or `fd:COMMANDS[,ACKS]`.
    pub fn open(argument: &str) -> Result<Self> {
        let wrong = |why: String| Error::usage(format!("--control {argument:?}: {why}"));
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

    /// The next whole command received.
    pub fn next(&mut self) -> Option<Command> {
        loop {
            let end = self
                .pending
                .iter()
                .position(|byte| matches!(byte, b'\n' | 0));
            let end = end.or((self.pending.len() > LONGEST_COMMAND).then_some(LONGEST_COMMAND))?;
            let line: Vec<_> = self.pending.drain(..=end).take(end).collect();
            let line = String::from_utf8_lossy(&line);
            // An event's name may follow, and there is only one to mean.
            return Some(match line.split_whitespace().next() {
                None => continue,
                Some("enable") => Command::Enable,
                Some("disable") => Command::Disable,
                Some("snapshot") => Command::Snapshot,
                Some("stop") => Command::Stop,
                Some("ping") => Command::Ping,
                Some(_) => Command::Unknown(line.trim().into()),
            });
        }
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
            commands.extend(std::iter::from_fn(|| control.next()));
        }
        drop(writer);
        assert!(!control.receive());
        commands.extend(control.next());
        use Command::*;
        assert_eq!(
            commands,
            [Enable, Disable, Snapshot, Unknown("enabel".into()), Stop]
        );
    }
}
