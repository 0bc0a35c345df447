//! One open file, whose every read is checked against the state in which it was opened.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;

use crate::error::{Error, Result};
use crate::journal::{Journal, Superblock};

/// Linux before 6.13 stamps files with a clock that ticks up to 10 ms apart.
const CLOCK_TICK: Duration = Duration::from_millis(11);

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

/// Shared by the files that were opened together.
#[derive(Default)]
pub(super) struct State {
    /// A read has met a change.
    pub stale: AtomicBool,
    /// The journal now belongs to a newer opening.
    pub abandoned: AtomicBool,
}

pub struct Disk {
    path: PathBuf,
    file: fs::File,
    pub(super) stamp: Stamp,
    superblock: Option<Superblock>,
    state: Arc<State>,
    journal: Option<SharedJournal>,
}

impl Disk {
    pub(super) fn open(path: &Path, state: Arc<State>, journal: Option<SharedJournal>) -> Result<Self> {
        // Without O_NONBLOCK, opening a FIFO would wait for a writer.
        let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Error::invalid(if metadata.is_dir() {
                "is a directory"
            } else {
                "is not a regular file"
            }));
        }
        let stamp = Stamp::from(metadata);
        // A change in the same tick as the last would leave the stamp as it is, so let that tick pass.
        if let (None, Ok(age)) = (&journal, stamp.modified.elapsed()) {
            std::thread::sleep(CLOCK_TICK.saturating_sub(age));
        }
        Ok(Self { path: path.to_owned(), superblock: Superblock::find(&file)?, file, stamp, state, journal })
    }

    pub fn identity(&self) -> Identity {
        self.stamp.identity
    }

    pub fn modified(&self) -> SystemTime {
        self.stamp.modified
    }

    pub fn is_written(&self) -> bool {
        self.journal.is_some()
    }

    pub fn superblock(&self) -> Option<&Superblock> {
        self.superblock.as_ref()
    }

    pub fn len(&self) -> u64 {
        self.journal.as_ref().map_or(self.stamp.len, |journal| journal.read().len())
    }

    /// Takes HDF5's shared lock, until this is closed.
    pub fn lock_shared(&self) -> std::result::Result<(), fs::TryLockError> {
        self.file.try_lock_shared()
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
        if let Some(journal) = &self.journal {
            let journal = journal.read();
            journal.read(offset, out)?;
            return Ok(journal.len().saturating_sub(offset).min(out.len() as u64) as usize);
        }
        let mut done = 0;
        while done < out.len() {
            match self.file.read_at(&mut out[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    return Err(Error::from(error).with_errno(libc::EIO).about(self.path.display()));
                }
            }
        }
        out[done..].fill(0);
        self.check_unchanged().map(|()| done)
    }

    /// A writer moves the stamp before its bytes arrive, so bytes read before this check are of one state.
    fn check_unchanged(&self) -> Result<()> {
        let now = Stamp::from(self.file.metadata()?);
        // A SWMR writer keeps valid whatever it has once published.
        let is_swmr = |superblock: Option<&Superblock>| superblock.is_some_and(|superblock| superblock.swmr);
        if now == self.stamp
            || (is_swmr(self.superblock())
                && now.len >= self.stamp.len
                && is_swmr(Superblock::find(&self.file)?.as_ref()))
        {
            return Ok(());
        }
        self.state.stale.store(true, Relaxed);
        Err(Error::io(format!("{} changed while it was being read", self.path.display())))
    }

    /// Only the mounted file of a writable mount has a journal. What libhdf5 writes to others is dropped,
    /// as is what it writes while closing a state that was rolled back.
    pub(super) fn change(&self, change: impl FnOnce(&mut Journal)) {
        if let Some(journal) = self.journal.as_ref().filter(|_| !self.state.abandoned.load(Relaxed)) {
            change(&mut journal.write());
        }
    }
}
