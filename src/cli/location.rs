//! A PATH on the command line, which runs on through an HDF5 file, as `runs/a.h5/entry/data@0.png` does.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use h5fs_base::error::Result;
use h5fs_store::journal::Superblock;
use h5fs_store::source::remote::{Secrets, Servers};
use h5fs_store::source::{self, has_hdf5_suffix, remote};

/// Whether `path` is a local file with HDF5's signature.
pub fn is_hdf5(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| matches!(Superblock::find(&file), Ok(Some(_))))
}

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
    ///
    /// A URL is cut by its suffixes alone, as this makes no request.
    pub fn split(path: &OsStr) -> Self {
        if remote::is_url(path.as_ref()) {
            let (source, inside) = remote::split_by_suffix(path.as_ref());
            return Self { source, inside };
        }
        let text = path.as_bytes();
        let start = |end: usize| Path::new(OsStr::from_bytes(&text[..end]));
        let mut ends = memchr::memchr_iter(b'/', text).chain([text.len()]).filter(|&end| end > 0);
        let mut end = ends.find(|&end| !start(end).is_dir()).unwrap_or(text.len());
        // In `typo/new.h5/x` the absent name is a folder, so the cut moves on to the name with an HDF5
        // suffix.
        if start(end).symlink_metadata().is_err() && !has_hdf5_suffix(start(end)) {
            end = ends.find(|&end| has_hdf5_suffix(start(end))).unwrap_or(end);
        }
        let inside = text[end..].iter().copied().skip_while(|&byte| byte == b'/').collect();
        Self { source: start(end).into(), inside }
    }

    /// As [`split`](Self::split), but a URL's server is asked.
    pub fn search(path: &OsStr, servers: &Arc<Servers>) -> Self {
        if !remote::is_url(path.as_ref()) {
            return Self::split(path);
        }
        let (source, inside) = remote::split(servers, path.as_ref());
        Self { source, inside }
    }
}

/// A file or folder as it was typed, in the form that a volume's settings take.
pub fn absolute(source: &Path) -> Result<PathBuf> {
    source::absolute(source).map_err(|error| error.about(source.display()))
}

/// Moves the secrets of each URL on a command line into `secrets`, before anything can print them. What
/// `shell` is to run stays as it is. Call this while the process has one thread.
pub fn hide_secrets(mut line: Vec<OsString>, secrets: &mut Secrets) -> Result<Vec<OsString>> {
    let is_shell = line.iter().position(|word| word == "shell");
    let command = is_shell.and_then(|at| Some(at + line[at..].iter().position(|word| word == "--")?));
    let end = command.unwrap_or(line.len());
    let mut urls = line[..end].iter_mut().filter(|word| remote::is_url(word.as_ref())).peekable();
    if urls.peek().is_some() {
        settle_file_variables();
    }
    // A command may also follow its file without `--`.
    let count = if is_shell == Some(1) { 1 } else { usize::MAX };
    for url in urls.take(count) {
        *url = secrets.admit(url)?;
    }
    Ok(line)
}

/// Makes the paths of credential files absolute, as a mount leaves the working directory before it reads
/// them.
fn settle_file_variables() {
    for name in remote::FILE_VARIABLES {
        if let Some(path) = std::env::var_os(name).and_then(|path| std::path::absolute(path).ok()) {
            // SAFETY: the process has one thread.
            unsafe { std::env::set_var(name, path) };
        }
    }
}
