//! The modes and times of plain files and directories.
//!
//! Every write changes a time, so a new [`Status`] waits in the history, and is stored with the next commit.

use super::generation::Generation;
use super::{ObjectId, Snapshot, Volume};
use crate::catalog;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Status;

/// A call to a worker costs far more than one comment.
const STATUSES_PER_CALL: usize = 256;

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
        let alive =
            history.statuses.iter().filter(|(id, _)| history.incarnation(id.address) == id.incarnation);
        let mut statuses: Vec<(ObjectId, Status)> = alive.map(|(id, status)| (*id, *status)).collect();
        drop(history);
        statuses.sort_by_key(|(id, _)| id.address);
        let lose = |id: ObjectId, error: Error| match generation.has_ended() {
            true => Err(error),
            false => {
                self.history.lock().lose([id].into(), error.about("a mode or a time was not stored"));
                Ok(())
            }
        };
        for batch in statuses.chunks(STATUSES_PER_CALL) {
            let (mut ids, mut comments) = (Vec::new(), Vec::new());
            for &(id, status) in batch {
                match comment(generation, id, status) {
                    Ok(comment) => {
                        ids.push(id);
                        comments.push((id.address, comment));
                    }
                    Err(error) => lose(id, error)?,
                }
            }
            let outcomes =
                catalog::ObjectHandle::open(&generation.main, batch[0].0.address).set_comments(&comments)?;
            for (id, outcome) in ids.into_iter().zip(outcomes) {
                outcome.or_else(|error| lose(id, error))?;
            }
        }
        Ok(())
    }
}

fn sizes(dataset: &catalog::DatasetHandle) -> Result<Option<(u64, u64)>> {
    Ok(dataset.space()?.and_then(|space| Some((*space.shape.first()?, dataset.stored_size()))))
}

/// The object's comment with this status in it.
fn comment(generation: &Generation, id: ObjectId, mut status: Status) -> Result<Vec<u8>> {
    let object = catalog::ObjectHandle::open(&generation.main, id.address);
    if object.header()?.kind == catalog::Kind::Dataset {
        status.sizes = match generation.open_dataset(id) {
            Some(dataset) => sizes(dataset.handle())?,
            None => sizes(&catalog::DatasetHandle::open(&generation.main, id.address)?)?,
        };
    }
    Ok(status.into_comment(&object.comment()?))
}
