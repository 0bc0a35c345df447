//! `h5fs cp`: which PATH goes where. [`mod@format`] picks the view that suits a name, [`tree`] copies directories on
//! all cores, and [`dest`] makes sure that nothing half made gets its final name.

mod dest;
mod fill;
mod format;
mod tree;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::ValueHint;

use super::advice;
use super::browse::{Browser, LastLink};
use super::options::Words;
use super::process::Interruption;
use super::progress::Progress;
use super::report::{Exit, exit, report, usage};
use super::spelling::quoted;
use dest::Dest;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_core::location::{Location, folder_of, is_hdf5};
use h5fs_core::{FileKind, Settings};

/// How often a copy starts over, as a `chmod` of a source cannot be told from a change of its data.
const MAX_RESTARTS: u32 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Copy groups and folders, with all that lies below them
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    words: Words,
    /// A file's name, and then the path inside it, as in data.h5/scan/image.npy
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<OsString>,
    /// The name of the copy, or a folder to put the copies in
    #[arg(value_name = "DEST", value_hint = ValueHint::AnyPath)]
    destination: PathBuf,
}

pub fn run(arguments: Arguments, runtime: Settings) -> Exit {
    advice::check_joined("cp", &arguments.paths).map_err(usage)?;
    let options = arguments.words.parse(runtime)?;
    check_destination(&arguments)?;
    let (interruption, browser) = (Interruption::watch()?, Browser::with_log(options)?);
    let is_whole = interruption.token.run(|| copy_all(browser, &arguments));
    interruption.pass_on();
    exit(is_whole)
}

fn check_destination(Arguments { paths, destination, .. }: &Arguments) -> Result<()> {
    h5fs_store::source::remote::refuse_writing(destination)
        .map_err(|error| error.about(destination.display()))?;
    let Location { source: file, .. } = Location::split(destination.as_os_str());
    if file.as_os_str() != destination.as_os_str() && is_hdf5(&file) {
        let [from, to] = [&paths[0], destination.as_os_str()].map(|path| quoted(&path.to_string_lossy()));
        return Err(Error::invalid(format!(
            "{}: cp only copies out of HDF5 files; to copy into one, use `h5fs import {from} {to}`",
            destination.display()
        )));
    }
    if paths.len() > 1 && !destination.is_dir() {
        let cause = "it is no folder, and several paths can only be copied into one; make it first";
        return Err(Error::new(ErrorKind::NotADirectory, cause).about(destination.display()));
    }
    Ok(())
}

/// Returns whether all was copied. A path that fails is reported, and the rest go on.
fn copy_all(mut browser: Browser, arguments: &Arguments) -> bool {
    let progress = Progress::new();
    let mut taken = HashSet::new();
    let mut is_whole = true;
    // Neither a pipe nor the copies of earlier paths can be taken back.
    let target = &arguments.destination;
    let is_stream = !target.is_dir() && target.symlink_metadata().is_ok_and(|it| !it.is_file());
    let mut restarts = if is_stream { 0 } else { MAX_RESTARTS };
    for path in &arguments.paths {
        let outcome = loop {
            match copy(&mut browser, path, arguments, &mut taken, restarts > 0, &progress) {
                Err(error) if restarts > 0 && browser.is_worth_starting_over(&error) => restarts -= 1,
                outcome => break outcome,
            }
            browser.start_over();
            taken.clear();
        };
        restarts = 0;
        if cancel::check().is_err() {
            return false;
        }
        is_whole &= outcome.unwrap_or_else(|error| {
            progress.suspend(|| report(error));
            false
        });
    }
    is_whole
}

/// `taken` holds the names that earlier paths were copied to.
fn copy(
    browser: &mut Browser,
    path: &OsStr,
    Arguments { recursive, destination, .. }: &Arguments,
    taken: &mut HashSet<PathBuf>,
    may_start_over: bool,
    progress: &Progress,
) -> Result<bool> {
    let found = browser.find(path, LastLink::Follow)?;
    let refuse = |cause: String| Err(Error::invalid(cause).about(path.display()));
    let target = match last_name(path) {
        Some(name) if destination.is_dir() => destination.join(name),
        _ => destination.clone(),
    };
    if target != *destination && !taken.insert(target.clone()) {
        return refuse(format!("another path has just been copied to {}", target.display()));
    }
    // A symlink that the user has named is followed. Any other is replaced, as it could lead anywhere.
    let is_named = target == *destination;
    let dest = if is_named { Dest::named(&target) } else { Dest::at(&target) };
    // A folder that keeps its own name promises nothing by it, as in a mount. An HDF5 file is never replaced.
    let is_folder = found.kind() == FileKind::Directory && (!is_named || target.is_dir());
    let found = if is_folder || is_hdf5(&target) { Ok(found) } else { format::for_target(found, &target) };
    let found = found.map_err(|error| error.about(path.display()))?;
    progress.begin(&path.to_string_lossy(), found.known_size());
    match found.kind() {
        FileKind::Directory if !recursive => {
            refuse("Is a directory; add -r to copy all that is in it".into())
        }
        FileKind::Directory if is_inside(&target, Path::new(path)) => {
            refuse(format!("a folder cannot be copied into itself, as {}", target.display()))
        }
        FileKind::Directory => {
            let ends_all = |error: &Error| may_start_over && browser.is_worth_starting_over(error);
            tree::copy(found, Path::new(path), &dest, browser.threads, &ends_all, progress)
        }
        _ if is_named && target.as_os_str().as_bytes().ends_with(b"/") => {
            Err(Error::new(ErrorKind::NotADirectory, "there is no such folder").about(target.display()))
        }
        _ => dest.copy_file(&found, Path::new(path), progress)?.map_or(Ok(true), Err),
    }
}

/// `None` for a path such as `data.h5/.`, which means a directory's contents.
fn last_name(path: &OsStr) -> Option<&OsStr> {
    let name = path.as_bytes().rsplit(|&byte| byte == b'/').find(|name| !name.is_empty())?;
    (!matches!(name, b"." | b"..")).then(|| OsStr::from_bytes(name))
}

fn is_inside(target: &Path, folder: &Path) -> bool {
    let real = target.canonicalize().or_else(|_| folder_of(target).canonicalize());
    matches!((real, folder.canonicalize()), (Ok(target), Ok(folder)) if folder.is_dir() && target.starts_with(&folder))
}
