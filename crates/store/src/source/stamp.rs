//! What tells one file from another, and one version of it from the next.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::racy_mtime;
use h5fs_base::read_access::ReadAccess;

/// Device and inode. For an object on a server, a device that no file has, and a digest of its URL and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileIdentity(u64, u64);

/// A file's size and times, which change when its contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub identity: FileIdentity,
    pub len: u64,
    pub access: ReadAccess,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self {
            identity: FileIdentity(metadata.dev(), metadata.ino()),
            len: metadata.len(),
            access: ReadAccess::of_metadata(&metadata),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Stamp {
    /// The present stamp of a local file. `None` if there is none.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }

    pub(super) fn of_object(digest: u64, len: u64, modified: SystemTime) -> Self {
        let seconds =
            modified.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
        Self {
            identity: FileIdentity(u64::MAX, digest),
            len,
            access: ReadAccess::Everyone,
            modified: (seconds, 0),
            changed: (0, 0),
        }
    }

    pub fn modified(&self) -> SystemTime {
        let (seconds, nanos) = self.modified;
        let distance = Duration::from_secs(seconds.unsigned_abs());
        let whole = match seconds {
            ..0 => SystemTime::UNIX_EPOCH.checked_sub(distance),
            _ => SystemTime::UNIX_EPOCH.checked_add(distance),
        };
        whole
            .and_then(|whole| whole.checked_add(Duration::from_nanos(nanos as u64)))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Whether they differ in no more than `chmod` or `ln` changes. A rewrite that puts the mtime back looks the same.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.identity, self.len, self.modified) == (other.identity, other.len, other.modified)
    }

    /// How long it is until any further change is sure to show in the stamp.
    pub fn unsettled_for(&self) -> Duration {
        racy_mtime::remaining(self.modified(), self.changed.1, SystemTime::now())
    }
}
