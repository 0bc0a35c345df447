//! Opening a volume's file, reopening it when it has changed, and closing it.
//!
//! Private methods here expect the caller to hold the write lock.

use std::sync::Arc;
use std::time::Duration;

use super::generation::{Generation, Seq};
use super::{Access, Volume, Writing, writer};
use crate::catalog::Replay;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_store::source::Stamp;
use h5fs_store::source::remote::is_url;

/// A volume that is written on demand gives up its lock after this long without a change.
const IDLE: Duration = Duration::from_secs(2);

impl Volume {
    pub fn is_open(&self) -> bool {
        self.current.lock().generation.is_some()
    }

    /// Looks at every file behind the volume, and reopens them if one has changed.
    pub fn watch(&self) -> Result<()> {
        // Requests cost money, so a server is asked only when the volume is used: see `confirm`.
        if is_url(self.path()) {
            return Ok(());
        }
        if self.has_lost_its_name() {
            return self.write_lock.try_lock_for(IDLE / 10).map_or(Ok(()), |_lock| self.leave_renamed_file());
        }
        let seen = self.reopens();
        let is_lost = self.journal().is_ok_and(|journal| journal.read().locate().is_err());
        let has_changed = self.generation().map_or(self.is_only_read(), |generation| {
            let vfd = generation.main.first_vfd();
            generation.is_stale()
                || generation.main.vfds().have_changed(vfd.is_written().then(|| vfd.identity()))
        });
        // Do not wait long for the write lock: its holder notices the change too, and other volumes have to be checked.
        let Some(_lock) = (is_lost || has_changed).then(|| self.write_lock.try_lock_for(IDLE / 10)).flatten()
        else {
            return Ok(());
        };
        match is_lost {
            true => self.check_source(),
            false if self.is_open() && self.reopens() == seen => self.refresh().map(drop),
            false => Ok(()),
        }
    }

    /// Whether it is in a mounted folder, and holds the lock of a file that is no longer the one at its path.
    fn has_lost_its_name(&self) -> bool {
        self.settings.access == Access::WriteOnDemand
            && match self.journal() {
                Ok(journal) => !journal.read().locate().is_ok_and(|path| path == self.path()),
                Err(error) => error.kind() == ErrorKind::ReadOnly && !self.is_only_read(),
            }
    }

    /// In a folder, a name means the file that has it now. So a file that has lost its name gets its pending changes,
    /// if it still can, and is closed.
    pub(super) fn leave_renamed_file(&self) -> Result<()> {
        if self.has_lost_its_name() {
            let committed = self.check_source().and_then(|()| cancel::shield(|| self.commit_locked()));
            // Changes that are lost have been recorded as such. Those that a full disk keeps pending have not.
            if self.history.lock().pending_since().is_some() {
                return committed;
            }
            cancel::shield(|| self.release());
        }
        Ok(())
    }

    /// Checks that objects on a server were lately seen unchanged, and marks the generation stale otherwise. A
    /// generation that has met an outage (a transient failure of storage) is replaced, as it may have cached the
    /// failure.
    pub(super) fn confirm(&self) -> Result<()> {
        let Ok(generation) = self.generation() else { return Ok(()) };
        generation.main.vfds().confirm()?;
        let seen = self.reopens();
        if generation.main.vfds().has_met_outage()
            && let Some(_lock) = self.write_lock.try_lock()
            && self.reopens() == seen
        {
            // A failure is the request's to report: it finds the new generation, or the old.
            let _ = self.refresh();
        }
        Ok(())
    }

    /// Notices at once if the file has changed or another has taken its path, so that the next open sees the new file.
    pub fn notice_change(&self) {
        let known = self.current.lock().stamp.filter(|_| !is_url(self.path()));
        let is_growing = || self.generation().is_ok_and(|it| it.main.first_vfd().has_swmr_writer());
        let differs =
            |known: Stamp, now: Stamp| now.identity != known.identity || (now != known && !is_growing());
        if known.is_some_and(|known| Stamp::at(self.path()).is_some_and(|now| differs(known, now)))
            || self.has_lost_its_name()
        {
            let _ = self.watch();
        }
    }

    /// The present generation, or the next if that is stale.
    pub(super) fn fresh_generation(&self) -> Result<Arc<Generation>> {
        self.generation().ok().filter(|generation| !generation.is_stale()).map_or_else(|| self.refresh(), Ok)
    }

    fn refresh(&self) -> Result<Arc<Generation>> {
        let seen = self.reopens();
        match self.generation() {
            Ok(generation) if generation.main.is_broken() => {
                self.roll_back(&Error::io("libhdf5 has crashed or was stopped"));
            }
            Ok(_) if self.journal().is_ok() => cancel::shield(|| self.commit_locked())?,
            _ => {}
        }
        if self.reopens() == seen || self.generation().is_err() {
            self.reopen();
        }
        self.generation()
    }

    /// Opens the files as the next generation. If that fails, requests get the error until a later try succeeds.
    pub(super) fn reopen(&self) {
        self.reopen_with(&Replay::default());
    }

    /// As [`reopen`](Self::reopen), and replays these edits before any reader sees the file.
    pub(super) fn reopen_with(&self, edits: &Replay) {
        let open = || self.open_generation(edits);
        // Opening a URL stays cancellable, as a server may never answer and such a volume has no changes to lose.
        let opened = if is_url(self.path()) { open() } else { cancel::shield(open) };
        if let Err(error) = opened
            && !(is_url(self.path()) && cancel::caused(&error))
        {
            let kind = if error.kind() == ErrorKind::Busy { ErrorKind::Busy } else { ErrorKind::Io };
            let error = error.with_kind(kind).about(self.path().display());
            let _closed_outside_the_lock = self.current.lock().generation.replace(Err(error));
        }
    }

    pub(super) fn open_generation(&self, edits: &Replay) -> Result<()> {
        // Requests that still read a generation without a journal may finish: each read checks its file.
        let old = self.generation().ok();
        old.iter().filter(|_| !self.is_only_read()).for_each(|old| old.end());
        let journal = if self.is_only_read() { None } else { Some(self.journal()?) };
        // A file that is being written may have been renamed, and its name taken by another.
        let path = journal.as_ref().map_or(Ok(self.path().to_owned()), |journal| journal.read().locate())?;
        let stamp_now = || self.runtime.store().stamp_at(&path);
        let stamp = stamp_now();
        let current = self.current.lock();
        let is_same = current.is_held || (stamp.is_some() && stamp == current.stamp);
        let seq =
            Seq { generation: current.seq.generation + 1, epoch: current.seq.epoch + u64::from(!is_same) };
        drop(current);
        if !is_same {
            self.history.lock().begin_epoch();
            self.keep_alives.clear();
        }
        let Self { settings, runtime, history, .. } = self;
        let generation = Generation::open(settings, &path, runtime, journal.clone(), seq, history.clone())?;
        if journal.is_some() {
            self.history.lock().untouched.get_or_insert(generation.main.modified());
            self.keep_alives.carry_over(&generation);
            edits.repeat(&generation.main).inspect_err(|_| generation.end())?;
        } else if stamp_now() != stamp && is_same {
            // The file changed while it was being opened, so start again in a new epoch.
            self.current.lock().stamp = None;
            return self.open_generation(&Replay::default());
        }
        let superblock = generation.main.first_vfd().superblock();
        if seq.generation == 1 && superblock.is_some_and(|it| it.open_for_write && !it.swmr) {
            log::warn!(
                "{} is flagged as open for write: its writer has crashed or is at work, so data may be incomplete",
                path.display()
            );
        }
        let mut current = self.current.lock();
        current.seq = seq;
        current.is_held = journal.is_some();
        current.stamp = stamp.filter(|_| journal.is_none());
        current.generation = Some(Ok(generation));
        drop(current);
        drop(old);
        Ok(())
    }

    /// Takes the lock of a volume that is written on demand.
    pub(super) fn start_writing(&self) -> Result<()> {
        let journal = writer::open(&self.settings, &self.runtime)
            .map_err(|error| error.about(self.path().display()))?;
        *self.writing.lock() = Writing::Yes(journal);
        self.reopen();
        Ok(())
    }

    /// Whether it is written on demand, holds its lock, and has not been changed for a while.
    pub fn is_idle(&self) -> bool {
        self.settings.access == Access::WriteOnDemand
            && !self.is_only_read()
            && self.write_lock.try_lock().is_some_and(|write_lock| write_lock.elapsed() >= IDLE)
    }

    /// Gives up the lock of an idle volume, so that other programs can open its file.
    pub fn rest(&self) {
        if let Some(write_lock) = self.write_lock.try_lock()
            && write_lock.elapsed() >= IDLE
            && self.can_release()
        {
            self.release();
        }
    }

    /// Commits, and closes the file until it is next used. Returns false if a change is under way or cannot be
    /// committed, or a removed dataset is still open.
    pub fn shut(&self) -> bool {
        let Some(_lock) = self.write_lock.try_lock() else { return false };
        let _ = self.commit_locked();
        self.can_release().then(|| self.release()).is_some()
    }

    fn can_release(&self) -> bool {
        self.history.lock().pending_since().is_none()
            && !self.latest().is_ok_and(|snapshot| self.keep_alives.any_removed(&snapshot))
    }

    fn release(&self) {
        self.keep_alives.close_datasets();
        let generation = self.current.lock().generation.take();
        if self.is_only_read() {
            return;
        }
        let journal = self.journal();
        let has_failed = journal.as_ref().is_ok_and(|journal| journal.read().health().is_err());
        let last_user = generation.and_then(Result::ok).and_then(|generation| {
            let vfd = Arc::downgrade(generation.main.first_vfd());
            let survivor = Arc::downgrade(&generation);
            let vfds = Arc::downgrade(generation.main.vfds());
            drop(generation);
            survivor.upgrade().inspect(|generation| generation.end());
            vfds.upgrade().inspect(|vfds| vfds.abandon());
            vfd.upgrade()
        });
        let mut stamp = None;
        if let Ok(journal) = journal {
            // On closing, libhdf5 tidies the free space. Commit that if it is safe; the file is valid without it.
            let mut journal = journal.write();
            let is_tidied = last_user.is_none() && self.history.lock().edits() > 0 && !has_failed;
            if !(is_tidied && journal.commit().is_ok())
                && let Err(error) = journal.rollback()
            {
                self.lose(error.about(self.path().display()));
            }
            stamp = journal.locate().ok().and_then(|path| Stamp::at(&path));
            journal.unlock();
        }
        let mut current = self.current.lock();
        current.is_held = false;
        current.stamp = stamp;
        *self.writing.lock() = Writing::No;
    }

    /// Commits, closes the file for good and gives up its lock. Returns an error for each change that was lost.
    pub fn close(&self) -> Vec<Error> {
        if self.is_writable() {
            let _lock = self.write_lock.lock();
            if !self.is_only_read()
                && let Err(error) = self.check_source().and_then(|()| self.commit_locked())
            {
                self.history.lock().lose_pending(&error);
            }
            self.release();
            *self.writing.lock() = Writing::Stopped(Error::quiet(ErrorKind::Os(libc::ENOTCONN)));
        }
        self.history.lock().losses()
    }
}
