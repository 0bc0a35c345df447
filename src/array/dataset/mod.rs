//! A dataset as an [`Array`], and the choice of route to its bytes.
//!
//! `H5Dread` reads anything, but in a worker process. The other routes read and decode in this one,
//! and are taken only for what they are known to get right.

mod ahead;
mod chunked;
mod contiguous;
mod dirty;
mod index;
mod shared_output;
mod stored;
mod strings;
#[cfg(test)]
mod tests;
mod virtual_sources;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use parking_lot::{RwLock, RwLockWriteGuard};

pub use stored::{StoredChunk, StoredChunks};
pub use virtual_sources::Sources;

use super::{Array, Engine, Keep, Owner, read_fixed};
use crate::error::{Error, Result};
use crate::geometry::Hyperslab;
use crate::model::{Class, Dataspace, Datatype, Elements, Layout};
use crate::{cancel, catalog, codec};
use chunked::Chunked;
use dirty::Dirty;
use strings::Strings;
use virtual_sources::Virtual;

pub struct Dataset {
    handle: catalog::Dataset,
    engine: Arc<Engine>,
    sources: Weak<dyn Sources>,
    writable: OnceLock<Result<()>>,
    /// While this is set, writes only check that they would succeed. See [`Self::write_rehearsed`].
    rehearsing: AtomicBool,
    /// Held by every read from start to end, so that none sees a chunk move or caches an old one.
    state: RwLock<State>,
}

struct State {
    /// `None` for a null dataspace.
    space: Option<Dataspace>,
    /// Chosen at the first read, as most datasets are only ever listed.
    route: OnceLock<Result<Route>>,
    owner: Owner,
    dirty: Dirty,
    written: bool,
}

enum Route {
    Library,
    Contiguous { offset: u64 },
    Strings(Strings),
    Chunked(Box<Chunked>),
    Virtual(Virtual),
}

/// The [`Array`] of a dataset. It keeps the shape that the dataset had when it was made, even after a resize.
struct Extent {
    dataset: Arc<Dataset>,
    shape: Vec<u64>,
}

impl Dataset {
    pub fn new(
        handle: catalog::Dataset,
        engine: &Arc<Engine>,
        sources: Weak<dyn Sources>,
    ) -> Result<Arc<Self>> {
        let (route, dirty) = Default::default();
        let state = State { space: handle.space()?, route, owner: Owner::unique(), dirty, written: false };
        Ok(Arc::new(Self {
            handle,
            engine: engine.clone(),
            sources,
            writable: OnceLock::new(),
            rehearsing: false.into(),
            state: RwLock::new(state),
        }))
    }

    pub fn handle(&self) -> &catalog::Dataset {
        &self.handle
    }

    pub fn space(&self) -> Option<Dataspace> {
        self.state.read().space.clone()
    }

    /// The dataset as an array of its present shape. A null dataspace gives one axis and no elements.
    pub fn array(self: &Arc<Self>) -> Arc<dyn Array> {
        Arc::new(Extent { dataset: self.clone(), shape: self.space().map_or(vec![0], |space| space.shape) })
    }

    /// The newest mtime among the other files that hold its bytes.
    pub fn sources_modified(&self) -> Option<SystemTime> {
        let file = self.handle.object().file();
        match self.handle.layout() {
            Layout::External(segments) => segments
                .iter()
                .filter_map(|segment| file.disks().admit_raw(file.path(), &segment.file).ok())
                .max(),
            Layout::Virtual => match self.route(&self.state.read()) {
                Ok(Route::Virtual(route)) => route.modified(self),
                _ => None,
            },
            _ => None,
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
            _ => Ok(()),
        }
    }

    /// Fails if the data is stored elsewhere, or has filters that cannot encode or that would alter the other
    /// values in a chunk.
    pub fn check_writable(&self) -> Result<()> {
        self.writable.get_or_init(|| self.judge_writable()).clone()
    }

    fn judge_writable(&self) -> Result<()> {
        if matches!(self.handle.layout(), Layout::External(_) | Layout::Virtual) {
            return Err(Error::refused("its data is stored in other files or datasets"));
        }
        self.handle.check_filters().map_err(|error| error.with_errno(libc::EPERM))?;
        self.handle.layout().filters().iter().try_for_each(codec::check_writable)?;
        match self.route(&self.state.read())? {
            Route::Chunked(route) => route.check_encoder(self),
            _ => Ok(()),
        }
    }

    /// Fails if a file of external storage may not be opened. A missing file is an error only with
    /// `also_absent`.
    fn check_storage(&self, also_absent: bool) -> Result<()> {
        let (file, Layout::External(segments)) = (self.handle.object().file(), self.handle.layout()) else {
            return Ok(());
        };
        let mut failures =
            segments.iter().filter_map(|segment| file.disks().admit_raw(file.path(), &segment.file).err());
        failures
            .find(|error| also_absent || error.errno() != libc::ENOENT)
            .map_or(Ok(()), |error| Err(error.with_errno(libc::EIO)))
    }

    fn route<'a>(&self, state: &'a State) -> Result<&'a Route> {
        if state.route.get().is_none() {
            let route = self.choose_route(state);
            // A route that was chosen while the request was being cancelled may be wrong, so it is not kept.
            if cancel::has_stopped_work() {
                return Err(Error::quiet(libc::EINTR));
            }
            return state.route.get_or_init(|| route).as_ref().map_err(Error::clone);
        }
        state.route.wait().as_ref().map_err(Error::clone)
    }

    fn choose_route(&self, state: &State) -> Result<Route> {
        let (file, Some(space)) = (self.handle.object().file(), &state.space) else {
            return Ok(Route::Library);
        };
        self.handle.check_chunk_size()?;
        Ok(match self.handle.layout() {
            Layout::Virtual => Route::Virtual(Virtual::new(self, &space.shape)?),
            // A missing file is no error yet: libhdf5 fails only the reads that need its bytes.
            Layout::External(_) => self.check_storage(false).map(|()| Route::Library)?,
            _ if self.handle.datatype().class == Class::VarText => {
                Strings::new(self, state).map_or(Route::Library, Route::Strings)
            }
            Layout::Chunked(_) if self.handle.datatype().is_variable() => Route::Library,
            Layout::Chunked(chunking) => {
                Chunked::new(self, state, chunking)?.map(Box::new).map_or(Route::Library, Route::Chunked)
            }
            // After a write, libhdf5 may hold bytes that have not reached the file.
            Layout::Contiguous if !state.written && file.disk().is_some() => match self.handle.offset() {
                Some(offset) if self.handle.conversion().is_some() => Route::Contiguous { offset },
                _ => Route::Library,
            },
            Layout::Contiguous | Layout::Compact => Route::Library,
        })
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        if slab.count() == 0 {
            return Ok(());
        }
        let state = self.state.read();
        let shape = state.shape_around(slab)?;
        match self.route(&state)? {
            // libhdf5's error does not name a missing file of external storage, so look for one.
            Route::Library | Route::Strings(_) => {
                self.handle.read(slab, out).or_else(|error| self.check_storage(true).and(Err(error)))
            }
            Route::Contiguous { offset } => {
                let (disk, size) = (self.handle.object().file().first_disk(), self.handle.datatype().size);
                contiguous::read(disk, *offset, size, shape, slab, out)?;
                self.handle.conversion().inspect(|conversion| conversion.after_reading(out));
                Ok(())
            }
            Route::Chunked(route) => route.read(self, &state, slab, out, keep),
            Route::Virtual(route) => route.read(self, slab, out, keep),
        }
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        let disk = self.handle.object().file().disk();
        let Some(fetcher) = disk.and_then(|disk| disk.fetcher()).filter(|_| *room > 0 && slab.count() > 0)
        else {
            return;
        };
        let state = self.state.read();
        let (Ok(shape), Ok(route)) = (state.shape_around(slab), self.route(&state)) else { return };
        match route {
            Route::Contiguous { offset } => {
                contiguous::expect(fetcher, *offset, self.handle.datatype().size, shape, slab, room);
            }
            Route::Chunked(route) => route.expect(self, &state, fetcher, slab, room),
            Route::Virtual(route) => route.expect(self, slab, room),
            Route::Library | Route::Strings(_) => {}
        }
    }

    fn read_variable(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let state = self.state.read();
        let direct = match self.route(&state)? {
            Route::Virtual(route) => route.check_sources(self, slab).map(|()| None)?,
            Route::Strings(route) => route.read(self, &state, slab, keep),
            _ => None,
        };
        direct.map_or_else(|| self.handle.read_elements(slab), Ok)
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        self.handle.check_fits(data)?;
        let rehearsing = self.rehearsing.load(Relaxed);
        let mut state = self.state_for_writing();
        state.shape_around(slab)?;
        self.route(&state)?;
        let State { route, dirty, owner, .. } = &mut *state;
        match route.get() {
            Some(Ok(Route::Chunked(route))) if rehearsing => dirty.rehearse(self, route, *owner, slab),
            _ if rehearsing => Ok(()),
            Some(Ok(Route::Chunked(route))) => dirty.write(self, route, *owner, slab, data),
            _ => self.handle.write_bytes(slab, data),
        }
    }

    /// Runs `write` twice: first to find a value that does not fit or a chunk that is damaged, and only then
    /// in earnest. So a write that covers several regions does not fail after the first.
    pub fn write_rehearsed(&self, write: impl Fn() -> Result<()>) -> Result<()> {
        self.rehearsing.store(true, Relaxed);
        let rehearsal = write();
        self.rehearsing.store(false, Relaxed);
        rehearsal.and_then(|()| write())
    }

    /// Locks the state for a write. The first write drops the route, since the addresses that it knows may
    /// now change.
    fn state_for_writing(&self) -> RwLockWriteGuard<'_, State> {
        let mut state = self.state.write();
        if !std::mem::replace(&mut state.written, true) {
            state.route.take();
        }
        state
    }

    /// Writes elements of any type.
    pub fn write_elements(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        match self.handle.datatype().is_variable() {
            true => {
                let _state = self.state_for_writing();
                self.handle.write(slab, elements)
            }
            false => self.write(slab, &elements.bytes),
        }
    }

    pub fn resize(&self, shape: &[u64]) -> Result<()> {
        let mut state = self.state.write();
        // Appending keeps every chunk's number and contents, so the last one need not be encoded yet.
        let appends = state
            .space
            .as_ref()
            .is_some_and(|old| old.shape.get(1..) == shape.get(1..) && *old.shape <= *shape);
        if !appends {
            self.flush_locked(&mut state)?;
            state.owner = Owner::unique();
        }
        let outcome = self.handle.resize(shape);
        (state.space, state.route, state.written) = (self.handle.space()?, OnceLock::new(), true);
        outcome
    }

    pub fn dirty_bytes(&self) -> u64 {
        self.state.read().dirty.bytes()
    }

    /// Encodes the dirty chunks and hands them to the library.
    pub fn flush(&self) -> Result<()> {
        if self.dirty_bytes() == 0 { Ok(()) } else { self.flush_locked(&mut self.state.write()) }
    }

    /// Fails, once, if a dirty chunk could not be stored and was dropped.
    pub fn check_stored(&self) -> Result<()> {
        self.state.write().dirty.failure.take().map_or(Ok(()), Err)
    }

    fn flush_locked(&self, state: &mut State) -> Result<()> {
        self.route(state)?;
        match state.route.get() {
            Some(Ok(Route::Chunked(route))) => state.dirty.flush_all(self, route),
            _ => Ok(()),
        }
    }
}

impl State {
    /// The dataset's present shape, or an error if `slab` lies outside it. A prefetch may run after the
    /// dataset has shrunk.
    fn shape_around(&self, slab: &Hyperslab) -> Result<&[u64]> {
        let shape = self.space.as_ref().map(|space| &space.shape[..]);
        let holds = |shape: &&[u64]| {
            shape.len() == slab.0.len()
                && slab
                    .0
                    .iter()
                    .zip(*shape)
                    .all(|(span, &extent)| span.count == 0 || span.at(span.count - 1) < extent)
        };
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

    fn grain(&self) -> Vec<u64> {
        let dataset = &self.dataset;
        let grain = match dataset.handle.layout() {
            Layout::Chunked(chunking) => Some(chunking.shape.clone()),
            Layout::Virtual => match dataset.route(&dataset.state.read()) {
                Ok(Route::Virtual(route)) => route.grain(dataset),
                _ => None,
            },
            _ => None,
        };
        grain.filter(|grain| grain.len() == self.shape.len() && !grain.contains(&0)).unwrap_or(vec![
            1;
            self.shape
                .len()
        ])
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.dataset.read(slab, out, keep)
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        self.dataset.expect(slab, room);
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

/// Fills `out` with copies of `element`.
fn repeat(element: &[u8], out: &mut [u8]) {
    let Some(first) = out.get_mut(..element.len()) else { return };
    first.copy_from_slice(element);
    let mut done = element.len();
    while done < out.len() {
        let more = done.min(out.len() - done);
        out.copy_within(..more, done);
        done += more;
    }
}
