//! Writing to a dataset and resizing it.
//!
//! Chunked data of a fixed size gathers in [`dirty`](super::dirty) chunks until it is flushed. All other data goes
//! straight to `H5Dwrite`.

use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLockWriteGuard;

use super::{Dataset, Route, State};
use crate::array::Owner;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Elements, Layout};
use h5fs_codec as codec;

impl Dataset {
    /// Fails if the data is stored elsewhere, or has filters that cannot encode or that would alter the other
    /// values in a chunk.
    pub fn check_writable(&self) -> Result<()> {
        self.writable.get_or_load(|| Ok(self.judge_writable()))?.clone()
    }

    fn judge_writable(&self) -> Result<()> {
        if matches!(self.handle.layout(), Layout::External(_) | Layout::Virtual) {
            return Err(Error::refused("its data is stored in other files or datasets"));
        }
        self.handle.check_filters().map_err(|error| error.with_kind(ErrorKind::Refused))?;
        self.handle.layout().filters().iter().try_for_each(codec::check_writable)?;
        match self.route(&self.state.read())? {
            Route::Chunked(route) => route.check_encoder(self),
            _ => Ok(()),
        }
    }

    pub(super) fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        self.handle.check_fits(data)?;
        let is_dry_run = self.is_dry_run.load(Relaxed);
        let mut state = self.state_for_writing();
        state.shape_around(slab)?;
        self.route(&state)?;
        let State { route, dirty, owner, .. } = &mut *state;
        match route.get() {
            Some(Ok(Route::Chunked(route))) if is_dry_run => dirty.dry_run(self, route, *owner, slab),
            _ if is_dry_run => Ok(()),
            Some(Ok(Route::Chunked(route))) => dirty.write(self, route, *owner, slab, data),
            _ => self.handle.write_bytes(slab, data),
        }
    }

    /// Runs `write` twice: first to find a value that does not fit or a chunk that is damaged, and only then for real.
    /// So a write that covers several regions does not fail after the first.
    pub fn write_after_dry_run(&self, write: impl Fn() -> Result<()>) -> Result<()> {
        self.is_dry_run.store(true, Relaxed);
        let checked = write();
        self.is_dry_run.store(false, Relaxed);
        checked.and_then(|()| write())
    }

    /// Locks the state for a write. The first write drops the route, since the addresses that it knows may
    /// now change.
    fn state_for_writing(&self) -> RwLockWriteGuard<'_, State> {
        let mut state = self.state.write();
        if !std::mem::replace(&mut state.written, true) {
            state.route = Default::default();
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
        (state.space, state.route, state.written) = (self.handle.space()?, Default::default(), true);
        outcome
    }

    pub fn dirty_bytes(&self) -> u64 {
        self.state.read().dirty.bytes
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
