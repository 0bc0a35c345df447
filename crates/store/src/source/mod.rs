//! The bytes of files. All reading comes through here, libhdf5's too, so that h5fs decides which files may
//! be opened, notices when one changes, and sends writes to the journal.
//!
//! A [`Source`] is one kind of storage. A [`VfdFile`] is a source with an HDF5 superblock, and a [`VfdSet`] has all
//! those of one generation of a volume. Sources for which each request is slow, which are [`remote`] objects and
//! files on other FUSE mounts, read through [`fetch`]. A [`SourceContext`] holds the caches and connections that they share.

mod context;
mod descriptors;
mod external;
pub mod fetch;
pub mod global_heap;
mod journalled;
mod local;
mod racy_mtime;
pub mod remote;
mod stamp;
mod streamed;
mod vfd;
mod vfd_set;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub use context::SourceContext;
pub use external::{Allow, ExternalPolicy};
pub use journalled::SharedJournal;
pub use local::LocalFile;
pub use stamp::{FileIdentity, Stamp};
pub use vfd::VfdFile;
pub use vfd_set::VfdSet;

use fetch::Fetcher;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::sync::Mutex;

/// The usual suffixes of HDF5 files. They are only hints: the signature decides what a file is.
const SUFFIXES: [&str; 12] =
    ["h5", "hdf5", "hdf", "he5", "h5ad", "nc", "nc4", "nxs", "nwb", "mat", "fast5", "cxi"];

pub fn has_hdf5_suffix(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| SUFFIXES.iter().any(|known| suffix.eq_ignore_ascii_case(known)))
}

/// A file's or folder's path in the form that this layer takes: absolute, or a URL.
pub fn absolute(path: &Path) -> Result<PathBuf> {
    if remote::is_url(path) { Ok(path.to_owned()) } else { Ok(std::path::absolute(path)?) }
}

/// One version of one file.
pub trait Source: Send + Sync {
    /// Fills `out`, with zeros past the end, and returns how many of the bytes were inside the file.
    /// Fails if the file is no longer this version.
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize>;

    fn len(&self) -> u64 {
        self.version().len
    }

    /// As [`len`](Self::len), with what a SWMR writer has added since the file was opened.
    fn present_len(&self) -> u64 {
        self.len()
    }

    fn version(&self) -> Stamp;

    /// The fetcher of a slow source. Callers should tell it what they are about to read.
    fn fetcher(&self) -> Option<&Fetcher> {
        None
    }

    /// Whether each read is slow: the source has a fetcher, or is a worker's proxy for a source that has.
    fn is_slow(&self) -> bool {
        self.fetcher().is_some()
    }

    /// A descriptor through which a worker can read the same bytes without asking.
    fn descriptor(&self) -> Option<Arc<fs::File>> {
        None
    }

    /// Gives up its descriptor until the next read. Returns false for a source that cannot.
    fn release_descriptor(&self) -> bool {
        false
    }

    /// Takes HDF5's shared lock, until this is dropped.
    fn lock_shared(&self) -> std::result::Result<(), fs::TryLockError> {
        Ok(())
    }

    /// Whether this is the file that a writable volume changes. What libhdf5 writes to any other is dropped.
    fn is_written(&self) -> bool {
        false
    }

    /// Never fails, as libhdf5 does not survive a failed write. The journal reports at the commit.
    fn write(&self, _offset: u64, _data: &[u8]) {}

    fn set_len(&self, _len: u64) {}

    /// Takes back all that has been written since the last commit.
    fn discard_pending(&self) {}
}

/// Finds the files that libhdf5 asks for.
pub trait Opener: Send + Sync {
    fn open(&self, path: &Path) -> Result<Arc<VfdFile>>;

    /// Whether a truncated file is to be opened.
    fn salvages(&self) -> bool;
}

/// Shared by the files that were opened together.
#[derive(Default)]
pub struct SourceState {
    /// A read has found that a file has changed.
    pub stale: AtomicBool,
    /// A read has met an *outage*, a transient failure due to a server, a disk or another writer. Its error may
    /// have been cached as if the file were damaged.
    has_met_outage: AtomicBool,
    /// The first outage of a local file.
    pub outage: OnceLock<Error>,
    /// The journal now belongs to a newer generation.
    abandoned: AtomicBool,
    /// When to reopen the files even if their stamps are the same, as a racy mtime may hide a change.
    expires: Mutex<Option<Instant>>,
    /// `None` in a worker, which cannot reopen a file by its path.
    descriptors: Option<Arc<descriptors::Descriptors>>,
}

impl SourceState {
    /// Marks the files as stale, and returns the error for the read that has found the change.
    fn note_change(&self, path: &Path) -> Error {
        self.stale.store(true, Relaxed);
        Error::io(format!("{} changed while it was being read", path.display()))
    }

    /// Stops the request that has met this failure, so that nothing takes it for damage. Returns the error.
    fn note_outage(&self, error: Error) -> Error {
        self.has_met_outage.store(true, Relaxed);
        self.outage.get_or_init(|| error.clone());
        cancel::note_outage(&error);
        error
    }
}

/// Whether a failure to find or open a file is transient, as when a server or a mount below is gone.
pub fn is_transient(error: &Error) -> bool {
    use nix::errno::Errno::{self, *};
    let of_storage = [EIO, EREMOTEIO, ESTALE, ESHUTDOWN, ENOTCONN, ETIMEDOUT];
    let of_network = [ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH];
    let errno = Errno::from_raw(error.kind().errno());
    of_storage.contains(&errno) || of_network.contains(&errno) || [EMFILE, ENFILE, ENOMEM].contains(&errno)
}
