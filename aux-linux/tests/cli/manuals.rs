//! The man pages and completions name the commands and their flags.

use std::process::Command;

use aux_test_support::host::stdout;

use crate::aux_linux;

#[test]
fn each_command_has_a_man_page() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man/man1");
    stdout(aux_linux().arg("man").arg(&pages));
    for (page, flag) in [
        ("aux-linux", "version"),
        ("aux-linux-record", "lossless"),
        ("aux-linux-plan", "latency"),
        ("aux-linux-repair", "json"),
    ] {
        let text = std::fs::read_to_string(pages.join(format!("{page}.1"))).unwrap();
        assert!(text.contains(&format!("\\-\\-{flag}")), "{text}");
    }
}

#[test]
fn bash_completes_a_flag() {
    let script = r#"eval "$1"; COMP_WORDS=(aux-linux record --lossl) COMP_CWORD=2
        $(complete -p aux-linux | sed -E 's/.*-F ([^ ]+).*/\1/') aux-linux --lossl record
        echo "${COMPREPLY[@]}""#;
    let completions = stdout(aux_linux().args(["completions", "bash"]));
    let offered = stdout(Command::new("bash").args(["-c", script, "bash", &completions]));
    assert_eq!(offered, "--lossless\n");
}
