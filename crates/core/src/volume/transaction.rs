//! One change to a volume. It takes effect when it is finished, and leaves nothing if it is dropped.
//!
//! Before its first edit, all earlier changes are flushed into the journal, which then sets a savepoint. To roll back,
//! the journal goes back there and libhdf5 reopens the file. No fsync is needed for that, so many small changes still
//! share one commit. Changes that make no object and write no data share a flush too: the catalog records their edits,
//! and a rollback replays those.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::commit::Savepoint;
use super::history::Change;
use super::{ObjectId, ObjectStat, Snapshot, Volume};
use crate::array::{Dataset, is_plain};
use crate::catalog::{self, Address, Header, LinkTarget, NewDataset};
use crate::sync::MutexGuard;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{EncodedType, Status};

/// Past this many datasets with dirty chunks, all are flushed.
const MAX_WRITTEN: usize = 256;

pub struct Transaction<'a> {
    volume: &'a Volume,
    snapshot: Snapshot,
    /// The path that it is made through, to name it if it is lost.
    subject: String,
    savepoint: Cell<Option<Savepoint>>,
    durable: Cell<bool>,
    /// The modes and times that the change sets.
    statuses: RefCell<HashMap<ObjectId, Status>>,
    _lock: MutexGuard<'a, Instant>,
}

/// A transaction reads its own changes.
impl Deref for Transaction<'_> {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

pub fn check_editable(id: ObjectId) -> Result<()> {
    match id.is_in_main_file() {
        true => Ok(()),
        false => Err(Error::refused("it is in another file, which is never written")),
    }
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        volume: &'a Volume,
        write_lock: MutexGuard<'a, Instant>,
        snapshot: Snapshot,
        subject: String,
    ) -> Self {
        let (savepoint, durable, statuses) = Default::default();
        Self { volume, snapshot, subject, savepoint, durable, statuses, _lock: write_lock }
    }

    /// The path that the change is made through.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Makes `finish` commit the change to the disk. This suits a large change, which is then refused as a whole if the
    /// disk has no room.
    pub fn make_durable(&self) -> Result<()> {
        if self.savepoint.get().is_none() {
            self.volume.commit_locked()?;
        }
        self.durable.set(true);
        Ok(())
    }

    /// Fails while the disk is too full to take what has already been written.
    pub fn check_room(&self) -> Result<()> {
        let Err(error) = self.volume.journal()?.read().health() else { return Ok(()) };
        if self.savepoint.get().is_some() { Err(error) } else { self.volume.commit_locked() }
    }

    /// Makes the change take effect. The transaction keeps the write lock, and may go on to another change.
    pub fn finish(&self) -> Result<()> {
        if self.generation.has_ended() {
            return Err(Error::io("the file was rolled back in the middle of this change"));
        }
        let statuses = self.statuses.take();
        if self.durable.get() && self.savepoint.get().is_some() {
            // Since the savepoint, all dirty chunks are this change's own.
            self.generation.flush_datasets().into_iter().try_for_each(|(_, _, error)| Err(error))?;
            let earlier = self.volume.history.lock().statuses.clone();
            self.volume.history.lock().statuses.extend(statuses);
            let committed = self.volume.commit_flushed(&self.generation);
            committed.inspect_err(|_| self.volume.history.lock().statuses = earlier)?;
            self.volume.history.lock().release_claims();
        } else {
            let mut history = self.volume.history.lock();
            history.statuses.extend(statuses);
            history.acknowledge(&self.subject);
        }
        self.savepoint.set(None);
        // Keep the journal's savepoint only while all edits since it are recorded, so the next change can share it.
        if self.generation.main.recorded().is_none()
            && let Ok(journal) = self.volume.journal()
            && journal.read().has_savepoint()
        {
            journal.write().release_savepoint();
        }
        Ok(())
    }

    /// Gives a plain file or a group a mode, a time or both.
    pub fn set_status(&self, id: ObjectId, mode: Option<u16>, modified: Option<SystemTime>) -> Result<()> {
        let known = self.statuses.borrow().get(&id).copied();
        let old = known.map_or_else(|| self.status(id), |status| Ok(Some(status)))?.unwrap_or_default();
        self.claim(id, Change::Values)?;
        let new = Status { mode: mode.or(old.mode), modified: modified.or(old.modified), ..old };
        self.statuses.borrow_mut().insert(id, new);
        Ok(())
    }

    /// Updates the mtime of an object whose content changes, if it has a time of its own.
    fn touch(&self, id: ObjectId) {
        let known = self.statuses.borrow().get(&id).copied();
        if let Some(status) = known.or_else(|| self.status(id).ok()?).filter(|it| it.modified.is_some()) {
            self.statuses.borrow_mut().insert(id, Status { modified: Some(SystemTime::now()), ..status });
        }
    }

    /// Notes that something which a program wrote will not reach the file.
    pub fn lose(&self, error: Error) {
        self.volume.lose(error.about(&self.subject));
    }

    fn claim(&self, id: ObjectId, change: Change) -> Result<()> {
        check_editable(id)?;
        if change != Change::Values || self.durable.get() {
            self.set_savepoint()?;
        }
        self.volume.history.lock().claim(id, change);
        Ok(())
    }

    fn set_savepoint(&self) -> Result<()> {
        if self.savepoint.get().is_none() {
            self.savepoint.set(Some(self.volume.set_savepoint(&self.generation)?));
        }
        Ok(())
    }

    /// Declares that the change only makes one empty object in `group`. If this mount made all of the group's links,
    /// that spares the savepoint and its flush: only a crash of libhdf5 can then make the change fail, and a crash goes
    /// back to the last commit anyway.
    pub fn only_add_to(&self, group: ObjectId) -> Result<()> {
        check_editable(group)?;
        if self.savepoint.get().is_none() && !self.durable.get() && self.group(group)?.has_only_own_links() {
            self.flush_if_crowded()?;
            self.savepoint.set(Some(self.volume.forgo_savepoint()?));
        }
        Ok(())
    }

    /// The object that now has this address in the volume's own file.
    pub fn id_at(&self, address: Address) -> ObjectId {
        self.id_in(0, address)
    }

    /// An object, to change its attributes.
    pub fn edit(&self, id: ObjectId) -> Result<catalog::ObjectHandle> {
        self.claim(id, Change::Whole)?;
        self.object(id)
    }

    /// A group, to change its links.
    pub fn edit_links(&self, group: ObjectId) -> Result<Arc<catalog::ObjectHandle>> {
        self.claim(group, Change::Links)?;
        self.touch(group);
        self.group(group)
    }

    /// A dataset, to replace its values or to change its shape.
    pub fn edit_data(&self, id: ObjectId) -> Result<Arc<Dataset>> {
        self.open_to_write(id, Change::Whole)
    }

    /// A dataset, to write values in place. A savepoint would encode its dirty chunks again for every write, so there
    /// is none: see [`Dataset::write_after_dry_run`].
    pub fn edit_values(&self, id: ObjectId) -> Result<Arc<Dataset>> {
        self.open_to_write(id, Change::Values)
    }

    /// As [`edit_values`](Self::edit_values), to append rows, which nobody may see before they are filled.
    pub fn edit_rows(&self, id: ObjectId) -> Result<Arc<Dataset>> {
        let dataset = self.edit_values(id)?;
        self.volume.history.lock().claim(id, Change::Whole);
        Ok(dataset)
    }

    fn open_to_write(&self, id: ObjectId, change: Change) -> Result<Arc<Dataset>> {
        check_editable(id)?;
        let dataset = self.dataset(id)?;
        dataset.check_writable()?;
        self.claim(id, change)?;
        if is_plain(&dataset) {
            self.touch(id);
        }
        self.flush_if_crowded()?;
        self.generation.written.lock().entry(id).or_insert_with(|| (dataset.clone(), self.subject.clone()));
        Ok(dataset)
    }

    /// Flushes all datasets if too many have dirty chunks, or together they near the cache's budget. Each dataset
    /// limits only its own dirty chunks.
    fn flush_if_crowded(&self) -> Result<()> {
        let written = self.generation.written.lock();
        let dirty: u64 = written.values().map(|(dataset, _)| dataset.dirty_bytes()).sum();
        let budget = self.generation.runtime.engine().cache.budget();
        let crowded = written.len() > MAX_WRITTEN || (written.len() > 1 && dirty > budget / 4 * 3);
        drop(written);
        if crowded && self.savepoint.get().is_none() {
            self.volume.flush_acknowledged(&self.generation)?;
        }
        Ok(())
    }

    /// Stores a dataset's dirty chunks now, so that a change to many datasets does not keep them all open.
    pub fn done_with(&self, id: ObjectId) -> Result<()> {
        let written = self.generation.written.lock().remove(&id);
        written.map_or(Ok(()), |(dataset, _)| dataset.flush().and_then(|()| dataset.check_stored()))
    }

    /// Makes a dataset for `group`, without a name yet.
    pub fn create_dataset(&self, group: ObjectId, new: &NewDataset) -> Result<(ObjectStat, Arc<Dataset>)> {
        // The group itself is as it was until it gets the link, so its readers need not wait.
        check_editable(group)?;
        self.set_savepoint()?;
        let handle = self.group(group)?.create_dataset(new)?;
        let object = self.identify_new(handle.object().header()?)?;
        Ok((object, self.generation.adopt(object.id, handle)?))
    }

    pub fn create_group(&self, parent: ObjectId, name: &[u8]) -> Result<()> {
        let parent = self.edit_links(parent)?;
        parent.create_group(name)?;
        self.identify_new(parent.child(name)?).map(drop)
    }

    pub fn create_named_type(
        &self,
        group: ObjectId,
        name: &[u8],
        encoded: &EncodedType,
    ) -> Result<ObjectStat> {
        let group = self.edit_links(group)?;
        group.create_named_type(name, encoded)?;
        self.identify_new(group.child(name)?)
    }

    fn identify_new(&self, header: Header) -> Result<ObjectStat> {
        self.volume.history.lock().begin_incarnation(header.address, true);
        let object = self.identify(0, header);
        self.claim(object.id, Change::Whole).map(|()| object)
    }

    /// Links a copy of a dataset.
    pub fn copy_dataset(&self, id: ObjectId, group: ObjectId, name: &[u8]) -> Result<()> {
        let group = self.edit_links(group)?;
        group.link_copy(name, &self.object(id)?)?;
        self.identify_new(group.child(name)?).map(drop)
    }

    /// Removes a link, and its object too if that was the last hard link to it.
    pub fn unlink(&self, group: ObjectId, name: &[u8]) -> Result<()> {
        check_editable(group)?;
        let handle = self.group(group)?;
        let object = match handle.link(name)? {
            Some(LinkTarget::Hard(_)) => Some(self.identify(group.file, handle.child(name)?)),
            _ => None,
        };
        self.edit_links(group)?;
        if let Some(object) = object {
            self.claim(object.id, Change::Whole)?;
        }
        handle.unlink(name)?;
        if let Some(ObjectStat { id, links: 1, .. }) = object {
            self.volume.history.lock().begin_incarnation(id.address, false);
            self.generation.evict(id);
            if !self.volume.keep_alives.contains(id) {
                let _closed_outside_the_lock = self.generation.written.lock().remove(&id);
            }
        }
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if let Some(savepoint) = self.savepoint.get() {
            self.volume.rewind(savepoint, &self.generation);
        }
        self.volume.history.lock().release_claims();
    }
}
