//! Keeping a dataset that a program has open. If its last name is removed it lives on, through rollbacks too.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::generation::Generation;
use super::{ObjectId, Snapshot, Volume};
use crate::array::Dataset;
use crate::catalog;
use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;

#[derive(Default)]
pub(super) struct KeepAlives(Mutex<HashMap<ObjectId, Held>>);

struct Held {
    count: usize,
    /// The dataset as opened in the present generation.
    dataset: Option<Arc<Dataset>>,
}

pub struct KeepAlive {
    keep_alives: Arc<KeepAlives>,
    id: ObjectId,
}

impl Volume {
    /// Keeps a dataset alive until the `KeepAlive` is dropped. `None` if this mount cannot remove the dataset anyway.
    pub fn keep_alive(&self, snapshot: &Snapshot, id: ObjectId) -> Result<Option<KeepAlive>> {
        if !self.is_writable() || !id.is_in_main_file() {
            return Ok(None);
        }
        let dataset = snapshot.dataset(id)?;
        let mut keep_alives = self.keep_alives.0.lock();
        let held = keep_alives.entry(id).or_insert(Held { count: 0, dataset: None });
        held.count += 1;
        // If the generation has ended, the request will run again and store the new generation's dataset.
        if !snapshot.generation.has_ended() {
            held.dataset = Some(dataset);
        }
        Ok(Some(KeepAlive { keep_alives: self.keep_alives.clone(), id }))
    }
}

impl KeepAlives {
    pub fn contains(&self, id: ObjectId) -> bool {
        self.0.lock().contains_key(&id)
    }

    /// Whether a dataset that has no name is still open.
    pub fn any_removed(&self, snapshot: &Snapshot) -> bool {
        self.0.lock().keys().any(|&id| snapshot.is_removed(id))
    }

    /// Forgets the datasets whose creation has been rolled back.
    pub fn forget(&self, rolled_back: &HashSet<ObjectId>) {
        self.0.lock().retain(|id, _| !rolled_back.contains(id));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Closes a generation's datasets. They all have names, so any later one can open them again.
    pub fn close_datasets(&self) {
        self.0.lock().values_mut().for_each(|held| held.dataset = None);
    }

    /// Opens each dataset in the next generation. A removed one is still in the file, as it was never closed.
    pub fn carry_over(&self, generation: &Generation) {
        for (&id, held) in self.0.lock().iter_mut() {
            let handle = catalog::DatasetHandle::open(&generation.main, id.address);
            held.dataset = handle.and_then(|handle| generation.adopt(id, handle)).ok();
        }
    }
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        let mut keep_alives = self.keep_alives.0.lock();
        let Some(held) = keep_alives.get_mut(&self.id) else { return };
        held.count = held.count.saturating_sub(1);
        if held.count == 0 {
            let last = keep_alives.remove(&self.id);
            drop(keep_alives);
            drop(last);
        }
    }
}
