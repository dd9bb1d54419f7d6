//! The `aux-linux` program.

fn main() -> std::process::ExitCode {
    aux_linux::cli_main()
}
