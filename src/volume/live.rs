//! The present state of the mounted file: reopened when it changes, committed when it is written.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::edits::History;
use super::{Access, Settings, Snapshot, writer};
use crate::array::Engine;
use crate::catalog::{self, SharedJournal};
use crate::error::{Error, Result};

/// A commit is due once writing has paused this long, so that little is left to do at an unmount...
const PAUSE: Duration = Duration::from_millis(500);
/// ...and at the latest after this, which leaves it time to finish within five seconds.
const OLDEST: Duration = Duration::from_secs(3);

/// On a writable mount, no request may run beside the methods that change anything.
pub struct Volume {
    settings: Settings,
    engine: Arc<Engine>,
    journal: Mutex<Option<SharedJournal>>,
    history: Arc<Mutex<History>>,
    /// An error while the file is absent or half written.
    current: Mutex<Result<Arc<Snapshot>>>,
    reopens: AtomicU64,
}

impl Volume {
    pub fn open(settings: Settings, engine: &Arc<Engine>) -> Result<Self> {
        let writes = matches!(settings.access, Access::Write | Access::Create);
        let journal = writes.then(|| writer::open(&settings)).transpose()?;
        let history = Arc::<Mutex<History>>::default();
        let snapshot = Snapshot::succeed(&settings, engine, journal.clone(), 0, history.clone())?;
        history.lock().mounted = writes.then(|| snapshot.main.modified());
        if snapshot
            .main
            .first_disk()
            .superblock()
            .is_some_and(|superblock| superblock.open_for_write && !superblock.swmr)
        {
            log::warn!(
                "the file is flagged as open for write: its writer has crashed or is at work, so data may be incomplete"
            );
        }
        let (journal, current) = (Mutex::new(journal), Mutex::new(Ok(snapshot)));
        Ok(Self { settings, engine: engine.clone(), journal, history, current, reopens: 0.into() })
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.settings.access, Access::Write | Access::Create)
    }

    pub fn reopens(&self) -> u64 {
        self.reopens.load(Relaxed)
    }

    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.current.lock().clone()
    }

    /// Looks at every file behind the mount.
    pub fn has_changed(&self) -> bool {
        self.snapshot().map_or(true, |snapshot| {
            snapshot
                .main
                .disks()
                .have_changed(self.is_writable().then(|| snapshot.main.first_disk().identity()))
        })
    }

    /// Opens the files anew, unless that has been done since `seen` was read from [`reopens`](Self::reopens).
    pub fn refresh(&self, seen: u64) -> Result<()> {
        self.commit()?;
        let mut current = self.current.lock();
        if self.reopens() == seen || current.is_err() {
            self.reopen(&mut current);
        }
        current.as_ref().map(drop).map_err(Error::clone)
    }

    fn reopen(&self, current: &mut Result<Arc<Snapshot>>) {
        let journal = self.journal.lock().clone();
        if self.is_writable() && journal.is_none() {
            return;
        }
        if let Ok(old) = current {
            old.main.disks().abandon();
        }
        *current = Snapshot::succeed(
            &self.settings,
            &self.engine,
            journal,
            self.reopens() + 1,
            self.history.clone(),
        )
        .map_err(|error| error.with_errno(libc::EIO).about(self.settings.path.display()));
        // Counted last, and only on success, so that no two states share a number.
        self.reopens.fetch_add(current.is_ok().into(), Relaxed);
    }

    pub fn commit_is_due(&self) -> bool {
        self.history
            .lock()
            .pending
            .is_some_and(|(first, latest)| first.elapsed() >= OLDEST || latest.elapsed() >= PAUSE)
    }

    /// Puts every change on the disk. After ENOSPC they are all still pending.
    pub fn commit(&self) -> Result<()> {
        let Some(journal) = self.journal.lock().clone().filter(|_| self.history.lock().pending.is_some())
        else {
            return Ok(());
        };
        let snapshot = self.snapshot()?;
        let chunks = snapshot.flush_datasets();
        let outcome = snapshot.main.flush_then(|| journal.write()).and_then(|mut journal| journal.commit());
        match outcome {
            Ok(()) => self.history.lock().pending = None,
            Err(error) if matches!(error.errno(), libc::ENOSPC | libc::EDQUOT) => {
                return Err(error.about("cannot commit"));
            }
            Err(error) => {
                let error = error.about("the changes since the last commit are lost");
                snapshot.lose(&error);
                self.roll_back();
                return Err(error);
            }
        }
        chunks
    }

    /// Fails while the disk is too full to take what has already been written.
    pub fn check_room(&self) -> Result<()> {
        let health = self.journal.lock().as_ref().map_or(Ok(()), |journal| journal.read().health());
        health.or_else(|_| self.commit())
    }

    /// Runs `work`, of which either all reaches the disk or nothing does.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.commit()?;
        let loss = self.history.lock().loss.clone();
        work().and_then(|result| self.commit().map(|()| result)).inspect_err(|_| {
            if self.history.lock().pending.is_some() {
                self.roll_back();
            }
            // The caller hears of this failure, and what was there before is whole.
            self.history.lock().loss = loss;
        })
    }

    fn roll_back(&self) {
        let mut current = self.current.lock();
        self.history.lock().pending = None;
        if let Ok(old) = &*current {
            old.main.disks().abandon();
        }
        let outcome = self.journal.lock().as_ref().map_or(Ok(()), |journal| journal.write().rollback());
        match outcome {
            Ok(()) => self.reopen(&mut current),
            Err(error) => {
                *self.journal.lock() = None;
                *current = Err(error
                    .with_errno(libc::EIO)
                    .about("the file cannot be used until `h5fs recover` has run"));
            }
        }
    }

    /// Commits, closes the file and gives up its lock. Fails if anything written is not in the file.
    pub fn close(&self) -> Result<()> {
        let was_written = self.history.lock().was_edited();
        let committed = self.commit();
        let snapshot = std::mem::replace(&mut *self.current.lock(), Err(Error::quiet(libc::ENOTCONN)));
        if let Some(journal) = self.journal.lock().take() {
            let disk = snapshot.map(|snapshot| Arc::downgrade(snapshot.main.first_disk()));
            // Closing tidies the file's free space. The last commit is whole without that.
            catalog::locked(|| {
                let tidied =
                    was_written && committed.is_ok() && disk.is_ok_and(|disk| disk.strong_count() == 0);
                let mut journal = journal.write();
                if tidied && journal.commit().is_ok() { Ok(()) } else { journal.rollback() }
            })?;
        }
        committed?;
        self.history.lock().loss.take().map_or(Ok(()), Err)
    }
}
