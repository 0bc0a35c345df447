//! Where a comparison starts: two paths, which have to be two files or two folders.

use std::path::Path;

use super::folders::compare_folders;
use super::{Both, DiffListener, Findings, Options, Side, Verdict, compare_files, text};
use crate::Runtime;
use h5fs_base::error::{Error, Result};
use h5fs_store::source::remote;

/// Compares `objects` in two HDF5 files, or in each HDF5 file of two folders.
pub fn compare_paths(
    paths: Both<&Path>,
    objects: Both<&[u8]>,
    options: &Options,
    runtime: &Runtime,
    listener: &dyn DiffListener,
) -> Result<Verdict> {
    let names = paths.map(text::printable_path);
    let is_folder = |side: usize| match remote::is_url(paths[side]) {
        true => remote::is_folder(&runtime.store().servers, paths[side])
            .map_err(|error| error.about(&names[side])),
        false => Ok(paths[side].is_dir()),
    };
    let findings = Findings { options, listener, verdict: Verdict::Same.into() };
    // Ending early leaves the verdict as it stands.
    let _ = match [is_folder(0)?, is_folder(1)?] {
        [true, true] => compare_folders(paths, objects, runtime, &findings),
        [false, false] => {
            let open = |side: usize| Side::open(paths[side], objects[side], runtime);
            compare_files(&[open(0)?, open(1)?], b"", &options.excluded, runtime.engine(), &findings)
        }
        [first_is_folder, _] => {
            let (folder, other) = if first_is_folder { (0, 1) } else { (1, 0) };
            if !remote::is_url(paths[other]) {
                paths[other].metadata().map_err(|error| Error::from(error).about(&names[other]))?;
            }
            let cause = format!("is a directory, but {} is not; give two files or two folders", names[other]);
            return Err(Error::invalid(cause).about(&names[folder]));
        }
    };
    Ok(findings.verdict.get())
}
