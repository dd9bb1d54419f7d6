//! `aux-linux man` and `aux-linux completions`, both made from the definitions of the flags.

use std::path::PathBuf;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use super::Cli;
use aux_base::Context;
use aux_linux::Result;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write the man pages
    #[command(after_help = "Example:\n  aux-linux man ~/.local/share/man/man1")]
    Man {
        /// The folder for them, which is made if need be
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(aux-linux completions bash)")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

pub(super) fn run(command: Command) -> Result<u8> {
    match command {
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .context(format_args!("write the man pages to {folder:?}"))?,
        Command::Completions { shell } => {
            // clap_complete panics if it cannot write, as to a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "aux-linux", &mut script);
            // Its bash script spells a name with a hyphen in two ways, and then matches no command.
            let script =
                String::from_utf8_lossy(&script).replace("aux__subcmd__linux", "aux__linux");
            super::output::print(|out| out.write_all(script.as_bytes()))?;
        }
    }
    Ok(0)
}
