//! Catching paths that were given in the wrong order or to the wrong command, and saying what to type instead.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::spelling::quoted;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_core::location::{Location, is_hdf5};
use h5fs_store::source::has_hdf5_suffix;
use h5fs_store::source::remote::is_url;

pub fn command_line<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| quoted(&word.to_string_lossy())).collect();
    format!("`h5fs {}`", words.join(" "))
}

/// Fails with a suggestion if a mount's two paths were swapped, or were meant for a subcommand.
pub fn check_mount(file: &Path, point: &Path, subcommands: &[String]) -> Result<()> {
    let (typed_file, typed_point) = (file.as_os_str(), point.as_os_str());
    let swapped = command_line([typed_point, typed_file]);
    let is_absent = point.symlink_metadata().is_err();
    let Location { source, inside, .. } = Location::split(typed_file);
    let (subject, cause, meant) = if point.is_file() && !file.is_file() {
        (point, "Not a directory, and the file comes first", swapped)
    } else if is_absent && file.is_dir() && has_hdf5_suffix(point) {
        (point, "No such file or directory, and the file comes first", swapped)
    } else if is_absent && subcommands.iter().any(|name| typed_point == name.as_str()) {
        (point, "No such directory, and a subcommand comes first", swapped)
    } else if !inside.is_empty() && is_hdf5(&source) {
        let root = format!("root=/{}", lossy(&inside).replace(',', "\\,"));
        let meant = command_line(["-o".as_ref(), root.as_ref(), source.as_os_str(), typed_point]);
        (file, "Not a directory, and a group is mounted with -o root", meant)
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{cause}; did you mean {meant}?")).about(subject.display()))
}

/// Fails for `h5fs cat FILE OBJECT`, which is how other tools take their arguments.
pub fn check_joined(subcommand: &str, paths: &[OsString]) -> Result<()> {
    let [file, object] = paths else { return Ok(()) };
    let source = Location::split(object).source;
    let is_object = !source.exists() && !has_hdf5_suffix(&source) && !is_url(object.as_ref());
    if !is_object || !is_hdf5(Path::new(file)) {
        return Ok(());
    }
    let object = object.to_string_lossy();
    let joined = quoted(&format!("{}/{}", file.display(), object.trim_start_matches('/')));
    Err(Error::invalid(format!(
        "{object}: No such file or directory; for an object in the file, give `h5fs {subcommand}` the one path {joined}"
    )))
}
