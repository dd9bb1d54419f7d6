//! A running QEMU, and the protocol of `tests/lab/guest/agent.c`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::Machine;

/// Long enough for a host that is many times oversubscribed.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Reply {
    pub status: i32,
    pub output: Vec<u8>,
    pub errors: Vec<u8>,
}

pub(super) struct Qemu {
    process: Child,
    channel: UnixStream,
    console: Arc<Mutex<String>>,
}

impl Qemu {
    /// A loaded host can spoil the kernel's clock calibration, so this tries again.
    pub fn boot(machine: Machine) -> Self {
        let mut failure = String::new();
        for _ in 0..3 {
            let mut qemu = Self::start(machine);
            match qemu.reply(PATIENCE) {
                Ok(_) => return qemu,
                Err(error) => failure = format!("{error}\n{}", qemu.console()),
            }
        }
        panic!("{machine:?} did not boot: {failure}");
    }

    fn start(machine: Machine) -> Self {
        let (channel, theirs) = UnixStream::pair().unwrap();
        let theirs = OwnedFd::from(theirs);
        let wiring = "-chardev stdio,id=host,signal=off -device virtio-serial-pci,max_ports=2 \
                      -device virtserialport,chardev=host -serial file:/dev/stderr";
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL"])
            .args(machine.qemu())
            .args(wiring.split(' '))
            .stdin(theirs.try_clone().unwrap())
            .stdout(theirs)
            .stderr(Stdio::piped());

        // QEMU is killed when the thread that started it ends, and this one lasts
        // until either QEMU or this process does.
        let console = Arc::new(Mutex::new(String::new()));
        let log = Arc::clone(&console);
        let (started, process) = mpsc::channel();
        thread::spawn(move || {
            let mut process = command.spawn().expect("starting QEMU");
            drop(command);
            let lines = BufReader::new(process.stderr.take().unwrap()).split(b'\n');
            started.send(process).unwrap();
            for line in lines.map_while(Result::ok) {
                let line = format!("{}\n", String::from_utf8_lossy(&line).trim_end());
                log.lock().unwrap().push_str(&line);
            }
        });
        Self {
            process: process.recv().unwrap(),
            channel,
            console,
        }
    }

    pub fn request(&mut self, fields: [&[u8]; 3], timeout: Duration) -> io::Result<Reply> {
        self.channel.set_write_timeout(Some(timeout))?;
        for field in fields {
            self.channel
                .write_all(&(field.len() as u64).to_le_bytes())?;
            self.channel.write_all(field)?;
        }
        self.reply(timeout)
    }

    fn reply(&mut self, timeout: Duration) -> io::Result<Reply> {
        self.channel.set_read_timeout(Some(timeout))?;
        let status = String::from_utf8_lossy(&self.field()?).parse();
        Ok(Reply {
            status: status.map_err(io::Error::other)?,
            output: self.field()?,
            errors: self.field()?,
        })
    }

    fn field(&mut self) -> io::Result<Vec<u8>> {
        let mut len = [0; 8];
        self.channel.read_exact(&mut len)?;
        let mut bytes = vec![0; u64::from_le_bytes(len) as usize];
        self.channel.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// What the kernel and QEMU have printed since the last call.
    pub fn console(&self) -> String {
        std::mem::take(&mut self.console.lock().unwrap())
    }

    /// An idle counted guest races through its timers, at the cost of a host CPU.
    pub fn set_frozen(&self, frozen: bool) {
        let signal = if frozen { Signal::STOP } else { Signal::CONT };
        kill_process(Pid::from_child(&self.process), signal).expect("signalling QEMU");
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
