//! The command line: arguments, the processes behind a mount, and the subcommands.

mod advice;
mod arguments;
mod browse;
mod cat;
mod completions;
mod copy;
mod diff;
mod import;
mod location;
mod logger;
mod ls;
mod manual;
mod mount;
mod options;
mod output;
mod parsing;
mod process;
mod progress;
mod repack;
mod room;
mod shell;
mod spelling;
mod unmount;
mod visit;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use arguments::Command;
use h5fs_base::error::{Error, Result};
use h5fs_base::logging;
use h5fs_base::platform::processes;
use h5fs_core::runtime::{Locking, Settings};
use h5fs_core::volume;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;

/// Runs the `h5fs` program on this process's arguments.
///
/// It forks, so call it first thing in `main`, before any thread is started.
pub fn run() -> ExitCode {
    let line: Vec<_> = std::env::args_os().collect();
    let mut runtime = Settings { worker: processes::own_program(), ..Settings::default() };
    // These two are for completion scripts and for developers, so no help shows them.
    match line.get(1..).unwrap_or_default() {
        [flag, request @ ..] if flag == "--complete" => {
            process::prepare();
            return completions::answer(request, runtime);
        }
        [flag, page] if flag == "--update-manual" => {
            return finish(manual::update(Path::new(page)).map_err(|error| error.about(page.display())));
        }
        _ => {}
    }
    let arguments = match location::hide_secrets(line, &mut runtime.secrets).and_then(parsing::parse) {
        Ok(arguments) => arguments,
        Err(error) => return fail(&error, USAGE),
    };
    if !matches!(arguments.command, Some(Command::Shell(_))) {
        process::prepare();
    }
    match arguments.command {
        None => mount::run(arguments.mount, runtime),
        Some(Command::Mount(arguments)) => mount::run(arguments, runtime),
        Some(Command::Ls(arguments)) => ls::run(arguments, runtime),
        Some(Command::Tree(arguments)) => cat::tree(arguments, runtime),
        Some(Command::Cat(arguments)) => cat::run(arguments, runtime),
        Some(Command::Cp(arguments)) => copy::run(arguments, runtime),
        Some(Command::Shell(arguments)) => shell::run(arguments, runtime),
        Some(Command::Unmount { mount_point, force }) => {
            finish(unmount::run(&mount_point, force).map_err(|error| error.about(mount_point.display())))
        }
        Some(Command::Recover { file }) => finish(recover(&file, runtime.locking)),
        Some(Command::Diff(arguments)) => diff::run(arguments, runtime),
        Some(Command::Import(arguments)) => import::run(arguments, runtime),
        Some(Command::Repack(arguments)) => repack::run(&arguments, runtime),
        Some(Command::Completions { shell }) => {
            print(completions::script(shell).as_bytes());
            ExitCode::SUCCESS
        }
    }
}

fn recover(file: &Path, locking: Locking) -> Result<()> {
    let finished = volume::recover(file, locking).map_err(|error| error.about(file.display()))?;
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
