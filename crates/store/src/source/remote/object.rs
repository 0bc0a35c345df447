//! One version of an object, and whether it is an HDF5 file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::requests::Requests;
use super::store::Version;
use crate::journal::Superblock;
use crate::source::Stamp;
use crate::source::fetch::Fetcher;
use h5fs_base::error::Result;

/// Holds a superblock after a user block of up to 4 KiB.
pub const FIRST_BYTES: u64 = 4096 + 256;
/// The suffixes of other formats that archives are full of.
const OTHER_SUFFIXES: [&str; 25] = [
    "bz2", "csv", "fits", "grib", "grib2", "gz", "html", "jpeg", "jpg", "json", "log", "md", "mp4", "npy",
    "npz", "parquet", "pdf", "png", "tar", "tif", "tiff", "tsv", "txt", "xml", "zip",
];

/// What is at a URL.
#[derive(Clone)]
pub enum Resolved {
    Object(Arc<RemoteObject>),
    Folder,
}

pub struct RemoteObject {
    requests: Arc<Requests>,
    fetcher: Fetcher,
    stamp: Stamp,
    /// When this version was first seen.
    pub(super) found: Instant,
    superblock: OnceLock<Option<Superblock>>,
    /// Whether its first bytes are known to hold no superblock.
    starts_plain: AtomicBool,
}

impl RemoteObject {
    /// `head` is its first bytes, which may be none.
    pub(super) fn new(requests: Requests, head: &[u8]) -> Self {
        let Requests { address, version, sample, .. } = &requests;
        // A new version is another file, as when a local one is replaced by a rename.
        let mut hasher = DefaultHasher::new();
        (address, version.comparison_key(), sample).hash(&mut hasher);
        let stamp = Stamp::of_object(hasher.finish(), version.len, version.modified);
        let requests = Arc::new(requests);
        let fetcher = Fetcher::new(&requests.server.cache, stamp.len, requests.clone());
        fetcher.begin_with(head);
        Self {
            requests,
            fetcher,
            stamp,
            found: Instant::now(),
            superblock: OnceLock::new(),
            starts_plain: false.into(),
        }
    }

    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// The object's fetcher. Its reads fail with ESTALE once the server has another version.
    pub fn fetcher(&self) -> &Fetcher {
        &self.fetcher
    }

    pub(super) fn is(&self, version: &Version) -> bool {
        !self.has_changed() && self.requests.version.comparison_key() == version.comparison_key()
    }

    /// Whether the server still has this version. If not, no more of it is fetched.
    pub(super) fn confirm(&self, version: &Version, sample: Option<u32>) -> bool {
        let is_same = self.is(version) && self.requests.sample == sample;
        self.requests.has_changed.fetch_or(!is_same, Relaxed);
        is_same
    }

    /// Whether a request has found another version in its place, or none.
    pub(super) fn has_changed(&self) -> bool {
        self.requests.has_changed.load(Relaxed)
    }

    fn load(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.fetcher.read(offset, out).map(drop)
    }

    fn starts_with_signature(&self) -> Result<bool> {
        Ok(Superblock::first(self.stamp.len.min(FIRST_BYTES), |offset, out| self.load(offset, out))?
            .is_some())
    }

    pub(super) fn superblock(&self) -> Result<Option<Superblock>> {
        if let Some(known) = self.superblock.get() {
            return Ok(known.clone());
        }
        if !self.starts_with_signature()? {
            let ranges: Vec<_> = (13..63).map(|power| 1 << power..(1 << power) + 256).collect();
            self.fetcher.expect(&ranges);
        }
        let found = Superblock::find_with(self.stamp.len, |offset, out| self.load(offset, out))?;
        self.fetcher.set_base(found.as_ref().map_or(0, |superblock| superblock.offset));
        Ok(self.superblock.get_or_init(|| found).clone())
    }

    /// Whether a folder is to show it as an HDF5 file. Each offset at which a large user block may end takes a request, so
    /// those are not searched if the name tells of another format.
    pub fn is_hdf5(&self) -> Result<bool> {
        let suffix = self.requests.address.key.rsplit_once('.').map_or("", |(_, suffix)| suffix);
        if OTHER_SUFFIXES.iter().any(|other| suffix.eq_ignore_ascii_case(other))
            && self.superblock.get().is_none()
            && (self.starts_plain.load(Relaxed) || !self.starts_with_signature()?)
        {
            self.starts_plain.store(true, Relaxed);
            return Ok(false);
        }
        Ok(self.superblock()?.is_some())
    }
}
