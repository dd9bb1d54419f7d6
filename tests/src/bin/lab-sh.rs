//! Runs one shell command in a lab guest. `tests/lab/sh` is the way in.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use aux_test_support::lab::{Cpus, Kernel, Machine, User};

const USAGE: &str = "\
usage: tests/lab/sh [OPTIONS] 'COMMAND'

Boots a guest and runs COMMAND in its shell, in /case, with aux-linux, perf and
the lab's programs on the PATH. Exits with the command's status.

  --kernel NAME     6.12 (default), 6.1, newest, arm-4k, arm-16k or arm-newest
  --cpus N          2 (default), 1, or counted: one CPU at an instruction per ns
  --user            run without privilege
  --module 'A=1 …'  the module's parameters, or `none` for no trace PMU
  --put FILE        copy a file to /case first; may be repeated
  --get FILE        copy a file from /case to this folder afterwards; may be repeated
  --timeout SECS    give up after this long (default 300)";

struct Options {
    machine: Machine,
    user: User,
    module: String,
    puts: Vec<String>,
    gets: Vec<String>,
    timeout: Option<Duration>,
    command: String,
}

fn parse(mut words: impl Iterator<Item = String>) -> Result<Options, String> {
    let mut options = Options {
        machine: Machine(Kernel::X86_6_12, Cpus::Two),
        user: User::Root,
        module: String::new(),
        puts: Vec::new(),
        gets: Vec::new(),
        timeout: None,
        command: String::new(),
    };
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or(format!("{word} needs a value"));
        match word.as_str() {
            "--kernel" => {
                let name = value()?;
                let found = Kernel::ALL.into_iter().find(|k| k.name() == name);
                options.machine.0 = found.ok_or(format!("there is no kernel {name}"))?;
            }
            "--cpus" => {
                options.machine.1 = match value()?.as_str() {
                    "counted" => Cpus::Counted,
                    "1" => Cpus::One,
                    "2" => Cpus::Two,
                    other => return Err(format!("--cpus cannot be {other}")),
                }
            }
            "--user" => options.user = User::Unprivileged,
            "--module" => options.module = value()?,
            "--put" => options.puts.push(value()?),
            "--get" => options.gets.push(value()?),
            "--timeout" => {
                let seconds = value()?.parse().ok().filter(|&seconds| seconds > 0);
                let seconds = seconds.ok_or("--timeout needs a positive whole number")?;
                options.timeout = Some(Duration::from_secs(seconds));
            }
            _ if word.starts_with('-') => return Err(format!("there is no option {word}")),
            _ if words.next().is_some() => return Err("quote the command as one word".into()),
            _ => {
                return Ok(Options {
                    command: word,
                    ..options
                });
            }
        }
    }
    Err("there is no command to run".into())
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn run(options: Options) -> Result<u8, String> {
    let read = |path: &String| std::fs::read(path).map_err(|error| format!("{path}: {error}"));
    let files: Vec<_> = options.puts.iter().map(read).collect::<Result<_, _>>()?;
    let mut guest = options.machine.bare_guest();
    for (path, bytes) in options.puts.iter().zip(files) {
        guest.put(base_name(path), &bytes);
    }
    guest.allow_warnings();
    if options.module != "none" {
        guest.load(&options.module);
    }
    guest.timeout = options.timeout.unwrap_or(guest.timeout);
    let output = guest.run(options.user, &options.command);
    print!("{}", output.stdout);
    eprint!("{}", output.stderr);
    eprint!(
        "{}",
        guest
            .root("dmesg | sed -n '/cut here/,/end trace/p'")
            .stdout
    );
    for path in &options.gets {
        let name = Path::new(base_name(path));
        std::fs::write(name, guest.get(path)).map_err(|error| format!("{name:?}: {error}"))?;
    }
    if !options.gets.is_empty() {
        let root = options.machine.0.root();
        eprintln!("lab: decode with perf script --symfs {}", root.display());
    }
    Ok(output.status as u8)
}

fn main() -> ExitCode {
    if std::env::args().any(|word| word == "--help") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let options = parse(std::env::args().skip(1)).map_err(|error| format!("{error}\n\n{USAGE}"));
    ExitCode::from(options.and_then(run).unwrap_or_else(|error| {
        eprintln!("lab: {error}");
        2
    }))
}
