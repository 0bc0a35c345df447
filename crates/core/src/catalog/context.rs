//! What all HDF5 files of one runtime share: the workers, and the caches of their replies.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::faults::Faults;
use super::metadata_cache::MetadataCache;
use super::native::NativeCache;
use super::pool::Pool;
use h5fs_base::platform::fork::ProcessLocal;
use h5fs_store::source::SourceContext;

pub struct Catalog {
    pub store: Arc<SourceContext>,
    pub(super) pool: ProcessLocal<Arc<Pool>>,
    pub(super) metadata: Arc<MetadataCache>,
    pub(super) native: Arc<NativeCache>,
    pub(super) faults: Faults,
    pub(super) calls: AtomicU64,
    pub(super) flushes: AtomicU64,
}

impl Catalog {
    /// `worker` is the program that runs libhdf5. It is not started yet.
    pub(crate) fn new(store: SourceContext, worker: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            store: store.into(),
            pool: ProcessLocal::new(Pool::new(worker)),
            metadata: MetadataCache::new(),
            native: NativeCache::new(),
            faults: Faults::new(),
            calls: 0.into(),
            flushes: 0.into(),
        })
    }

    /// How many round trips to a worker have been made.
    pub fn calls(&self) -> u64 {
        self.calls.load(SeqCst)
    }

    /// How many times a worker has flushed a file that is written.
    pub fn flushes(&self) -> u64 {
        self.flushes.load(SeqCst)
    }

    pub(crate) fn end_workers(&self) {
        self.pool.close();
    }
}
