//! Who may read a new file: nobody who may not read all that goes into it.

use std::fs::{File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::platform::drafts::no_more_readable_than;

/// The mode for a file that is made of these sources, before the umask. One that cannot be examined counts for
/// nothing, as its import fails.
pub fn mode_for(sources: &[PathBuf]) -> u32 {
    sources.iter().fold(0o666, |mode, source| {
        let found = match source.as_os_str() == "-" {
            true => std::io::stdin().as_fd().try_clone_to_owned().and_then(|it| File::from(it).metadata()),
            false => source.metadata(),
        };
        found.map_or(mode, |found| narrow(mode, source, &found))
    })
}

fn narrow(mode: u32, path: &Path, found: &Metadata) -> u32 {
    // A pipe's or a terminal's mode says nothing of what comes through it.
    if !found.is_file() && !found.is_dir() {
        return mode;
    }
    let entries = path.read_dir().into_iter().flatten().flatten();
    entries.fold(no_more_readable_than(found.mode(), mode), |mode, entry| {
        entry.metadata().map_or(mode, |found| narrow(mode, &entry.path(), &found))
    })
}
