//! The objects behind one state of a volume: the one that was named, and those beside it that it links to.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::address::Address;
use super::object::{FIRST_BYTES, Found, Object};
use super::place::{Place, is_name};
use super::servers::Servers;
use crate::source::fetch::{BLOCK, Fetcher};
use crate::source::{Disk, Source, Stamp, State};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;

/// Up to this many objects are each confirmed as often as one alone. More take turns, so that a virtual dataset with a
/// thousand sources makes no more requests.
const FEW: usize = 8;
/// The least time between two runs of `confirm`. Checking on every request would slow small reads down.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

type Tried = (Arc<Place>, Result<Arc<Object>>);

pub struct Objects {
    servers: Arc<Servers>,
    main: Address,
    /// Every place that was tried, and what it held. An absent object may appear later.
    watched: Mutex<HashMap<Address, Tried>>,
    looked: Mutex<Instant>,
    state: Arc<State>,
}

impl Objects {
    /// `None` if the path is no URL.
    pub fn around(servers: &Arc<Servers>, main: &Path, state: &Arc<State>) -> Option<Self> {
        let main = Address::of(main).ok()?;
        Some(Self {
            servers: servers.clone(),
            main,
            watched: Mutex::default(),
            looked: Instant::now().into(),
            state: state.clone(),
        })
    }

    /// Refuses all but the main object and those in or below its folder.
    fn admit(&self, path: &Path) -> Result<Address> {
        let address = Address::of(path)?;
        if address == self.main {
            return Ok(address);
        }
        let folder = self.main.parent();
        let outside = || {
            Error::new(
                ErrorKind::PermissionDenied,
                "an object may lead only to others in or below its own folder",
            )
        };
        let below = address.key.strip_prefix(&folder.prefix()).filter(|_| address.site == folder.site);
        let mut names = Vec::new();
        for name in below.ok_or_else(outside)?.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(names.pop().ok_or_else(outside)?),
                // Some servers take a backslash for a slash.
                _ if is_name(name) && !name.contains('\\') => names.push(name),
                _ => return Err(outside()),
            }
        }
        Ok(folder.child(&names.join("/")))
    }

    /// `may_link` says whether others than the main object may be opened.
    pub fn open(&self, path: &Path, may_link: Result<()>) -> Result<Disk> {
        let address = self.admit(path)?;
        if address != self.main {
            may_link?;
        }
        let known = self.watched.lock().get(&address).map(|(_, held)| held.clone());
        let object = known.unwrap_or_else(|| self.look_up(address))?;
        let source = Pinned { object, state: self.state.clone() };
        let superblock = source.object.superblock().map_err(|error| source.failure(error))?;
        Ok(Disk::new(source, superblock))
    }

    /// Starts to look for an object that is about to be opened.
    pub fn prepare(&self, path: &Path) {
        if let Ok(address) = self.admit(path)
            && !self.watched.lock().contains_key(&address)
        {
            let _ = Place::of(&self.servers, address).renew(1, BLOCK);
        }
    }

    fn look_up(&self, address: Address) -> Result<Arc<Object>> {
        let place = Place::of(&self.servers, address.clone());
        let held = match place.answer(BLOCK)? {
            Ok(Found::Object(object)) => Ok(object),
            Ok(Found::Folder) => Err(Error::invalid("is a directory")),
            Err(failure) if failure.is_denial() => Err(failure.into()),
            Err(failure) => {
                self.state.has_met_outage.store(true, Relaxed);
                let error = Error::from(failure);
                cancel::note_outage(&error.clone().about(&address));
                return Err(error);
            }
        };
        self.watched.lock().entry(address).or_insert((place, held)).1.clone()
    }

    /// Makes sure that the objects were lately seen to be the same. If one was not, the state is stale.
    pub fn confirm(&self) -> Result<()> {
        if self.looked.lock().elapsed() < BETWEEN_LOOKS {
            return Ok(());
        }
        let watched: Vec<_> = self.watched.lock().values().cloned().collect();
        let turns = watched.len().div_ceil(FEW) as u32;
        let is_awaited = |place: &Place| turns == 1 || place.address == self.main;
        for (place, _) in &watched {
            place.renew(if is_awaited(place) { 1 } else { turns }, FIRST_BYTES)?;
        }
        for (place, held) in &watched {
            let now = if is_awaited(place) { Some(place.answer(FIRST_BYTES)?) } else { place.last_answer() };
            let has_changed = match (now, held) {
                (Some(Ok(Found::Object(now))), Ok(held)) => !Arc::ptr_eq(&now, held),
                (Some(Ok(Found::Object(_))), Err(_)) | (Some(Ok(Found::Folder)), Ok(_)) => true,
                (Some(Err(failure)), Ok(_)) => !failure.may_pass(),
                _ => false,
            };
            self.state.stale.fetch_or(has_changed, Relaxed);
        }
        *self.looked.lock() = Instant::now();
        Ok(())
    }
}

/// An object as a source of bytes. Meeting another version ends the state that it was opened for.
struct Pinned {
    object: Arc<Object>,
    state: Arc<State>,
}

impl Pinned {
    fn failure(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Stale => self.state.stale.store(true, Relaxed),
            ErrorKind::Io => cancel::note_outage(&error),
            _ => return error,
        }
        error.with_kind(ErrorKind::Io)
    }
}

impl Source for Pinned {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        self.object.fetcher().read(offset, out).map_err(|error| self.failure(error))
    }

    fn fetcher(&self) -> Option<&Fetcher> {
        Some(self.object.fetcher())
    }

    fn len(&self) -> u64 {
        self.object.stamp().len
    }

    fn version(&self) -> Stamp {
        self.object.stamp()
    }
}
