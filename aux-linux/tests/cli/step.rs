//! `record -e step//` as a user meets it. Needs no hardware, privilege or decoder.
#![cfg(target_arch = "x86_64")]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use aux_test_support::host::stdout;
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{aux_linux, binary};

fn record(folder: &TempDir, flags: &[&str], command: &[&str]) -> Command {
    let mut record = aux_linux();
    record
        .current_dir(folder)
        .env("LC_ALL", "C")
        .env_remove("LD_LIBRARY_PATH");
    record
        .args(["record", "-e", "step//"])
        .args(flags)
        .arg("--")
        .args(command);
    record
}

#[track_caller]
fn expect(status: i32, output: Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{said}");
    said
}

/// The event's name and the kind of each record, as another project's parser reads them.
fn parse(folder: &TempDir) -> (String, Vec<String>) {
    let file = BufReader::new(File::open(folder.path().join("perf.data")).unwrap());
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = PerfFileReader::parse_file(file).unwrap();
    let name = perf_file.event_attributes()[0].name().unwrap().to_owned();
    let mut kinds = Vec::new();
    while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
        kinds.push(match record {
            PerfFileRecord::EventRecord { record, .. } => format!("{:?}", record.record_type),
            PerfFileRecord::UserRecord(record) => {
                format!("{:?}", record.record_type).replace('"', "")
            }
        });
    }
    (name, kinds)
}

/// Records a shell that prints its process id and then runs `script`.
fn start_shell(folder: &TempDir, script: &str) -> (Child, Pid) {
    let mut command = record(folder, &[], &["sh", "-c", &format!("echo $$; {script}")]);
    command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut recorder = command.spawn().unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, recorder.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    (
        recorder,
        Pid::from_raw(line.trim().parse().unwrap()).unwrap(),
    )
}

/// Waits with the recorder's input still open, so that a `read` in the shell stays blocked.
fn finish(mut recorder: Child) -> Output {
    let _input = recorder.stdin.take();
    recorder.wait_with_output().unwrap()
}

fn state(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let met = (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(met, "gave up waiting until {what}");
}

#[test]
fn a_command_runs_as_usual_and_leaves_a_trace_marked_as_software() {
    let folder = TempDir::new().unwrap();
    let output = record(
        &folder,
        &["--strict", "--report", "report.json"],
        &["uname"],
    )
    .output()
    .unwrap();
    assert_eq!(output.stdout, b"Linux\n");
    let said = expect(0, output);
    assert!(
        said.contains("software trace") && said.ends_with("run: aux-linux show\n"),
        "{said}"
    );

    let report: Value =
        serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    assert_eq!(
        (&report["software"], &report["losses"]),
        (&true.into(), &0.into())
    );
    assert!(report["trace_bytes"].as_u64().unwrap() > 1000, "{report}");
    let inspected = stdout(
        aux_linux()
            .current_dir(&folder)
            .args(["inspect", "perf.data"]),
    );
    assert!(inspected.contains("made in software"), "{inspected}");
    let (name, kinds) = parse(&folder);
    assert_eq!(name, "step//");
    for kind in [
        "TIME_CONV",
        "AUXTRACE_INFO",
        "AUXTRACE",
        "COMM",
        "MMAP2",
        "AUX",
        "EXIT",
    ] {
        assert!(
            kinds.iter().any(|found| found.ends_with(kind)),
            "no {kind} in {kinds:?}"
        );
    }
}

#[test]
fn the_status_is_the_commands_and_its_children_are_traced() {
    let folder = TempDir::new().unwrap();
    let said = expect(
        3,
        record(&folder, &[], &["sh", "-c", "(:); (:); exit 3"])
            .output()
            .unwrap(),
    );
    assert!(said.contains("no ring loss"), "{said}");
    let mut inspect = aux_linux();
    inspect
        .args(["inspect", "--strict", "perf.data"])
        .current_dir(&folder);
    expect(0, inspect.output().unwrap());
    let forks = parse(&folder).1.into_iter().filter(|kind| kind == "FORK");
    assert_eq!(forks.count(), 2);
    expect(
        128 + 9,
        record(&folder, &[], &["sh", "-c", "kill -9 $$"])
            .output()
            .unwrap(),
    );
    assert!(parse(&folder).1.iter().any(|kind| kind.ends_with("EXIT")));
}

#[test]
fn the_command_keeps_its_cpus() {
    let script = "while read key cpus; do case $key in Cpus_allowed:) echo $cpus;; esac; done </proc/self/status";
    let script = ["sh", "-c", &format!("({script})")];
    let alone = stdout(Command::new(script[0]).args(&script[1..]));
    assert_eq!(
        stdout(&mut record(&TempDir::new().unwrap(), &[], &script)),
        alone
    );
}

#[test]
fn a_command_that_cannot_run_leaves_the_earlier_recording() {
    let folder = TempDir::new().unwrap();
    let (earlier, script) = (
        folder.path().join("perf.data"),
        folder.path().join("script"),
    );
    fs::write(&earlier, "earlier").unwrap();
    fs::write(&script, "#!/no/such/interpreter\n").unwrap();
    for (mode, command, status) in [
        (0o644, "./absent", 127),
        (0o644, "./script", 126),
        (0o755, "./script", 127),
    ] {
        fs::set_permissions(&script, fs::Permissions::from_mode(mode)).unwrap();
        let said = expect(status, record(&folder, &[], &[command]).output().unwrap());
        assert!(said.contains(command), "{said}");
        assert_eq!(fs::read(&earlier).unwrap(), b"earlier");
    }
}

#[test]
fn what_needs_hardware_is_refused_by_name() {
    let folder = TempDir::new().unwrap();
    for (words, named) in [
        ("step// -a true", "-a"),
        ("step// -p 1", "-p"),
        ("step// -r 5 true", "-r"),
        ("step// --filter start\t0x10 true", "--filter"),
        ("step// --filter filter\tmain true", "--filter"),
        ("step// --flush-interval 1s true", "--flush-interval"),
        ("step/cyc/ true", "cyc"),
        ("step//k true", "user space"),
        ("step//", "needs a command"),
    ] {
        let output = aux_linux()
            .current_dir(&folder)
            .args(["record", "-e"])
            .args(words.split(' '))
            .output();
        let said = expect(2, output.unwrap());
        assert!(
            said.contains("step//") && said.contains(named),
            "{words}: {said}"
        );
    }
    assert!(!folder.path().join("perf.data").exists());
}

#[test]
fn it_is_offered_but_never_chosen_where_there_is_no_hardware() {
    let folder = TempDir::new().unwrap();
    fs::create_dir_all(folder.path().join("bus/event_source/devices")).unwrap();
    fs::create_dir_all(folder.path().join("devices/system/cpu")).unwrap();
    fs::write(folder.path().join("devices/system/cpu/online"), "0\n").unwrap();
    let output = aux_linux()
        .current_dir(&folder)
        .env("SYSFS_PATH", folder.path())
        .args(["record", "true"])
        .output();
    assert!(expect(125, output.unwrap()).contains("-e step//"));
    assert!(!folder.path().join("perf.data").exists());
}

#[test]
fn a_signal_leaves_a_whole_file_and_no_process() {
    for script in ["while :; do :; done", "read line", "kill -STOP $$"] {
        for (signal, whole_group) in [(Signal::INT, true), (Signal::TERM, false)] {
            let folder = TempDir::new().unwrap();
            let (recorder, shell) = start_shell(&folder, script);
            let send = if whole_group {
                kill_process_group
            } else {
                kill_process
            };
            send(Pid::from_child(&recorder), signal).unwrap();
            expect(128 + signal.as_raw(), finish(recorder));
            assert!(
                test_kill_process(shell).is_err(),
                "{script}: the shell is still there"
            );
            assert!(
                parse(&folder)
                    .1
                    .iter()
                    .any(|kind| kind.ends_with("AUXTRACE"))
            );
        }
    }
}

#[test]
fn a_command_that_is_let_go_meets_no_breakpoint() {
    let folder = TempDir::new().unwrap();
    let script = "trap 'ended=1' TERM; kill $PPID; until [ $ended ]; do :; done; exit 5";
    expect(5, finish(start_shell(&folder, script).0));
}

#[test]
fn job_control_stops_and_continues_the_command() {
    let folder = TempDir::new().unwrap();
    let (recorder, shell) = start_shell(&folder, "kill -STOP $$; test -e continued");
    // A stepped thread is mostly in a stop; only a stopped one stops using the CPU too.
    let switches = || {
        fs::read_to_string(format!("/proc/{shell}/status"))
            .unwrap()
            .split_once("voluntary")
            .unwrap()
            .1
            .to_owned()
    };
    wait_until("the shell stays stopped", || {
        let before = switches();
        std::thread::sleep(Duration::from_millis(500));
        state(shell) == Some('t') && switches() == before
    });
    fs::write(folder.path().join("continued"), "").unwrap();
    // Again and again, in case the shell was only slow and has yet to stop itself.
    wait_until("the shell ends", || {
        kill_process(shell, Signal::CONT).is_err()
    });
    expect(0, finish(recorder));
}

#[test]
fn a_killed_recorder_takes_the_command_with_it() {
    let folder = TempDir::new().unwrap();
    let (mut recorder, shell) = start_shell(&folder, "read line");
    let _input = recorder.stdin.take();
    recorder.kill().unwrap();
    recorder.wait().unwrap();
    wait_until("the shell is dead", || {
        matches!(state(shell), None | Some('Z'))
    });
}

#[test]
fn the_size_limit_ends_an_endless_command() {
    let folder = TempDir::new().unwrap();
    let mut command = record(
        &folder,
        &["--max-size", "24K", "-m", "1,1"],
        &["sh", "-c", "while :; do :; done"],
    );
    let said = expect(0, command.output().unwrap());
    assert!(said.contains("size limit"), "{said}");
    assert!(fs::metadata(folder.path().join("perf.data")).unwrap().len() <= 24 << 10);
}

#[test]
fn with_the_trace_on_standard_output_the_command_prints_elsewhere() {
    let folder = TempDir::new().unwrap();
    let output = record(&folder, &["-o", "-"], &["uname"]).output().unwrap();
    assert!(output.stdout.starts_with(b"PERFILE2"));
    assert!(expect(0, output).starts_with("Linux\n"));
}

#[test]
fn it_needs_no_privilege() {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    // By descriptor, since the checkout may be closed to other users.
    let mut command = Command::new(Path::new("/proc/self/fd/0"));
    command
        .stdin(File::open(binary()).unwrap())
        .current_dir(&folder)
        .env_remove("LD_LIBRARY_PATH");
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    expect(
        0,
        command
            .args(["record", "--strict", "-e", "step//", "true"])
            .output()
            .unwrap(),
    );
    let mut magic = [0; 8];
    File::open(folder.path().join("perf.data"))
        .unwrap()
        .read_exact(&mut magic)
        .unwrap();
    assert_eq!(&magic, b"PERFILE2");
}

#[test]
fn a_report_on_standard_output_follows_what_is_there() {
    for name in ["-", "/dev/stdout"] {
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("log");
        fs::write(&log, "earlier\n").unwrap();
        let mut command = record(&folder, &["-q", "-q", "--report", name], &["uname"]);
        command.stdout(File::options().append(true).open(&log).unwrap());
        expect(0, command.output().unwrap());
        let log = fs::read_to_string(log).unwrap();
        let report: Value =
            serde_json::from_str(log.strip_prefix("earlier\nLinux\n").unwrap()).unwrap();
        assert_eq!(report["unlisted_gaps"], 0);

        let both = record(&folder, &["-o", "-", "--report", name], &["uname"]).output();
        assert!(expect(2, both.unwrap()).contains("is where the recording goes"));
    }
}

#[test]
fn a_signal_ends_the_wait_for_a_fifos_reader() {
    let folder = TempDir::new().unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path().join("fifo"), 0o600.into()).unwrap();
    let mut recorder = record(&folder, &["-o", "fifo"], &["true"]).spawn().unwrap();
    let pid = Pid::from_child(&recorder);
    wait_until("it sleeps", || state(pid) == Some('S'));
    kill_process(pid, Signal::TERM).unwrap();
    wait_until("it ends", || recorder.try_wait().unwrap().is_some());
}

fn build_id(path: impl AsRef<Path>) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    object::Object::build_id(&file).unwrap().unwrap().to_vec()
}

/// Records a copy of the shell, which is replaced by another program while it waits for `is_ready`.
fn record_while_rebuilding(
    folder: &TempDir,
    flags: &[&str],
    is_ready: impl FnMut() -> bool,
) -> String {
    let path = |name| folder.path().join(name);
    // Not `fs::copy`: another test's fork could hold the file open for writing.
    stdout(Command::new("cp").arg("/bin/sh").arg(path("prog")));
    let mut command = record(folder, flags, &["./prog", "-c", "echo; read line; exit 0"]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut recorder = command.spawn().unwrap();
    recorder
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    fs::copy("/bin/true", path("new")).unwrap();
    fs::rename(path("new"), path("prog")).unwrap();
    wait_until("the recorder has seen the program", is_ready);
    expect(0, recorder.wait_with_output().unwrap())
}

fn listed_ids(folder: &TempDir) -> Vec<Vec<u8>> {
    let file = BufReader::new(File::open(folder.path().join("perf.data")).unwrap());
    let ids = PerfFileReader::parse_file(file)
        .unwrap()
        .perf_file
        .build_ids();
    ids.unwrap()
        .into_values()
        .map(|file| file.build_id)
        .collect()
}

#[test]
fn a_program_that_is_rebuilt_as_it_runs_is_listed_and_bundled_as_it_was() {
    let folder = TempDir::new().unwrap();
    let id = build_id("/bin/sh");
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let saved = format!("saved/.build-id/{}/{}/elf", &hex[..2], &hex[2..]);
    let saved = folder.path().join(saved);
    let said = record_while_rebuilding(&folder, &["--bundle", "saved"], || saved.exists());
    assert!(
        !said.contains("lacks") && said.contains("no ring loss"),
        "{said}"
    );
    assert!(fs::read(saved).unwrap() == fs::read("/bin/sh").unwrap());
    let ids = listed_ids(&folder);
    assert!(ids.contains(&id) && !ids.contains(&build_id("/bin/true")));
}

#[test]
fn with_no_bundle_a_rebuilt_program_is_named_and_its_successor_is_not_listed() {
    let folder = TempDir::new().unwrap();
    let said = record_while_rebuilding(&folder, &[], || true);
    assert!(
        said.contains("prog\" may not be the file that ran"),
        "{said}"
    );
    assert!(!listed_ids(&folder).contains(&build_id("/bin/true")));
}
