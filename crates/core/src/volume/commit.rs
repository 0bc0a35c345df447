//! Getting a volume's changes onto the disk, and what becomes of them when that fails.

use std::time::Duration;

use super::generation::Generation;
use super::{Volume, Writing};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_store::journal::commit_beside_readers;

/// A commit is due once writing has paused this long, so that little is left to do at an unmount...
const PAUSE: Duration = Duration::from_millis(500);
/// ...and at the latest after this, which leaves it time to finish within five seconds.
const MAX_AGE: Duration = Duration::from_secs(3);

/// The state that a transaction goes back to if it fails.
#[derive(Clone, Copy)]
pub(super) struct Savepoint {
    /// How many objects had been created or removed since the last commit.
    address_events: usize,
    /// How many recorded edits lie between the journal's savepoint and this one.
    edits: usize,
}

fn is_full_disk(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Volume {
    /// Commits if changes have been pending for long enough. It does not wait for a long transaction, as other volumes
    /// may be due too, and such a transaction commits earlier changes as it begins.
    pub fn commit_if_due(&self) -> Result<()> {
        let pending = self.history.lock().pending_since();
        let is_due =
            pending.is_some_and(|(first, latest)| first.elapsed() >= MAX_AGE || latest.elapsed() >= PAUSE);
        match is_due.then(|| self.write_lock.try_lock_for(PAUSE)).flatten() {
            Some(_lock) => self.check_source().and_then(|()| self.commit_locked()),
            None => Ok(()),
        }
    }

    /// Puts every change on the disk. If the disk is full they stay pending; after any other error they are lost.
    pub fn commit(&self) -> Result<()> {
        let _lock = self.is_writable().then(|| self.write_lock.lock());
        if self.is_only_read() { Ok(()) } else { self.check_source().and_then(|()| self.commit_locked()) }
    }

    pub(super) fn commit_locked(&self) -> Result<()> {
        let journal = self.journal()?;
        let is_idle = self.history.lock().pending_since().is_none() && journal.read().health().is_ok();
        if is_idle {
            return Ok(());
        }
        let generation = self.generation()?;
        self.flush_acknowledged(&generation)?;
        self.commit_flushed(&generation).map_err(|error| match is_full_disk(&error) {
            true => error.about("cannot commit"),
            false => {
                self.roll_back(&error);
                error.about("the changes since the last commit are lost")
            }
        })
    }

    /// Hands all dirty chunks to libhdf5. If a dataset's cannot be stored, that is recorded as a loss and the others go
    /// on.
    pub(super) fn flush_acknowledged(&self, generation: &Generation) -> Result<()> {
        for (id, subject, error) in generation.flush_datasets() {
            if generation.has_ended() {
                self.roll_back(&error);
                return Err(error);
            }
            self.history.lock().lose([id].into(), error.about(subject));
        }
        Ok(())
    }

    /// Commits what libhdf5 holds. After an error the caller decides what to roll back.
    pub(super) fn commit_flushed(&self, generation: &Generation) -> Result<()> {
        let journal = self.journal()?;
        self.store_statuses(generation)?;
        let outcome = commit_beside_readers(generation.main.flush_then(|| journal.upgradable_read())?);
        let is_past_return = outcome.is_err() && journal.read().is_marked();
        if is_past_return {
            // The change is in the commit log, and recovery would apply it. So it must not be reported as failed.
            if let Err(error) = commit_beside_readers(journal.upgradable_read()) {
                self.history.lock().committed();
                let error = error.about("the file cannot be used until `h5fs recover` has run");
                self.stop_writing(error);
            }
        } else {
            outcome?;
        }
        self.history.lock().committed();
        Ok(())
    }

    /// Puts all acknowledged changes where the failure of the next cannot harm them: in the journal, or in the
    /// record of the edits since the journal's savepoint.
    pub(super) fn set_savepoint(&self, generation: &Generation) -> Result<Savepoint> {
        let journal = self.journal()?;
        self.flush_acknowledged(generation)?;
        let address_events = self.history.lock().address_event_count();
        if self.history.lock().pending_since().is_none() && !journal.read().has_pending() {
            // The last commit serves, and costs no copy of what is overwritten.
            journal.write().release_savepoint();
            return Ok(Savepoint { address_events, edits: 0 });
        }
        if let Some(edits) = generation.main.recorded().filter(|_| journal.read().has_roomy_savepoint()) {
            return Ok(Savepoint { address_events, edits });
        }
        let set = || {
            journal.write().set_savepoint();
            generation.main.begin_record();
        };
        generation.main.flush_then(set).inspect_err(|error| self.roll_back(error))?;
        Ok(Savepoint { address_events, edits: 0 })
    }

    /// In place of [`set_savepoint`](Self::set_savepoint), for a change that goes back to the last commit if it fails.
    pub(super) fn forgo_savepoint(&self) -> Result<Savepoint> {
        self.journal()?.write().release_savepoint();
        Ok(Savepoint { address_events: 0, edits: 0 })
    }

    /// Goes back to the savepoint of the transaction that holds the write lock.
    pub(super) fn rewind(&self, savepoint: Savepoint, generation: &Generation) {
        let Ok(journal) = self.journal() else { return };
        if let Ok(present) = self.generation() {
            present.end();
        }
        if !journal.write().rewind() {
            return self.roll_back(&Error::io("a later change failed, and could not be undone alone"));
        }
        let rolled_back = self.history.lock().undo_address_events(savepoint.address_events);
        self.keep_alives.forget(&rolled_back);
        let edits = generation.main.take_record(savepoint.edits);
        self.reopen_with(&edits);
        if let Some(error) = self.generation().err().filter(|_| !edits.is_empty()) {
            self.roll_back(&error.about("a later change failed, and could not be undone alone"));
        }
    }

    /// Goes back to the last commit, and reports what was acknowledged since as lost.
    pub(super) fn roll_back(&self, cause: &Error) {
        let Ok(journal) = self.journal() else { return };
        if let Ok(generation) = self.generation() {
            generation.end();
        }
        let mut history = self.history.lock();
        history.lose_pending(cause);
        let rolled_back = history.undo_address_events(0);
        drop(history);
        self.keep_alives.forget(&rolled_back);
        let outcome = journal.write().rollback();
        if let Err(error) = outcome.and_then(|()| journal.read().locate()) {
            self.stop_writing(error);
        }
        self.reopen();
    }

    /// Stops writing if another program has removed or overwritten the file.
    pub(super) fn check_source(&self) -> Result<()> {
        let located = self.journal()?.read().locate();
        located.map(drop).or_else(|error| {
            self.stop_writing(error);
            self.journal().map(drop)
        })
    }

    /// Refuses all changes from now on. What is open can still be read, for as long as its bytes are there.
    fn stop_writing(&self, cause: Error) {
        let cause = cause.about(self.settings.path.display());
        *self.writing.lock() =
            Writing::Stopped(Error::new(ErrorKind::ReadOnly, format!("writing has stopped: {cause}")));
        let mut history = self.history.lock();
        history.lose_pending(&cause);
        match history.edits() {
            0 => log::error!("writing has stopped: {cause}"),
            _ => history.lose([].into(), cause.about("writing has stopped")),
        }
    }
}
