//! Files without a name, and who has a file open.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

use super::files::path_for_others;
use super::procfs;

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
    // A link's own mode says how its file is open.
    let writes = |link: std::fs::DirEntry| {
        link.path().read_link().is_ok_and(|target| target == path)
            && link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
    };
    let process = procfs::numbers_in("/proc")
        .find(|&it| it != std::process::id() && procfs::descriptors(it).any(writes))?;
    Some((procfs::read(process, "comm")?.trim_end().to_owned(), process))
}
