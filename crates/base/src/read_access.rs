//! Who may read a file, and so who may read a copy of it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReadAccess {
    #[default]
    Everyone,
    Group(u32),
    Owner,
}

impl ReadAccess {
    /// `path` is absolute, or a URL, which has no mode to keep. A file that cannot be examined counts as private.
    pub fn of(path: &Path) -> Self {
        if !path.is_absolute() {
            return Self::Everyone;
        }
        path.metadata().map_or(Self::Owner, |metadata| Self::of_metadata(&metadata))
    }

    pub fn of_metadata(metadata: &Metadata) -> Self {
        let needed = if metadata.is_dir() { 0o5 } else { 0o4 };
        match [metadata.mode() >> 3, metadata.mode()].map(|bits| bits & needed == needed) {
            [true, true] => Self::Everyone,
            [true, false] => Self::Group(metadata.gid()),
            [false, _] => Self::Owner,
        }
    }

    /// Those who may read both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Everyone, narrower) | (narrower, Self::Everyone) => narrower,
            _ if self == other => self,
            _ => Self::Owner,
        }
    }

    /// The permission bits that a copy which belongs to `group` may have.
    pub fn mask(self, group: u32) -> u32 {
        match self {
            Self::Everyone => 0o777,
            Self::Group(own) if own == group => 0o770,
            _ => 0o700,
        }
    }
}

/// The group that new entries of a folder get.
pub fn group_in(folder: &Path) -> u32 {
    let inherited = folder.metadata().ok().filter(|folder| folder.mode() & libc::S_ISGID != 0);
    inherited.map_or_else(|| nix::unistd::getegid().as_raw(), |folder| folder.gid())
}

impl FromIterator<Self> for ReadAccess {
    fn from_iter<T: IntoIterator<Item = Self>>(all: T) -> Self {
        all.into_iter().fold(Self::Everyone, Self::and)
    }
}

#[cfg(test)]
mod tests {
    use super::ReadAccess::*;

    #[test]
    fn a_group_keeps_its_access_only_if_it_is_that_of_every_source_and_of_the_copy() {
        assert_eq!(Everyone.and(Group(5)).and(Group(5)).mask(5), 0o770);
        assert_eq!(Group(5).mask(6), 0o700);
        assert_eq!(Group(5).and(Group(6)).mask(5), 0o700);
    }
}
