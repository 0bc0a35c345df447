//! The permissions of a new file: only those who can read all its sources may read it.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use h5fs_base::read_access::ReadAccess;

/// Who may read all these sources, and all that they hold. Symlinks are followed, as the import follows them. A source
/// that cannot be examined is ignored, as its import fails.
pub fn access_of(sources: &[PathBuf]) -> ReadAccess {
    let (mut access, mut seen) = (ReadAccess::Everyone, HashSet::new());
    let mut pending = sources.to_vec();
    while let Some(path) = pending.pop() {
        // A pipe's or a terminal's mode says nothing of what comes through it.
        let Some(found) = metadata(&path).filter(|found| found.is_file() || found.is_dir()) else { continue };
        access = access.and(ReadAccess::of_metadata(&found));
        if found.is_dir() && seen.insert((found.dev(), found.ino())) {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    access
}

fn metadata(path: &Path) -> Option<Metadata> {
    match path.as_os_str() == "-" {
        true => File::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?).metadata().ok(),
        false => path.metadata().ok(),
    }
}
