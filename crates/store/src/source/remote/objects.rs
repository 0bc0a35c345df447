//! The objects of one generation of a volume: the one that was named, and those beside it that it links to.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::address::SafeUrl;
use super::object::{FIRST_BYTES, RemoteObject, Resolved};
use super::resource::{Resource, is_name};
use super::servers::Servers;
use crate::source::fetch::{BLOCK, Fetcher};
use crate::source::{Source, SourceState, Stamp, VfdFile};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;

/// Up to this many objects are each confirmed as often as one alone. More are confirmed less often, so that a virtual dataset with a
/// thousand sources makes no more requests.
const FEW: usize = 8;
/// The least time between two runs of `confirm`. Checking on every request would slow small reads down.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);

type Tried = (Arc<Resource>, Result<Arc<RemoteObject>>);

pub struct RemoteObjects {
    servers: Arc<Servers>,
    main: SafeUrl,
    /// Every resource that was tried, and what it held. An absent object may appear later.
    watched: Mutex<HashMap<SafeUrl, Tried>>,
    looked: Mutex<Instant>,
    state: Arc<SourceState>,
}

impl RemoteObjects {
    /// `None` if the path is no URL.
    pub fn around(servers: &Arc<Servers>, main: &Path, state: &Arc<SourceState>) -> Option<Self> {
        let main = SafeUrl::of(main).ok()?;
        Some(Self {
            servers: servers.clone(),
            main,
            watched: Mutex::default(),
            looked: Instant::now().into(),
            state: state.clone(),
        })
    }

    /// Refuses all but the main object and those in or below its folder.
    fn admit(&self, path: &Path) -> Result<SafeUrl> {
        let address = SafeUrl::of(path)?;
        if address == self.main {
            return Ok(address);
        }
        let folder = self.main.parent();
        let rule = "an object may lead only to others in or below its own folder";
        let outside = || Error::new(ErrorKind::PermissionDenied, rule);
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
    pub fn open(&self, path: &Path, may_link: Result<()>) -> Result<VfdFile> {
        let address = self.admit(path)?;
        if address != self.main {
            may_link?;
        }
        let known = self.watched.lock().get(&address).map(|(_, held)| held.clone());
        let object = known.unwrap_or_else(|| self.look_up(address))?;
        let source = Pinned { object, state: self.state.clone() };
        let superblock = source.object.superblock().map_err(|error| source.failure(error))?;
        Ok(VfdFile::new(source, superblock))
    }

    /// Starts to look for an object that is about to be opened.
    pub fn prepare(&self, path: &Path) {
        if let Ok(address) = self.admit(path)
            && !self.watched.lock().contains_key(&address)
        {
            let _ = Resource::of(&self.servers, address).renew(1, BLOCK);
        }
    }

    fn look_up(&self, address: SafeUrl) -> Result<Arc<RemoteObject>> {
        let resource = Resource::of(&self.servers, address.clone());
        let held = match resource.answer(BLOCK)? {
            Ok(Resolved::Object(object)) => Ok(object),
            Ok(Resolved::Folder) => Err(Error::invalid("is a directory")),
            Err(failure) if failure.is_denial() => Err(failure.into()),
            Err(failure) => {
                self.state.has_met_outage.store(true, Relaxed);
                let error = Error::from(failure);
                cancel::note_outage(&error.clone().about(&address));
                return Err(error);
            }
        };
        self.watched.lock().entry(address).or_insert((resource, held)).1.clone()
    }

    /// Makes sure that the objects were lately seen to be the same. If one was not, the generation is stale.
    pub fn confirm(&self) -> Result<()> {
        if self.looked.lock().elapsed() < MIN_CHECK_INTERVAL {
            return Ok(());
        }
        let watched: Vec<_> = self.watched.lock().values().cloned().collect();
        let rounds = watched.len().div_ceil(FEW) as u32;
        let is_awaited = |resource: &Resource| rounds == 1 || resource.address == self.main;
        for (resource, _) in &watched {
            resource.renew(if is_awaited(resource) { 1 } else { rounds }, FIRST_BYTES)?;
        }
        for (resource, held) in &watched {
            let now = if is_awaited(resource) {
                Some(resource.answer(FIRST_BYTES)?)
            } else {
                resource.found.last()
            };
            let has_changed = match (now, held) {
                (Some(Ok(Resolved::Object(now))), Ok(held)) => !Arc::ptr_eq(&now, held),
                (Some(Ok(Resolved::Object(_))), Err(_)) | (Some(Ok(Resolved::Folder)), Ok(_)) => true,
                (Some(Err(failure)), Ok(_)) => !failure.is_transient(),
                _ => false,
            };
            self.state.stale.fetch_or(has_changed, Relaxed);
        }
        *self.looked.lock() = Instant::now();
        Ok(())
    }
}

/// An object as a source of bytes. Finding another version makes its generation stale.
struct Pinned {
    object: Arc<RemoteObject>,
    state: Arc<SourceState>,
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

    fn version(&self) -> Stamp {
        self.object.stamp()
    }
}
