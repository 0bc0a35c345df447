//! The files and objects that a worker has open. Any that it only reads can be closed and opened again.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use lru::LruCache;

use super::proxy::ProxySet;
use super::server_conn::ServerConn;
use crate::hdf5;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Address;
use h5fs_store::protocol::wire::FileSpec;
use h5fs_store::source::{Opener, SourceState};

/// The most read-only files that stay open. Each takes over half a MiB.
const MAX_READ_FILES: usize = 16;
/// How many recently used objects stay open in each file.
const MAX_HANDLES: NonZeroUsize = NonZeroUsize::new(16).unwrap();

pub struct OpenFiles {
    server: Arc<ServerConn>,
    open: LruCache<u64, WorkerFile>,
    /// The state of the current call's `VfdSet`: whether any of its reads found a stale file or failing storage.
    pub latest: Option<Arc<SourceState>>,
}

pub struct WorkerFile {
    /// Recently used objects. They are declared before `file`, as they must be dropped first.
    recent: LruCache<Address, OpenObject>,
    /// Objects that must stay open until the server releases them.
    kept: HashMap<Address, OpenObject>,
    pub file: Arc<hdf5::H5File>,
    pub group: Rc<FileGroup>,
    is_writable: bool,
}

/// What the files of one [`VfdSet`](h5fs_store::source::VfdSet) share. libhdf5 shares its caches among them too,
/// where one is a virtual source of another.
pub struct FileGroup {
    number: u64,
    /// When the first of them was opened.
    since: u64,
    pub vfds: Arc<ProxySet>,
}

#[derive(Clone)]
pub enum OpenObject {
    Object(Rc<hdf5::H5Object>),
    Dataset(Rc<hdf5::H5Dataset>),
}

impl Deref for OpenObject {
    type Target = hdf5::H5Object;

    fn deref(&self) -> &hdf5::H5Object {
        match self {
            Self::Object(object) => object,
            Self::Dataset(dataset) => &dataset.object,
        }
    }
}

impl OpenFiles {
    pub fn new(server: Arc<ServerConn>) -> Self {
        Self { server, open: LruCache::unbounded(), latest: None }
    }

    pub fn get(&mut self, spec: &FileSpec) -> Result<&mut WorkerFile> {
        if spec.not_before > 0 {
            self.close_read_files(|_, open| {
                open.group.number == spec.vfds && open.group.since < spec.not_before
            });
        }
        let is_open = self.open.peek(&spec.number).is_some_and(|open| open.is_writable == spec.writable);
        if !is_open {
            let opened = self.open_file(spec)?;
            self.open.put(spec.number, opened);
        }
        let open =
            self.open.get_mut(&spec.number).ok_or_else(|| Error::io("internal error: a file was lost"))?;
        self.latest = Some(open.group.vfds.state.clone());
        Ok(open)
    }

    fn open_file(&mut self, spec: &FileSpec) -> Result<WorkerFile> {
        let mut count = 0;
        self.close_read_files(|number, _| {
            count += 1;
            number == spec.number || count >= MAX_READ_FILES
        });
        let shared = self.open.iter().map(|(_, open)| &open.group).find(|group| group.number == spec.vfds);
        let group = shared.cloned().unwrap_or_else(|| {
            let vfds = Arc::new(ProxySet::new(self.server.clone(), spec.salvage));
            Rc::new(FileGroup { number: spec.vfds, since: spec.now, vfds })
        });
        self.latest = Some(group.vfds.state.clone());
        let opener: Arc<dyn Opener> = group.vfds.clone();
        Ok(WorkerFile {
            recent: LruCache::new(MAX_HANDLES),
            kept: HashMap::new(),
            file: hdf5::H5File::open(&opener, spec.path.as_ref(), spec.driver, spec.writable)?,
            group,
            is_writable: spec.writable,
        })
    }

    pub fn close(&mut self, number: u64) {
        self.open.pop(&number);
    }

    /// Closes those files that are only read and that `is_due` picks, going from the most recently used.
    pub fn close_read_files(&mut self, mut is_due: impl FnMut(u64, &WorkerFile) -> bool) {
        let due = self.open.iter().filter(|&(&number, open)| !open.is_writable && is_due(number, open));
        for number in due.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.close(number);
        }
    }

    pub fn peek(&mut self, number: u64) -> Option<&mut WorkerFile> {
        self.open.peek_mut(&number)
    }
}

impl WorkerFile {
    fn known(&mut self, address: Address) -> Option<OpenObject> {
        match self.kept.get(&address) {
            Some(handle @ OpenObject::Dataset(_)) => Some(handle.clone()),
            kept => self.recent.get(&address).or(kept).cloned(),
        }
    }

    pub fn object(&mut self, address: Address) -> Result<OpenObject> {
        if let Some(handle) = self.known(address) {
            return Ok(handle);
        }
        let handle = OpenObject::Object(hdf5::H5Object::open(&self.file, address)?.into());
        self.recent.put(address, handle.clone());
        Ok(handle)
    }

    pub fn dataset(&mut self, address: Address) -> Result<Rc<hdf5::H5Dataset>> {
        if let Some(OpenObject::Dataset(dataset)) = self.known(address) {
            return Ok(dataset);
        }
        // libhdf5 sizes a dataset's cache of chunks when it is first opened.
        self.recent.pop(&address);
        let dataset = Rc::new(hdf5::H5Dataset::open(&self.file, address)?);
        self.recent.put(address, OpenObject::Dataset(dataset.clone()));
        Ok(dataset)
    }

    pub fn keep(&mut self, address: Address, handle: OpenObject) {
        self.kept.insert(address, handle);
    }

    /// Closes an object, which deletes it if it has no name.
    pub fn release(&mut self, address: Address) {
        self.recent.pop(&address);
        self.kept.remove(&address);
    }

    /// Closes the objects that need not stay open, except for the `spared` most recently used.
    pub fn close_objects(&mut self, spared: usize) {
        while self.recent.len() > spared {
            self.recent.pop_lru();
        }
    }
}
