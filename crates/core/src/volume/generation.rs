//! A volume's files, open from one change or rollback to the next, and the objects that are open in them.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use lru::LruCache;

use super::history::History;
use super::scales::ScaleUser;
use super::{Access, ObjectId, OpenSpec, Snapshot};
use crate::Runtime;
use crate::array::{Dataset, Sources};
use crate::catalog::{self, FileIdentity, Kind, SharedJournal};
use crate::sync::Mutex;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Layout;

/// How many files, groups and datasets each stay open with nobody using them.
const KEPT_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Seq {
    pub generation: u64,
    /// Counts the generations that began because another program had changed the volume's own file.
    pub epoch: u64,
}

pub(super) struct Generation {
    this: Weak<Self>,
    pub seq: Seq,
    pub main: Arc<catalog::CatalogFile>,
    pub history: Arc<Mutex<History>>,
    fill_missing: bool,
    ended: AtomicBool,
    files: Mutex<Files>,
    pub groups: Mutex<LruCache<ObjectId, Arc<catalog::ObjectHandle>>>,
    datasets: Mutex<Datasets>,
    /// Where each of some dimension scales was last found.
    pub scale_paths: Mutex<LruCache<ObjectId, Vec<u8>>>,
    /// The datasets that are attached to each scale. Valid only until the first edit.
    pub scale_users: Mutex<LruCache<ObjectId, Arc<[ScaleUser]>>>,
    /// The datasets that may have dirty chunks, with the path that each was written through.
    pub written: Mutex<HashMap<ObjectId, (Arc<Dataset>, String)>>,
    /// Last, so that it is dropped after the files.
    pub runtime: Runtime,
}

struct Files {
    numbers: HashMap<FileIdentity, u32>,
    paths: Vec<PathBuf>,
    recent: LruCache<u32, Arc<catalog::CatalogFile>>,
}

struct Datasets {
    /// A dataset has one instance at a time, as its dirty chunks live there.
    open: HashMap<ObjectId, Weak<Dataset>>,
    recent: LruCache<ObjectId, Arc<Dataset>>,
    /// All that were found to be virtual, open or not.
    virtuals: HashSet<ObjectId>,
}

impl Generation {
    pub fn open(
        settings: &OpenSpec,
        path: &Path,
        runtime: &Runtime,
        journal: Option<SharedJournal>,
        seq: Seq,
        history: Arc<Mutex<History>>,
    ) -> Result<Arc<Self>> {
        let policy = settings.policy.clone();
        let main =
            catalog::CatalogFile::open_main(runtime.catalog(), path, policy, settings.driver, journal)?;
        if settings.access == Access::ReadLocked {
            runtime.store().locking.take(|| main.first_vfd().lock_shared())?;
        }
        let numbers = HashMap::from_iter([(main.first_vfd().identity(), 0)]);
        let files =
            Files { numbers, paths: vec![main.path().to_owned()], recent: LruCache::sparse(KEPT_OPEN) };
        let datasets = Datasets {
            open: HashMap::default(),
            recent: LruCache::sparse(KEPT_OPEN),
            virtuals: HashSet::default(),
        };
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            seq,
            runtime: runtime.clone(),
            main,
            history,
            fill_missing: settings.fill_missing,
            ended: false.into(),
            files: Mutex::new(files),
            groups: Mutex::new(LruCache::sparse(KEPT_OPEN)),
            datasets: Mutex::new(datasets),
            scale_paths: Mutex::new(LruCache::sparse(KEPT_OPEN)),
            scale_users: Mutex::new(LruCache::sparse(KEPT_OPEN)),
            written: Mutex::default(),
        }))
    }

    /// Whether nothing that was read from this generation can be trusted any more.
    pub fn is_stale(&self) -> bool {
        self.has_ended() || self.main.vfds().is_stale()
    }

    /// Whether nothing that is changed through this generation can reach the file any more.
    pub fn has_ended(&self) -> bool {
        self.ended.load(Relaxed) || self.main.is_broken()
    }

    /// Hands all dirty chunks to libhdf5. Returns the datasets that lost one, each with its path and why.
    pub fn flush_datasets(&self) -> Vec<(ObjectId, String, Error)> {
        let written = std::mem::take(&mut *self.written.lock());
        let failure = |(id, (dataset, subject)): (_, (Arc<Dataset>, _))| {
            Some((id, subject, dataset.flush().and_then(|()| dataset.check_stored()).err()?))
        };
        written.into_iter().filter_map(failure).collect()
    }

    /// From now on, nothing that libhdf5 writes through this generation reaches the journal.
    pub fn end(&self) {
        self.ended.store(true, Relaxed);
        self.main.vfds().abandon();
    }

    pub fn file(&self, number: u32) -> Result<Arc<catalog::CatalogFile>> {
        if number == 0 {
            return Ok(self.main.clone());
        }
        let mut files = self.files.lock();
        if let Some(file) = files.recent.get(&number) {
            return Ok(file.clone());
        }
        let path = files.paths.get(number as usize).cloned().ok_or(Error::quiet(ErrorKind::Stale))?;
        drop(files);
        let file = self.main.open_linked(&path)?;
        let _closed_outside_the_lock = self.files.lock().recent.push(number, file.clone());
        Ok(file)
    }

    /// The number of the file that `from` calls `name`.
    pub fn linked_file(&self, from: &catalog::CatalogFile, name: &[u8]) -> Result<u32> {
        let (path, vfd) = self.main.vfds().locate(from.path(), name)?;
        let Files { numbers, paths, .. } = &mut *self.files.lock();
        Ok(*numbers.entry(vfd.identity()).or_insert_with(|| {
            paths.push(path);
            paths.len() as u32 - 1
        }))
    }

    pub fn open_dataset(&self, id: ObjectId) -> Option<Arc<Dataset>> {
        let mut datasets = self.datasets.lock();
        datasets.recent.get(&id).cloned().or_else(|| datasets.open.get(&id)?.upgrade())
    }

    pub fn is_known_virtual(&self, id: ObjectId) -> bool {
        self.datasets.lock().virtuals.contains(&id)
    }

    /// Registers a dataset that has just been opened or made. If it already has an instance, returns that one.
    pub fn adopt(&self, id: ObjectId, handle: catalog::DatasetHandle) -> Result<Arc<Dataset>> {
        let opened = Dataset::new(handle, self.runtime.engine(), self.this.clone())?;
        let mut datasets = self.datasets.lock();
        if datasets.open.len() == datasets.open.capacity() {
            datasets.open.retain(|_, dataset| dataset.strong_count() > 0);
        }
        let dataset = datasets.open.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| opened.clone());
        datasets.open.insert(id, Arc::downgrade(&dataset));
        if *dataset.handle().layout() == Layout::Virtual {
            datasets.virtuals.insert(id);
        }
        let evicted = datasets.recent.push(id, dataset.clone());
        drop(datasets);
        drop(evicted);
        Ok(dataset)
    }

    /// Drops a removed object from the caches. It stays in the file until its last user drops it too.
    pub fn evict(&self, id: ObjectId) {
        let group = self.groups.lock().pop(&id);
        let dataset = self.datasets.lock().recent.pop(&id);
        drop((group, dataset));
    }
}

impl Sources for Generation {
    fn source(&self, from: &Arc<catalog::CatalogFile>, file: &[u8], path: &[u8]) -> Result<Arc<Dataset>> {
        let number = match file {
            b"." => self.files.lock().numbers.get(&from.first_vfd().identity()).copied().unwrap_or(0),
            _ => self.linked_file(from, file)?,
        };
        let snapshot =
            Snapshot::of(self.this.upgrade().ok_or_else(|| Error::io("the file has been closed"))?);
        let object = snapshot.resolve(&snapshot.root_of(number)?, path)?.object;
        match object.kind {
            Kind::Dataset => snapshot.dataset(object.id),
            _ => Err(Error::io("it is not a dataset")),
        }
    }

    fn fills_missing(&self) -> bool {
        self.fill_missing
    }
}
