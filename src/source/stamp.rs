//! What tells one file from another, and one version of it from the next.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::settling;

/// Device and inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity(u64, u64);

/// What changes when a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub identity: Identity,
    pub len: u64,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self {
            identity: Identity(metadata.dev(), metadata.ino()),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Stamp {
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

    /// How long it is until any further change is sure to show in the stamp.
    pub(super) fn unsettled_for(&self) -> Duration {
        settling::remaining(self.modified(), self.changed.1, SystemTime::now())
    }
}
