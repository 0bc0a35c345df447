//! The command line: arguments, the processes behind a mount, and the subcommands.

mod advice;
mod arguments;
mod browse;
mod cat;
mod completions;
mod copy;
mod diff;
mod free_space;
mod import;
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
mod report;
mod secrets;
mod shell;
mod spelling;
mod unmount;

use std::path::Path;
use std::process::ExitCode;

use arguments::Command;
use h5fs_base::logging::one_line;
use h5fs_base::platform::processes;
use h5fs_core::{Locking, Settings};
use report::{Exit, Fatal, exit, print, report, usage};

/// Runs the `h5fs` program on this process's arguments.
///
/// It forks, so call it first thing in `main`, before any thread is started.
pub fn run() -> ExitCode {
    dispatch().unwrap_or_else(|Fatal(error, status)| {
        report(error);
        status.into()
    })
}

fn dispatch() -> Exit {
    let line: Vec<_> = std::env::args_os().collect();
    let mut runtime = Settings { worker: processes::own_program(), ..Settings::default() };
    // These two are for completion scripts and for developers, so no help shows them.
    match line.get(1..).unwrap_or_default() {
        [flag, request @ ..] if flag == "--complete" => {
            process::prepare();
            return completions::answer(request, runtime);
        }
        [flag, page] if flag == "--update-manual" => {
            manual::update(Path::new(page)).map_err(|error| error.about(page.display()))?;
            return exit(true);
        }
        _ => {}
    }
    let arguments =
        secrets::hide_secrets(line, &mut runtime.secrets).and_then(parsing::parse).map_err(usage)?;
    if !matches!(arguments.command, Some(Command::Shell(_))) {
        process::prepare();
    }
    match arguments.command.unwrap_or(Command::Mount(arguments.mount)) {
        Command::Mount(arguments) => mount::run(arguments, runtime, &arguments::subcommands()),
        Command::Ls(arguments) => ls::run(arguments, runtime),
        Command::Tree(arguments) => cat::tree(arguments, runtime),
        Command::Cat(arguments) => cat::run(arguments, runtime),
        Command::Cp(arguments) => copy::run(arguments, runtime),
        Command::Shell(arguments) => shell::run(arguments, runtime),
        Command::Unmount { mount_point, force } => {
            unmount::run(&mount_point, force).map_err(|error| error.about(mount_point.display()))?;
            exit(true)
        }
        Command::Recover { file } => recover(&file, runtime.locking),
        Command::Diff(arguments) => diff::run(arguments, runtime),
        Command::Import(arguments) => import::run(arguments, runtime),
        Command::Repack(arguments) => repack::run(&arguments, runtime),
        Command::Completions { shell } => print(&completions::script(shell)),
    }
}

fn recover(file: &Path, locking: Locking) -> Exit {
    let finished = h5fs_core::recover(file, locking).map_err(|error| error.about(file.display()))?;
    let verdict = if finished { "finished an interrupted commit" } else { "no commit was interrupted" };
    print(&format!("{}: {verdict}\n", one_line(&file.to_string_lossy())))
}
