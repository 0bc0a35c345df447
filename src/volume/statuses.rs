//! The modes and times of plain files and directories.
//!
//! Every write changes a time, so a new [`Status`] waits in the history, and is stored with the next commit.

use super::generation::Generation;
use super::{ObjectId, Snapshot, Volume};
use crate::catalog;
use crate::error::Result;
use crate::model::Status;

impl Snapshot {
    /// `None` for an object that was neither made as a plain file nor given a mode or a time.
    pub fn status(&self, id: ObjectId) -> Result<Option<Status>> {
        self.note(id);
        if let Some(status) = self.generation.history.lock().statuses.get(&id) {
            return Ok(Some(*status));
        }
        let Some(status) = Status::from_comment(&self.object(id)?.comment()?) else { return Ok(None) };
        match status.sizes.is_some() && status.sizes != sizes(self.dataset(id)?.handle())? {
            true => Ok(Some(Status { modified: Some(self.modified(id)?), ..status })),
            false => Ok(Some(status)),
        }
    }
}

impl Volume {
    /// Hands libhdf5 the statuses that have changed since the last commit.
    pub(super) fn store_statuses(&self, generation: &Generation) -> Result<()> {
        let history = self.history.lock();
        let alive = history.statuses.iter().filter(|(id, _)| history.life(id.address) == id.life);
        let mut statuses: Vec<(ObjectId, Status)> = alive.map(|(id, status)| (*id, *status)).collect();
        drop(history);
        statuses.sort_by_key(|(id, _)| id.address);
        for (id, status) in statuses {
            match store(generation, id, status) {
                Err(error) if generation.has_ended() => return Err(error),
                Err(error) => {
                    self.history.lock().lose([id].into(), error.about("a mode or a time was not stored"))
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

fn sizes(dataset: &catalog::Dataset) -> Result<Option<(u64, u64)>> {
    Ok(dataset.space()?.and_then(|space| Some((*space.shape.first()?, dataset.stored_size()))))
}

fn store(generation: &Generation, id: ObjectId, mut status: Status) -> Result<()> {
    let object = catalog::Object::open(&generation.main, id.address);
    if object.header()?.kind == catalog::Kind::Dataset {
        status.sizes = match generation.open_dataset(id) {
            Some(dataset) => sizes(dataset.handle())?,
            None => sizes(&catalog::Dataset::open(&generation.main, id.address)?)?,
        };
    }
    object.set_comment(&status.into_comment(&object.comment()?))
}
