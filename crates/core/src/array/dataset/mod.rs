//! A dataset as an [`Array`]. Each read takes the dataset's [`route`] to its bytes. Changes are in `writing`.

mod ahead;
mod chunked;
mod contiguous;
mod dirty;
mod external;
mod index;
mod route;
mod shared_output;
mod stored;
mod strings;
#[cfg(test)]
mod tests;
mod virtual_mapping;
mod virtual_sources;
mod writing;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;

pub use stored::{StoredChunk, StoredChunks};
pub use virtual_sources::Sources;

use super::{Allocation, Array, Engine, Keep, Owner, read_fixed, repeat};
use crate::catalog;
use chunked::ChunkReader;
use contiguous::Contiguous;
use dirty::Dirty;
use h5fs_base::cancel::OnceCell;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span};
use h5fs_base::model::{Dataspace, Datatype, Elements, Layout};
use h5fs_base::read_access::ReadAccess;
use h5fs_base::sync::Mutex;
use h5fs_store::source::Stamp;
use route::Route;
use virtual_sources::Virtual;

pub struct Dataset {
    handle: catalog::DatasetHandle,
    engine: Arc<Engine>,
    sources: Weak<dyn Sources>,
    writable: OnceCell<Result<()>>,
    /// While this is set, writes only check that they would succeed. See [`Self::write_after_dry_run`].
    is_dry_run: AtomicBool,
    /// Held by every read from start to end, so that none sees a chunk move or caches an old one.
    state: RwLock<State>,
    logged_route: Mutex<String>,
}

struct State {
    /// `None` for a null dataspace.
    space: Option<Dataspace>,
    /// Chosen at the first read, as most datasets are only ever listed.
    route: OnceCell<Result<Route>>,
    owner: Owner,
    dirty: Dirty,
    /// Whether this `Dataset` has written or resized it, so that its bytes may have moved in the file.
    written: bool,
}

/// The [`Array`] of a dataset. It keeps the shape that the dataset had when it was made, even after a resize.
struct Extent {
    dataset: Arc<Dataset>,
    shape: Vec<u64>,
    written: Written,
}

/// Caches which parts of a dataset were written. It keeps no dataset open.
#[derive(Default)]
struct Written {
    /// `None` unless its chunks are worth listing.
    chunks: OnceLock<Option<StoredChunks>>,
    /// The bytes that an unwritten element reads as.
    fill: OnceLock<Vec<u8>>,
    /// The same for each source of a virtual dataset, by the names of its file and dataset.
    sources: Mutex<HashMap<[Vec<u8>; 2], Arc<Written>>>,
}

impl Dataset {
    pub fn new(
        handle: catalog::DatasetHandle,
        engine: &Arc<Engine>,
        sources: Weak<dyn Sources>,
    ) -> Result<Arc<Self>> {
        let (route, dirty) = Default::default();
        let state = State { space: handle.space()?, route, owner: Owner::unique(), dirty, written: false };
        Ok(Arc::new(Self {
            handle,
            engine: engine.clone(),
            sources,
            writable: OnceCell::default(),
            is_dry_run: false.into(),
            state: RwLock::new(state),
            logged_route: Mutex::default(),
        }))
    }

    pub fn handle(&self) -> &catalog::DatasetHandle {
        &self.handle
    }

    fn file(&self) -> &Arc<catalog::CatalogFile> {
        self.handle.object().file()
    }

    /// Runs `work` on the route of a virtual dataset. `None` for any other, or if its mappings cannot be read.
    fn if_virtual<T>(&self, work: impl FnOnce(&Virtual) -> T) -> Option<T> {
        let state = (*self.handle.layout() == Layout::Virtual).then(|| self.state.read())?;
        if let Ok(Route::Virtual(route)) = self.route(&state) { Some(work(route)) } else { None }
    }

    pub fn space(&self) -> Option<Dataspace> {
        self.state.read().space.clone()
    }

    /// The dataset as an array of its present shape. A null dataspace gives one axis and no elements.
    pub fn array(self: &Arc<Self>) -> Arc<dyn Array> {
        let shape = self.space().map_or(vec![0], |space| space.shape);
        Arc::new(Extent { dataset: self.clone(), shape, written: Written::default() })
    }

    /// The stamps of the other files that hold its bytes. Unlike [`sources_access`](Self::sources_access), this opens no
    /// dataset, and so does not see the sources of sources.
    pub fn source_stamps(&self) -> Vec<Stamp> {
        let file = self.file();
        match self.handle.layout() {
            Layout::External(segments) => segments
                .iter()
                .filter_map(|segment| file.vfds().admit_raw(file.path(), &segment.file).ok())
                .collect(),
            _ => self.if_virtual(|route| route.stamps(self)).unwrap_or_default(),
        }
    }

    /// Whether [`source_stamps`](Self::source_stamps) is likely to miss a file.
    pub fn has_indirect_sources(&self) -> bool {
        self.if_virtual(Virtual::has_own_sources) == Some(true)
    }

    /// Who may read the other files that hold its bytes.
    pub fn sources_access(&self) -> ReadAccess {
        let folder = self.file().path().with_file_name("");
        match self.handle.layout() {
            _ if self.file().vfds().are_remote() => ReadAccess::Everyone,
            Layout::External(segments) => (segments.iter())
                .map(|segment| ReadAccess::of(&folder.join(OsStr::from_bytes(&segment.file))))
                .collect(),
            Layout::Virtual => self.if_virtual(|route| route.access(self)).unwrap_or(ReadAccess::Owner),
            _ => ReadAccess::Everyone,
        }
    }

    /// Fails for a cause that is known without reading any data.
    pub fn check_readable(&self) -> Result<()> {
        self.handle.check_filters()?;
        self.check_storage(true)?;
        let state = self.state.read();
        match (self.route(&state)?, &state.space) {
            (Route::Virtual(route), Some(space)) => {
                route.check_sources(self, &Hyperslab::whole(&space.shape))
            }
            (Route::Library(_), Some(space)) => {
                self.check_raw_read(&space.shape, &Hyperslab::whole(&space.shape))
            }
            _ => Ok(()),
        }
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        if slab.count() == 0 {
            return Ok(());
        }
        let state = self.state.read();
        let shape = state.shape_around(slab)?;
        match self.route(&state)? {
            // libhdf5's error does not name a missing file of external storage, so look for one.
            Route::Library(_) | Route::Strings(_) => {
                self.handle.read(slab, out).or_else(|error| self.check_storage(true).and(Err(error)))?;
                self.check_raw_read(shape, slab)
            }
            Route::Contiguous { offset } => {
                let (vfd, size) = (self.file().first_vfd(), self.handle.datatype().size as u64);
                Contiguous { vfd, offset: *offset, size, shape }.read(slab, out)?;
                self.handle.conversion().inspect(|conversion| conversion.after_reading(out));
                Ok(())
            }
            Route::Chunked(route) => ChunkReader(self, &state, route).read(slab, out, keep),
            Route::Virtual(route) => route.read(self, slab, out, keep),
        }
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        let fetcher = self.file().vfd().and_then(|vfd| vfd.fetcher());
        let Some(fetcher) = fetcher.filter(|_| *room > 0 && slab.count() > 0) else { return };
        let state = self.state.read();
        let (Ok(shape), Ok(route)) = (state.shape_around(slab), self.route(&state)) else { return };
        match route {
            Route::Contiguous { offset } => {
                let (vfd, size) = (self.file().first_vfd(), self.handle.datatype().size as u64);
                Contiguous { vfd, offset: *offset, size, shape }.expect(fetcher, slab, room);
            }
            Route::Chunked(route) => ChunkReader(self, &state, route).expect(fetcher, slab, room),
            Route::Virtual(route) => route.expect(self, slab, room),
            Route::Library(_) | Route::Strings(_) => {}
        }
    }

    fn allocation(&self, slab: &Hyperslab, written: &Written) -> Result<Allocation> {
        if matches!(self.handle.layout(), Layout::Virtual)
            && let Route::Virtual(route) = self.route(&self.state.read())?
        {
            return route.allocation(self, slab, written);
        }
        if self.is_unallocated() {
            return Ok(Allocation::Unwritten);
        }
        let worthwhile = || StoredChunks::of(self).filter(|chunks| chunks.are_worth_listing(self, slab));
        let chunks = written.chunks.get_or_init(worthwhile).as_ref();
        Ok(chunks.map_or(Allocation::Written, |chunks| chunks.allocation(self, slab)))
    }

    fn read_variable(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let state = self.state.read();
        let direct = match self.route(&state)? {
            Route::Virtual(route) => route.check_sources(self, slab).map(|()| None)?,
            Route::Strings(route) => route.read(self, &state, slab, keep),
            _ => None,
        };
        let elements = direct.map_or_else(|| self.handle.read_elements(slab), Ok)?;
        self.check_storage(false).map(|()| elements)
    }
}

impl State {
    /// The dataset's present shape, or an error if `slab` lies outside it. A prefetch may run after the
    /// dataset has shrunk.
    fn shape_around(&self, slab: &Hyperslab) -> Result<&[u64]> {
        let shape = self.space.as_ref().map(|space| &space.shape[..]);
        let is_inside = |(span, &extent): (&Span, &u64)| span.count == 0 || span.at(span.count - 1) < extent;
        let holds = |shape: &&[u64]| shape.len() == slab.0.len() && slab.0.iter().zip(*shape).all(is_inside);
        shape.filter(holds).ok_or_else(|| Error::io("the selection lies outside the dataset"))
    }
}

impl Array for Extent {
    fn datatype(&self) -> &Datatype {
        self.dataset.handle.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        let dataset = &self.dataset;
        let tiling = match dataset.handle.layout() {
            Layout::Chunked(chunking) => Some(chunking.shape.clone()),
            _ => dataset.if_virtual(|route| route.tiling(dataset)).flatten(),
        };
        let rank = self.shape.len();
        tiling.filter(|tiling| tiling.len() == rank && !tiling.contains(&0)).unwrap_or(vec![1; rank])
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.dataset.read(slab, out, keep)
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        self.dataset.expect(slab, room);
    }

    fn allocation(&self, slab: &Hyperslab) -> Allocation {
        // A read meets any error again, and reports it.
        self.dataset.allocation(slab, &self.written).unwrap_or(Allocation::Written)
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        if self.datatype().is_variable() {
            self.dataset.read_variable(slab, keep)
        } else {
            read_fixed(self, slab, keep)
        }
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        if self.datatype().is_variable() {
            return Err(Error::refused("variable-length data cannot be written in place"));
        }
        self.dataset.write(slab, data)
    }

    fn write_elements(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        self.dataset.write_elements(slab, elements)
    }
}
