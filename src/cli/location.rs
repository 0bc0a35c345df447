//! A PATH on the command line, which runs on through an HDF5 file, as `runs/a.h5/entry/data@0.png` does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// These only tell which name in a path is the file when none of them exists.
const SUFFIXES: [&str; 12] =
    ["h5", "hdf5", "hdf", "he5", "h5ad", "nc", "nc4", "nxs", "nwb", "mat", "fast5", "cxi"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file or folder, as it was typed. It need not exist.
    pub source: PathBuf,
    /// What follows it, with no slash in front. Empty for the file or folder itself.
    pub inside: Vec<u8>,
}

impl Location {
    /// Cuts a path after its first name that is no folder. That name may be absent, as is a file that has
    /// yet to be made or the pattern of a set of files. A path of folders alone is not cut.
    pub fn split(path: &OsStr) -> Self {
        let text = path.as_bytes();
        let start = |end: usize| Path::new(OsStr::from_bytes(&text[..end]));
        let mut ends = memchr::memchr_iter(b'/', text).chain([text.len()]).filter(|&end| end > 0);
        let mut end = ends.find(|&end| !start(end).is_dir()).unwrap_or(text.len());
        // In `typo/new.h5/x`, it is the folder that is absent. Nobody wants a file named `typo`.
        if start(end).symlink_metadata().is_err() && !has_hdf5_suffix(start(end)) {
            end = ends.find(|&end| has_hdf5_suffix(start(end))).unwrap_or(end);
        }
        let inside = text[end..].iter().copied().skip_while(|&byte| byte == b'/').collect();
        Self { source: start(end).into(), inside }
    }
}

/// A file or folder as it was typed, in the form that a volume's settings take.
pub fn absolute(source: &Path) -> Result<PathBuf> {
    std::path::absolute(source).map_err(|error| Error::from(error).about(source.display()))
}

pub fn has_hdf5_suffix(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| SUFFIXES.iter().any(|known| suffix.eq_ignore_ascii_case(known)))
}
