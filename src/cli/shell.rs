//! `h5fs shell`: a command inside a mount of its own, which ends with it.

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueHint;
use nix::sys::signal::Signal;

use super::mount::Plan;
use super::options::{Options, Words};
use super::report::{Exit, FAILURE, Fatal, report};
use super::{process, unmount};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::{self, mounts};
use h5fs_core::location::Location;
use h5fs_core::{Runtime, Settings};

/// A shell's own statuses for a command that it cannot run, and for one that it cannot find.
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    words: Words,
    /// The HDF5 file or folder. A path inside it may follow, as in data.h5/scan, to start there
    #[arg(value_hint = ValueHint::AnyPath)]
    file: OsString,
    /// The command and its arguments, after -- [default: $SHELL]
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// This process is not [prepared](process::prepare), so that the command inherits what the user has set.
pub fn run(arguments: Arguments, runtime: Settings) -> Exit {
    let mut options = arguments.words.parse(runtime)?;
    let Location { source, inside, .. } = locate(&arguments.file, &mut options.runtime)?;
    let point = mount_privately(&source, &options)?;
    let start = if inside.is_empty() { point.clone() } else { point.join(OsStr::from_bytes(&inside)) };
    let status = match start.read_dir().map(drop) {
        Ok(()) => run_inside(&point, &start, &arguments),
        Err(error) => {
            report(Error::from(error).about(arguments.file.display()));
            FAILURE
        }
    };
    let ended = match mounts::find(&point) {
        Some(_) => unmount::run(&point, true),
        None => Err(Error::io("the mount ended before the command did")),
    };
    ended.map(|()| status.into()).map_err(|error| Fatal(error.about(source.display()), status.max(FAILURE)))
}

/// Finds the file in a runtime of its own, whose threads have ended before the mount forks.
fn locate(path: &OsStr, settings: &mut Settings) -> Result<Location> {
    let runtime = Runtime::new(settings.clone());
    let location = Location::search(path, &runtime);
    // Cutting a path off a URL's query makes a new web address.
    settings.secrets = runtime.secrets()?;
    location
}

/// Returns the mount point. A user namespace is the last resort, as `sudo` and the like do not work in one.
fn mount_privately(source: &Path, options: &Options) -> Result<PathBuf> {
    // Without privilege the mount shows in the system's table, though no other user can enter it.
    let is_privileged = mounts::enter_mount_namespace().is_ok();
    match mount(source, options) {
        Err(error) if error.kind() == ErrorKind::Refused && !is_privileged => {
            match mounts::enter_user_namespace() {
                Ok(()) => mount(source, options),
                Err(cause) => {
                    Err(Error::refused(format!("{error}; no user namespace is allowed either ({cause})")))
                }
            }
        }
        outcome => outcome,
    }
}

fn mount(source: &Path, options: &Options) -> Result<PathBuf> {
    let mut folder = tempfile::Builder::new();
    // No automatic cleanup: that would remove all that is in the folder, which is the user's mounted data.
    folder.prefix("h5fs-").permissions(Permissions::from_mode(0o700)).disable_cleanup(true);
    let folder = folder.tempdir()?;
    let plan = Plan::new(source, folder.path(), options.clone(), false);
    let mut plan = plan.inspect_err(|_| drop(std::fs::remove_dir(folder.path())))?;
    plan.removes_mount_point = true;
    plan.mount_in_background(|| {
        platform::signal_when_parent_ends(Signal::SIGTERM);
        process::prepare();
    })?;
    Ok(plan.mount_point().into())
}

fn run_inside(point: &Path, start: &Path, Arguments { file, command, .. }: &Arguments) -> u8 {
    let shell = || std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh".into());
    let program = PathBuf::from(command.first().cloned().unwrap_or_else(shell));
    if command.is_empty() && std::io::stdin().is_terminal() {
        report(format!("you are in {}; try `cat .tree`, and `exit` to leave", file.display()));
    }
    let origin = std::env::current_dir().unwrap_or_default();
    // A relative `./script` is looked for where the user typed it, not in the mount.
    let is_here = program.as_os_str().as_bytes().contains(&b'/') && program.exists();
    let mut child = Command::new(if is_here { origin.join(&program) } else { program.clone() });
    child.args(command.iter().skip(1)).current_dir(start);
    child.env("PWD", start).env("OLDPWD", &origin).env("H5FS_MOUNT", point).env("H5FS_ORIGIN", &origin);
    process::run_to_end(child).unwrap_or_else(|error| {
        let status = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE };
        report(Error::from(error).about(program.display()));
        status
    })
}
