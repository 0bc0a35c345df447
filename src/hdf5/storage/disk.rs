//! One open file, whose every read is checked against the state in which it was opened.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, RwLock};

use super::settling;
use crate::error::{Error, Result};
use crate::journal::{Journal, Superblock};

/// A SWMR writer's changes do no harm to a reader, so past this the file is opened again later instead.
const LONGEST_SWMR_WAIT: Duration = Duration::from_millis(20);

pub type SharedJournal = Arc<RwLock<Journal>>;

/// Device and inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity(u64, u64);

/// What changes when a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub identity: Identity,
    len: u64,
    pub modified: SystemTime,
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self {
            identity: Identity(metadata.dev(), metadata.ino()),
            len: metadata.len(),
            modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Stamp {
    /// How long it is until any further change is sure to show in the stamp.
    pub fn unsettled_for(&self) -> Duration {
        settling::remaining(self.modified, self.changed.1, SystemTime::now())
    }
}

/// Shared by the files that were opened together.
#[derive(Default)]
pub(super) struct State {
    /// A read has met a change.
    pub stale: AtomicBool,
    /// The journal now belongs to a newer opening.
    pub abandoned: AtomicBool,
    /// When to look at the files again though their stamps are the same, as a change may hide behind one.
    pub expires: Mutex<Option<Instant>>,
}

pub struct Disk {
    path: PathBuf,
    bytes: Bytes,
    pub(super) stamp: Stamp,
    superblock: Option<Superblock>,
    state: Arc<State>,
}

enum Bytes {
    Read(fs::File),
    /// The journal has the only descriptor. On SMB, its lock bars reads through any other.
    Written(SharedJournal),
}

impl Disk {
    pub(super) fn open(path: &Path, state: Arc<State>, journal: Option<SharedJournal>) -> Result<Self> {
        let path = path.to_owned();
        if let Some(shared) = journal {
            let journal = shared.read();
            let superblock = Superblock::find_with(journal.len(), |offset, out| journal.read(offset, out))?;
            drop(journal);
            let stamp = path.metadata()?.into();
            return Ok(Self { path, bytes: Bytes::Written(shared), stamp, superblock, state });
        }
        // Without O_NONBLOCK, opening a FIFO would wait for a writer.
        let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Error::invalid(if metadata.is_dir() {
                "is a directory"
            } else {
                "is not a regular file"
            }));
        }
        let stamp = Stamp::from(metadata);
        let wait = stamp.unsettled_for();
        let mut superblock = Superblock::find(&file)?;
        if !wait.is_zero() {
            if wait > LONGEST_SWMR_WAIT && superblock.as_ref().is_some_and(|superblock| superblock.swmr) {
                state.expires.lock().get_or_insert(Instant::now() + wait);
            } else {
                std::thread::sleep(wait);
                superblock = Superblock::find(&file)?;
            }
        }
        Ok(Self { path, bytes: Bytes::Read(file), stamp, superblock, state })
    }

    pub fn identity(&self) -> Identity {
        self.stamp.identity
    }

    pub fn modified(&self) -> SystemTime {
        self.stamp.modified
    }

    pub fn is_written(&self) -> bool {
        matches!(self.bytes, Bytes::Written(_))
    }

    pub fn superblock(&self) -> Option<&Superblock> {
        self.superblock.as_ref()
    }

    pub fn len(&self) -> u64 {
        match &self.bytes {
            Bytes::Read(_) => self.stamp.len,
            Bytes::Written(journal) => journal.read().len(),
        }
    }

    /// As [`len`](Self::len), with what a SWMR writer has added since the file was opened.
    pub fn present_len(&self) -> u64 {
        match &self.bytes {
            Bytes::Read(file) if self.has_swmr_writer() => {
                file.metadata().map_or(self.len(), |now| now.len())
            }
            _ => self.len(),
        }
    }

    pub fn has_swmr_writer(&self) -> bool {
        self.superblock().is_some_and(|superblock| superblock.swmr)
    }

    /// Takes HDF5's shared lock, until this is closed.
    pub fn lock_shared(&self) -> std::result::Result<(), fs::TryLockError> {
        match &self.bytes {
            Bytes::Read(file) => file.try_lock_shared(),
            Bytes::Written(_) => Ok(()),
        }
    }

    /// Bytes that the file must have.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if self.read_or_zeros(offset, out)? < out.len() {
            return Err(Error::io("the data lies past the end of the file"));
        }
        Ok(())
    }

    /// Returns how many of the bytes were inside the file.
    pub(super) fn read_or_zeros(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let file = match &self.bytes {
            Bytes::Read(file) => file,
            Bytes::Written(journal) => {
                let journal = journal.read();
                journal.read(offset, out)?;
                return Ok(journal.len().saturating_sub(offset).min(out.len() as u64) as usize);
            }
        };
        let mut done = 0;
        while done < out.len() {
            match file.read_at(&mut out[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    return Err(Error::from(error).with_errno(libc::EIO).about(self.path.display()));
                }
            }
        }
        out[done..].fill(0);
        self.check_unchanged(file).map(|()| done)
    }

    /// A writer moves the stamp before its bytes arrive, so bytes read before this check are of one state.
    fn check_unchanged(&self, file: &fs::File) -> Result<()> {
        let now = Stamp::from(file.metadata()?);
        // A SWMR writer keeps valid whatever it has once published.
        let is_swmr = |superblock: Option<&Superblock>| superblock.is_some_and(|superblock| superblock.swmr);
        if now == self.stamp
            || (is_swmr(self.superblock())
                && now.len >= self.stamp.len
                && is_swmr(Superblock::find(file)?.as_ref()))
        {
            return Ok(());
        }
        self.state.stale.store(true, Relaxed);
        Err(Error::io(format!("{} changed while it was being read", self.path.display())))
    }

    /// Only the mounted file of a writable mount has a journal. What libhdf5 writes to others is dropped,
    /// as is what it writes while closing a state that was rolled back.
    pub(super) fn change(&self, change: impl FnOnce(&mut Journal)) {
        if let (Bytes::Written(journal), false) = (&self.bytes, self.state.abandoned.load(Relaxed)) {
            change(&mut journal.write());
        }
    }
}
