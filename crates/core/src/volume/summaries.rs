//! Object summaries for a walk over many objects of a volume. They are fetched ahead of it, in batches and on all
//! cores.

use std::collections::HashMap;

use super::{ObjectId, Snapshot};
use crate::array::Keep;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::model::{Address, Detail, ObjBody, ObjSummary, Preview};

/// The most objects that one call names: about as many as a worker has time for.
const MAX_BATCH: usize = 1024;
/// Fewer objects than this are not worth opening the file in another worker.
const MIN_SHARE: usize = 256;

pub struct SummaryFetcher<'a> {
    snapshot: &'a Snapshot,
    detail: Detail,
    /// The summaries that have been fetched and not yet taken. `None` marks an object that must be asked for alone.
    ahead: HashMap<ObjectId, Option<ObjSummary>>,
}

impl<'a> SummaryFetcher<'a> {
    pub fn new(snapshot: &'a Snapshot, detail: Detail) -> Self {
        // Called for its effect: any change to the volume now invalidates the request.
        snapshot.version_of_everything();
        Self { snapshot, detail, ahead: HashMap::new() }
    }

    /// The object at `address` in the file of `neighbour`.
    pub fn id_beside(&self, neighbour: ObjectId, address: Address) -> ObjectId {
        self.snapshot.id_in(neighbour.file, address)
    }

    /// Returns the summary of `id`. If that takes a call, the objects in `upcoming` are fetched with it. `upcoming` has
    /// an item for each of the walk's next steps, which is `None` for a step that needs no summary.
    pub fn take(
        &mut self,
        id: ObjectId,
        upcoming: impl Iterator<Item = Option<ObjectId>>,
    ) -> Result<ObjSummary> {
        if !self.ahead.contains_key(&id) {
            self.fetch(id, upcoming)?;
        }
        let mut summary = match self.ahead.remove(&id).flatten() {
            Some(summary) => summary,
            None => self.snapshot.generation.file(id.file)?.summary(id.address, self.detail)?,
        };
        if let Ok(ObjBody::Dataset { outline, layout, stored_size }) = &mut summary.body {
            // Its newest chunks may not have reached libhdf5 yet.
            let may_be_dirty = layout.chunking().is_some() && self.snapshot.was_edited();
            stored_size.take_if(|_| may_be_dirty);
            let is_in_doubt = match outline.value {
                Preview::Short(_) => may_be_dirty,
                // h5fs reads some data by itself that libhdf5 refuses.
                Preview::Failed(_) => true,
                Preview::Unread | Preview::LongText(_) => false,
            };
            if let Some(shape) = outline.shape.as_ref().filter(|_| is_in_doubt) {
                let read =
                    || self.snapshot.dataset(id)?.array().elements(&Hyperslab::whole(shape), Keep::All);
                outline.value = Preview::take(&outline.datatype, element_count(shape), read);
            }
        }
        Ok(summary)
    }

    fn fetch(&mut self, id: ObjectId, upcoming: impl Iterator<Item = Option<ObjectId>>) -> Result<()> {
        let file = self.snapshot.generation.file(id.file)?;
        if !file.answers_in_batches() {
            return Ok(());
        }
        let threads = &self.snapshot.generation.runtime.engine().threads;
        let others = upcoming
            .take(MAX_BATCH * threads.count())
            .flatten()
            .filter(|other| other.file == id.file && *other != id && !self.ahead.contains_key(other));
        let mut wanted: Vec<Address> = std::iter::once(id).chain(others).map(|id| id.address).collect();
        wanted.dedup();
        let shares: Vec<_> = wanted.chunks(wanted.len().div_ceil(threads.count()).max(MIN_SHARE)).collect();
        let batches =
            threads.map(shares.len() as u64, |n| file.summaries(shares[n as usize].to_vec(), self.detail))?;
        for (address, summary) in batches.into_iter().flatten() {
            self.ahead.insert(self.id_beside(id, address), summary);
        }
        Ok(())
    }
}
