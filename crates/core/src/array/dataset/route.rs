//! The choice of route to a dataset's bytes, which `-v` shows.
//!
//! `H5Dread` reads anything, but in a worker process. The other routes read and decode in this one,
//! and are taken only for what they are known to get right.

use super::chunked::Chunked;
use super::strings::Strings;
use super::virtual_sources::Virtual;
use super::{Dataset, State};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Layout};

pub(super) const NEEDS_CONVERSION: &str = "only libhdf5 can convert its type";

/// The way in which a dataset's bytes are read.
pub(super) enum Route {
    /// `H5Dread` in a worker, and the reason for that.
    Library(&'static str),
    Contiguous {
        offset: u64,
    },
    Strings(Strings),
    Chunked(Box<Chunked>),
    Virtual(Virtual),
}

impl Route {
    fn describe(&self) -> String {
        match self {
            Self::Library(reason) => format!("through libhdf5 in a worker, as {reason}"),
            Self::Contiguous { .. } => "contiguous, straight from the file".into(),
            Self::Strings(_) => "strings, straight from the file's heap".into(),
            Self::Chunked(route) => match route.pipeline {
                Ok(_) => "chunks decoded by h5fs".into(),
                Err(reason) => format!("chunk by chunk through libhdf5 in a worker, as {reason}"),
            },
            Self::Virtual(_) => {
                "virtual, from its sources, or through libhdf5 where they need converting".into()
            }
        }
    }
}

impl Dataset {
    pub(super) fn route<'a>(&self, state: &'a State) -> Result<&'a Route> {
        let is_logged = state.route.get().is_none() && log::log_enabled!(log::Level::Debug);
        let route =
            state.route.get_or_load(|| Ok(self.choose_route(state)))?.as_ref().map_err(Error::clone)?;
        if is_logged {
            self.log_route(route.describe());
        }
        Ok(route)
    }

    fn choose_route(&self, state: &State) -> Result<Route> {
        let (handle, Some(space)) = (&self.handle, &state.space) else {
            return Ok(Route::Library("its dataspace is null"));
        };
        handle.check_chunk_size()?;
        Ok(match handle.layout() {
            Layout::Virtual => Route::Virtual(Virtual::new(self, &space.shape)?),
            // A missing file is no error yet: libhdf5 fails only the reads that need its bytes.
            Layout::External(_) => {
                self.check_storage(false).map(|()| Route::Library("its storage is external"))?
            }
            Layout::Compact => Route::Library("it is compact"),
            _ if handle.datatype().class == Class::VarText => {
                Strings::new(self, state).map_or_else(Route::Library, Route::Strings)
            }
            _ if handle.datatype().is_variable() => Route::Library("its type has a variable length"),
            Layout::Chunked(chunking) => match Chunked::new(self, state, chunking) {
                Some(route) => Route::Chunked(route.into()),
                None => Route::Library("its chunks cannot be numbered, or its fill value cannot be read"),
            },
            // After a write, libhdf5 may hold bytes that have not reached the file.
            Layout::Contiguous if state.written => Route::Library("it has been written to"),
            Layout::Contiguous => {
                match (handle.object().file().vfd(), handle.offset(), handle.conversion()) {
                    (None, ..) => Route::Library("the file is split into several"),
                    (_, None, _) => Route::Library("it has no storage in the file"),
                    (.., None) => Route::Library(NEEDS_CONVERSION),
                    (_, Some(offset), _) => Route::Contiguous { offset },
                }
            }
        })
    }

    /// The route is chosen again after each resize, and is logged only if it has changed.
    fn log_route(&self, route: String) {
        if std::mem::replace(&mut *self.logged_route.lock(), route.clone()) == route {
            return;
        }
        let (file, address) = (self.file(), self.handle.object().address);
        // Finding a path takes a walk through all groups. That is many requests to a server, and is repeated after
        // each change to the file.
        let is_cheap = !file.vfds().are_remote() && !file.first_vfd().is_written();
        let path = if is_cheap { file.path_of(address).ok().flatten() } else { None };
        let name = path.map_or_else(
            || format!("the dataset at address {}", address.0),
            |path| lossy(&path).into_owned(),
        );
        log::debug!("{}: {name}: route: {route}", file.path().display());
    }
}
