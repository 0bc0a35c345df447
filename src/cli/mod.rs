//! The command line: arguments, the processes behind a mount, and the subcommands.

mod arguments;
mod diff;
mod location;
mod mount;
mod options;
mod process;
mod progress;
mod spelling;
mod unmount;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::{Error, Result};
use crate::{logging, volume};
use arguments::{Arguments, Command};

const FAILURE: u8 = 1;
const USAGE: u8 = 2;

/// Runs the `h5fs` program on this process's arguments.
///
/// It forks, so call it first thing in `main`, before any thread is started.
pub fn run() -> ExitCode {
    process::prepare();
    let arguments = Arguments::parse();
    match arguments.command {
        None => match (arguments.file, arguments.mount_point) {
            (Some(file), Some(mount_point)) => match options::parse(&arguments.options) {
                Ok(options) => {
                    mount::run(&file, &mount_point, options, arguments.foreground, arguments.verbose)
                }
                Err(error) => fail(&error, USAGE),
            },
            _ => ExitCode::from(USAGE),
        },
        Some(Command::Unmount { mount_point }) => {
            finish(unmount::run(&mount_point).map_err(|error| error.about(mount_point.display())))
        }
        Some(Command::Recover { file }) => finish(recover(&file)),
        Some(Command::Diff(arguments)) => diff::run(arguments),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "h5fs", &mut script);
            print(&script);
            ExitCode::SUCCESS
        }
    }
}

fn recover(file: &std::path::Path) -> Result<()> {
    let finished = volume::recover(file).map_err(|error| error.about(file.display()))?;
    let verdict = if finished { "finished an interrupted commit" } else { "no commit was interrupted" };
    print(format!("{}: {verdict}\n", logging::one_line(&file.to_string_lossy())).as_bytes());
    Ok(())
}

/// A reader that has gone away is no error.
fn print(text: &[u8]) {
    let _ = std::io::stdout().write_all(text);
}

fn finish(outcome: Result<()>) -> ExitCode {
    outcome.map_or_else(|error| fail(&error, FAILURE), |()| ExitCode::SUCCESS)
}

fn fail(error: &Error, status: u8) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "h5fs: {}", logging::one_line(&error.to_string()));
    ExitCode::from(status)
}
