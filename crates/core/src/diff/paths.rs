//! Where a comparison starts: two paths, which have to be two files or two folders.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Both, DiffListener, Options, Side, Verdict, compare, compare_folders, printable};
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
    let names = paths.map(|path| printable(path.as_os_str().as_bytes()));
    let is_folder = |side: usize| match remote::is_url(paths[side]) {
        true => remote::is_folder(&runtime.store().servers, paths[side])
            .map_err(|error| error.about(&names[side])),
        false => Ok(paths[side].is_dir()),
    };
    match [is_folder(0)?, is_folder(1)?] {
        [true, true] => Ok(compare_folders(paths, objects, options, runtime, listener)),
        [false, false] => {
            let open = |side: usize| Side::open(paths[side], objects[side], runtime);
            Ok(compare(&[open(0)?, open(1)?], options, runtime.engine(), listener))
        }
        [first_is_folder, _] => {
            let (folder, other) = if first_is_folder { (0, 1) } else { (1, 0) };
            if !remote::is_url(paths[other]) {
                paths[other].metadata().map_err(|error| Error::from(error).about(&names[other]))?;
            }
            let cause = format!("is a directory, but {} is not; give two files or two folders", names[other]);
            Err(Error::invalid(cause).about(&names[folder]))
        }
    }
}
