//! What a writable mount has changed: which objects, when, and which are no more.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::{Object, ObjectId, Snapshot};
use crate::array::Dataset;
use crate::catalog::{Address, Header, Kind, LinkTarget, NewDataset};
use crate::error::{Error, Result};
use crate::model::Layout;

/// Past this many datasets with dirty chunks, all are flushed.
const MOST_WRITTEN: usize = 256;

/// Differs whenever what was learnt about an object may no longer hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub generation: u64,
    edit: u64,
}

/// Outlives each [`Snapshot`].
#[derive(Default)]
pub(super) struct History {
    /// The file's mtime when it was mounted, which unchanged objects keep.
    pub mounted: Option<SystemTime>,
    lives: HashMap<Address, u32>,
    edited: HashMap<ObjectId, (u64, SystemTime)>,
    edits: u64,
    /// The latest edit that changed a link.
    relinked: u64,
    /// The first and the latest edit that are not committed.
    pub pending: Option<(Instant, Instant)>,
    /// The first thing that was written and did not reach the file.
    pub loss: Option<Error>,
}

impl History {
    pub fn life(&self, address: Address) -> u32 {
        self.lives.get(&address).copied().unwrap_or(0)
    }

    pub fn was_edited(&self) -> bool {
        self.edits > 0
    }

    fn end_life(&mut self, address: Address) {
        let life = self.lives.entry(address).or_default();
        self.edited.remove(&ObjectId { file: 0, address, life: *life });
        *life += 1;
    }
}

impl Snapshot {
    pub fn version(&self, id: ObjectId) -> Version {
        // A virtual dataset changes with its sources.
        let is_virtual =
            || self.dataset(id).is_ok_and(|dataset| *dataset.handle().layout() == Layout::Virtual);
        let history = self.history.lock();
        let (all, own) = (history.edits, history.edited.get(&id).map(|edit| edit.0));
        drop(history);
        Version {
            generation: self.generation,
            edit: if all > 0 && is_virtual() { all } else { own.unwrap_or(0) },
        }
    }

    /// Differs whenever a path may lead elsewhere.
    pub fn links_version(&self) -> Version {
        Version { generation: self.generation, edit: self.history.lock().relinked }
    }

    /// When this mount last changed the object, or else the mtime of its file.
    pub fn modified(&self, id: ObjectId) -> Result<SystemTime> {
        let history = self.history.lock();
        let known = history.edited.get(&id).map(|edit| edit.1).or(history.mounted.filter(|_| id.file == 0));
        drop(history);
        known.map_or_else(|| Ok(self.file_of(id)?.modified()), Ok)
    }

    /// Call this before changing an object.
    pub fn edit(&self, id: ObjectId) -> Result<()> {
        Self::check_editable(id)?;
        let (mut history, now) = (self.history.lock(), Instant::now());
        history.edits += 1;
        let edit = (history.edits, SystemTime::now());
        history.edited.insert(id, edit);
        history.pending = Some((history.pending.map_or(now, |pending| pending.0), now));
        Ok(())
    }

    pub fn check_editable(id: ObjectId) -> Result<()> {
        if id.is_in_main_file() {
            Ok(())
        } else {
            Err(Error::refused("it is in another file, which is never written"))
        }
    }

    /// Call this before changing a group's links.
    pub fn edit_links(&self, group: ObjectId) -> Result<Arc<crate::catalog::Object>> {
        self.edit(group)?;
        let mut history = self.history.lock();
        history.relinked = history.edits;
        drop(history);
        self.group(group)
    }

    /// Call this before changing a dataset's values or shape.
    pub fn edit_data(&self, id: ObjectId) -> Result<Arc<Dataset>> {
        Self::check_editable(id)?;
        let dataset = self.dataset(id)?;
        dataset.check_writable()?;
        self.edit(id)?;
        // Each dataset keeps its own dirty chunks within the budget. This keeps their sum there too.
        let written = self.written.lock();
        let dirty: u64 = written.values().map(|dataset| dataset.dirty_bytes()).sum();
        let crowded =
            written.len() > MOST_WRITTEN || (written.len() > 1 && dirty > self.engine.cache.budget() / 4 * 3);
        drop(written);
        if crowded {
            self.flush_datasets()?;
        }
        self.written.lock().insert(id, dataset.clone());
        Ok(dataset)
    }

    /// Makes a dataset for `group`, without a name yet. Unless it gets one, [`discard`](Self::discard) it.
    pub fn create_dataset(&self, group: ObjectId, new: &NewDataset) -> Result<(Object, Arc<Dataset>)> {
        self.edit(group)?;
        let handle = self.group(group)?.create_dataset(new)?;
        let object = self.identify_new(handle.object().header()?);
        Ok((object, self.adopt(object.id, handle)?))
    }

    pub fn create_group(&self, parent: ObjectId, name: &[u8]) -> Result<()> {
        let parent = self.edit_links(parent)?;
        parent.create_group(name)?;
        self.edit(self.identify_new(parent.child(name)?).id)
    }

    /// The address may have been an object's that was rolled back.
    fn identify_new(&self, header: Header) -> Object {
        self.history.lock().end_life(header.address);
        self.identify(0, header)
    }

    /// Links a copy of a dataset, whose dirty chunks have been flushed.
    pub fn copy_dataset(&self, id: ObjectId, group: ObjectId, name: &[u8]) -> Result<()> {
        let group = self.edit_links(group)?;
        group.link_copy(name, &self.object(id)?)?;
        self.object(self.identify_new(group.child(name)?).id)?.forget_scales()
    }

    /// Removes a link, and with its last one an object.
    pub fn unlink(&self, group: ObjectId, name: &[u8]) -> Result<()> {
        let handle = self.group(group)?;
        let object = match handle.link(name)? {
            Some(LinkTarget::Hard(_)) => Some(self.identify(group.file, handle.child(name)?)),
            _ => None,
        };
        Self::check_editable(group)?;
        if let Some(Object { id, kind: Kind::Dataset, links: 1 }) = object {
            let dataset = self.object(id)?;
            if dataset.is_attached_scale()? {
                return Err(Error::refused("it is a dimension scale that a variable is attached to"));
            }
            self.edit(group)?;
            dataset.detach_scales()?;
        }
        self.edit_links(group)?.unlink(name)?;
        match object {
            Some(Object { id, links: 1, .. }) => self.discard(id),
            Some(Object { id, .. }) => self.edit(id)?,
            None => {}
        }
        Ok(())
    }

    /// Lets go of an object that has no name. It stays in the file until its last user lets go too.
    pub fn discard(&self, id: ObjectId) {
        self.history.lock().end_life(id.address);
        self.groups.lock().pop(&id);
        self.datasets.lock().recent.pop(&id);
        self.written.lock().remove(&id);
    }

    /// Hands all dirty chunks to the library.
    pub(super) fn flush_datasets(&self) -> Result<()> {
        let written = std::mem::take(&mut *self.written.lock());
        let outcomes: Vec<_> = written.values().map(|dataset| dataset.flush()).collect();
        outcomes.into_iter().collect::<Result<()>>().inspect_err(|error| self.lose(error))
    }

    /// Notes that something written will not reach the file, for the exit status.
    pub fn lose(&self, error: &Error) {
        self.history.lock().loss.get_or_insert_with(|| error.clone());
    }
}
