//! Files without a name, and who has a file open.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

use super::files::path_for_others;

/// A file in `folder` that is gone with its last descriptor, unless it is given a name. NFS has none.
pub fn create_unnamed(folder: &Path, mode: u32) -> io::Result<File> {
    File::options().read(true).write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(folder)
}

/// Fails if the name is taken.
pub fn give_name(file: &File, path: &Path) -> io::Result<()> {
    Ok(linkat(AT_FDCWD, path_for_others(file).as_str(), AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?)
}

/// The name and number of another process that has the file at this real path open for writing. Only root
/// sees other users' processes, and nobody those of other machines.
pub fn writer_of(path: &Path) -> Option<(String, u32)> {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse::<u32>().ok();
    let writes = |process: &u32| {
        let mut descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        // Following these links could hang on a dead mount. A link's own mode says how its file is open.
        descriptors.any(|link| {
            link.path().read_link().is_ok_and(|target| target == path)
                && link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
        })
    };
    let mut others = fs::read_dir("/proc")
        .ok()?
        .flatten()
        .filter_map(number)
        .filter(|&process| process != std::process::id());
    let process = others.find(writes)?;
    Some((fs::read_to_string(format!("/proc/{process}/comm")).ok()?.trim_end().to_owned(), process))
}
