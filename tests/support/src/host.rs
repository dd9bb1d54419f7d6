//! Programs and files on the machine that runs the tests.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// Runs `cargo build` with `args` and returns the executable that it made.
pub fn cargo_build(args: &[&str]) -> PathBuf {
    let messages = stdout(
        Command::new(env!("CARGO"))
            .current_dir(root())
            .args(["build", "--message-format=json-render-diagnostics"])
            .args(args),
    );
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(PathBuf::from(message["executable"].as_str()?))
    };
    let found = messages.lines().rev().find_map(executable);
    found.unwrap_or_else(|| panic!("cargo build {args:?} made no executable"))
}

/// The `aux-linux` program, for tests in other packages. It is built with overflow checks, and with the features that the tests were.
/// `AUX_BINARY` names another.
pub fn binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    let build = || cargo_build(&["--workspace", "--bin", "aux-linux"]);
    BINARY.get_or_init(|| std::env::var_os("AUX_BINARY").map_or_else(build, PathBuf::from))
}

/// A command line for the `aux-linux` program.
pub fn aux_linux() -> Command {
    Command::new(binary())
}

/// The standard output of a command that must succeed.
pub fn stdout(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} ended with {}:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Says that the calling test is skipped for want of `what`.
pub fn skip(what: &str) {
    let test = std::thread::current();
    // Written past the harness's capture, so that it shows on a passing run.
    let name = test.name().unwrap_or("test");
    let _ = writeln!(std::io::stderr(), "{name}: skipped, needs {what}");
}

/// A third party's recording, which the repository does not carry. `AUX_CAPTURES`
/// names their folder. Without that, a test whose capture is missing is [skipped](skip).
pub fn capture(name: &str) -> Option<PathBuf> {
    let named = std::env::var_os("AUX_CAPTURES").map(PathBuf::from);
    let folder = (named.clone()).unwrap_or_else(|| root().join("../shared/captures"));
    let path = folder.join(name);
    if !path.exists() {
        assert!(named.is_none(), "AUX_CAPTURES lacks {name}");
        skip(&format!("the public capture {name} (set AUX_CAPTURES)"));
        return None;
    }
    Some(path)
}
