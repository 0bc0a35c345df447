//! The mounted file and those that it links to: their objects by identity, and their life over time.
//!
//! A [`Snapshot`] is one consistent state of the files. [`Volume`] replaces it when they change, and commits
//! or rolls back what a writable mount has done to it.

mod edits;
mod links;
mod live;
mod writer;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;

pub use edits::Version;
pub use links::{Found, components};
pub use live::Volume;
pub use writer::recover;

use crate::array::{Dataset, Engine, Sources};
use crate::catalog::{self, Address, Disks, Driver, Header, Identity, Kind, Reaches, SharedJournal};
use crate::error::{Error, Result};
use edits::History;

/// How many files, groups and datasets each stay open with nobody using them.
const KEPT_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Read,
    /// Read, holding HDF5's shared lock.
    ReadLocked,
    Write,
    /// Write, making the file if it is absent.
    Create,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Absolute.
    pub path: PathBuf,
    pub access: Access,
    pub driver: Option<Driver>,
    pub reaches: Reaches,
    pub fill_missing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId {
    /// The mounted file is 0, in every state.
    file: u32,
    address: Address,
    /// Tells apart the objects that have had this address during a writable mount.
    life: u32,
}

impl ObjectId {
    pub fn is_in_main_file(self) -> bool {
        self.file == 0
    }

    pub fn shares_file_with(self, other: Self) -> bool {
        self.file == other.file
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub id: ObjectId,
    pub kind: Kind,
    pub links: u32,
}

pub struct Snapshot {
    this: Weak<Self>,
    engine: Arc<Engine>,
    main: Arc<catalog::File>,
    fill_missing: bool,
    generation: u64,
    history: Arc<Mutex<History>>,
    files: Mutex<Files>,
    groups: Mutex<LruCache<ObjectId, Arc<catalog::Object>>>,
    datasets: Mutex<Datasets>,
    /// The datasets written since the last commit, which must stay open until then.
    written: Mutex<HashMap<ObjectId, Arc<Dataset>>>,
}

struct Files {
    numbers: HashMap<Identity, u32>,
    paths: Vec<PathBuf>,
    recent: LruCache<u32, Arc<catalog::File>>,
}

struct Datasets {
    /// A dataset has one instance at a time, as its dirty chunks live there.
    open: HashMap<ObjectId, Weak<Dataset>>,
    recent: LruCache<ObjectId, Arc<Dataset>>,
}

impl Snapshot {
    /// Opens the files as they are now, for reading.
    pub fn open(settings: &Settings, engine: &Arc<Engine>) -> Result<Arc<Self>> {
        Self::succeed(settings, engine, None, 0, Arc::default())
    }

    fn succeed(
        settings: &Settings,
        engine: &Arc<Engine>,
        journal: Option<SharedJournal>,
        generation: u64,
        history: Arc<Mutex<History>>,
    ) -> Result<Arc<Self>> {
        let writable = journal.is_some();
        let disks = Disks::new(settings.reaches.clone(), journal);
        let main = catalog::File::open_main(&disks, &settings.path, settings.driver, writable)?;
        if settings.access == Access::ReadLocked {
            crate::locking::take(|| main.first_disk().lock_shared())?;
        }
        let numbers = HashMap::from([(main.first_disk().identity(), 0)]);
        let files = Files { numbers, paths: vec![main.path().to_owned()], recent: LruCache::new(KEPT_OPEN) };
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            engine: engine.clone(),
            main,
            fill_missing: settings.fill_missing,
            generation,
            history,
            files: Mutex::new(files),
            groups: Mutex::new(LruCache::new(KEPT_OPEN)),
            datasets: Mutex::new(Datasets { open: HashMap::new(), recent: LruCache::new(KEPT_OPEN) }),
            written: Mutex::default(),
        }))
    }

    /// Counts the states that the mount has had.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether a read has met a change, so that nothing learnt from this state can be trusted.
    pub fn is_stale(&self) -> bool {
        self.main.disks().is_stale()
    }

    pub fn main(&self) -> &Arc<catalog::File> {
        &self.main
    }

    pub fn file_of(&self, id: ObjectId) -> Result<Arc<catalog::File>> {
        self.file(id.file)
    }

    fn file(&self, number: u32) -> Result<Arc<catalog::File>> {
        if number == 0 {
            return Ok(self.main.clone());
        }
        let mut files = self.files.lock();
        let path = files.paths.get(number as usize).cloned().ok_or(Error::quiet(libc::ESTALE))?;
        files
            .recent
            .try_get_or_insert(number, || catalog::File::open_linked(self.main.disks(), &path))
            .cloned()
    }

    /// The number of the file that `from` calls `name`.
    fn linked_file(&self, from: &catalog::File, name: &[u8]) -> Result<u32> {
        let (path, disk) = self.main.disks().locate(from.path(), name)?;
        let Files { numbers, paths, .. } = &mut *self.files.lock();
        Ok(*numbers.entry(disk.identity()).or_insert_with(|| {
            paths.push(path);
            paths.len() as u32 - 1
        }))
    }

    fn identify(&self, file: u32, header: Header) -> Object {
        let life = if file == 0 { self.history.lock().life(header.address) } else { 0 };
        Object {
            id: ObjectId { file, address: header.address, life },
            kind: header.kind,
            links: header.links,
        }
    }

    fn open_dataset(&self, id: ObjectId) -> Option<Arc<Dataset>> {
        self.datasets.lock().open.get(&id)?.upgrade()
    }

    /// A removed dataset lives on while it is open; any other removed object's address is not its own.
    fn check_alive(&self, id: ObjectId) -> Result<()> {
        let removed = id.file == 0 && self.history.lock().life(id.address) != id.life;
        if removed && self.open_dataset(id).is_none() { Err(Error::quiet(libc::ENOENT)) } else { Ok(()) }
    }

    /// Any object, for its attributes.
    pub fn object(&self, id: ObjectId) -> Result<catalog::Object> {
        self.check_alive(id)?;
        catalog::Object::open(&self.file(id.file)?, id.address)
    }

    pub fn group(&self, id: ObjectId) -> Result<Arc<catalog::Object>> {
        self.groups.lock().try_get_or_insert(id, || self.object(id).map(Arc::new)).cloned()
    }

    pub fn dataset(&self, id: ObjectId) -> Result<Arc<Dataset>> {
        if let Some(dataset) = self.datasets.lock().recent.get(&id) {
            return Ok(dataset.clone());
        }
        if let Some(dataset) = self.open_dataset(id) {
            return Ok(dataset);
        }
        self.check_alive(id)?;
        self.adopt(id, catalog::Dataset::open(&self.file(id.file)?, id.address)?)
    }

    fn adopt(&self, id: ObjectId, handle: catalog::Dataset) -> Result<Arc<Dataset>> {
        let opened = Dataset::new(handle, &self.engine, self.this.clone())?;
        let mut datasets = self.datasets.lock();
        if datasets.open.len() == datasets.open.capacity() {
            datasets.open.retain(|_, dataset| dataset.strong_count() > 0);
        }
        let dataset = datasets.open.get(&id).and_then(Weak::upgrade).unwrap_or(opened);
        datasets.open.insert(id, Arc::downgrade(&dataset));
        datasets.recent.put(id, dataset.clone());
        Ok(dataset)
    }
}

impl Sources for Snapshot {
    fn source(&self, from: &Arc<catalog::File>, file: &[u8], path: &[u8]) -> Result<Arc<Dataset>> {
        let number = match file {
            b"." => self.files.lock().numbers.get(&from.first_disk().identity()).copied().unwrap_or(0),
            _ => self.linked_file(from, file)?,
        };
        match self.resolve(&self.root_of(number)?, path)?.object {
            Object { id, kind: Kind::Dataset, .. } => self.dataset(id),
            _ => Err(Error::io("it is not a dataset")),
        }
    }

    fn fills_missing(&self) -> bool {
        self.fill_missing
    }
}
