//! Completion scripts. clap's cover the subcommands and flags. For paths inside a file and for the words of
//! `-o`, the scripts of bash, zsh and fish first ask `h5fs --complete`, which [`candidates`] answers.

mod candidates;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

pub use candidates::answer;

use super::arguments::Arguments;
use h5fs_base::error::lossy;

/// The line with which clap's function begins, in bash and in zsh.
const FUNCTION: &str = "_h5fs() {\n";

pub fn script(shell: Shell) -> String {
    let mut program = Arguments::command();
    if shell == Shell::Zsh {
        // clap's script would look for a subcommand only after FILE and MOUNTPOINT, so ours completes these.
        let flags = program.get_arguments().filter(|argument| !argument.is_positional());
        program = Command::new("h5fs").version("").args(flags).subcommands(program.get_subcommands());
    }
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "h5fs", &mut script);
    let script = lossy(&script);
    let asking = |helper: &str| {
        script.replacen(FUNCTION, &format!("{helper}\n{FUNCTION}    _h5fs_ask \"$@\" && return\n"), 1)
    };
    match shell {
        Shell::Bash => asking(include_str!("ask.bash")),
        Shell::Zsh => asking(include_str!("ask.zsh")),
        Shell::Fish => format!("{script}\n{}", include_str!("ask.fish")),
        _ => script.into(),
    }
}
