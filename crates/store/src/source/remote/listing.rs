//! The names in a folder on a server.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use super::address::SafeUrl;
use super::expiring::{Expiring, LIFETIME};
use super::failure::{Answer, Failure, persist};
use super::resource::{Resource, is_name};
use super::store::{Child, DirItems, MAX_NAMES, Origin};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::sync::Mutex;

/// How many entries are requested ahead of a program that goes through a listing, as telling each object's kind takes a
/// request.
const PREFETCHED_ENTRIES: usize = 48;

/// A bucket may give pages without a name while it skips deleted keys. After this many in a row it is given up on.
const MAX_EMPTY_PAGES: usize = 1000;

/// Whether a request can be made for a listed name.
pub fn is_addressable(name: &[u8]) -> bool {
    str::from_utf8(name).is_ok_and(is_name)
}

/// What a folder held at one time, in order of the names. A folder that has an object's name too is listed with a slash
/// at its end.
pub struct FolderContents {
    folder: Arc<Resource>,
    entries: DirItems,
    /// The positions whose resources were recently updated from the listing.
    prepared: Mutex<std::ops::Range<usize>>,
}

impl FolderContents {
    pub fn of(folder: &Arc<Resource>) -> Result<Self> {
        let Resource { servers, server, address, .. } = &**folder;
        let listing = servers.listings.lock().get_or_insert_ref(address, || Expiring::new(false)).clone();
        listing.renew(&server.transport, LIFETIME, |_| list(server.clone(), address.clone()))?;
        let entries = listing.wait(LIFETIME)?.transpose()?.unwrap_or_default();
        Ok(Self { folder: folder.clone(), entries, prepared: Mutex::default() })
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.entries.iter().map(|(name, _)| name.as_slice())
    }

    /// As [`names`](Self::names), for a caller that makes paths of them.
    pub fn addressable_names(&self) -> Result<impl Iterator<Item = &[u8]>> {
        match self.names().find(|name| !is_addressable(name)) {
            Some(name) => Err(Error::io(format!("no path can hold the name {:?}", lossy(name)))),
            None => Ok(self.names()),
        }
    }

    /// Whether this name was listed as a folder.
    pub fn is_folder(&self, name: &[u8]) -> bool {
        let found = self.entries.binary_search_by(|(other, _)| other.as_slice().cmp(name));
        found.is_ok_and(|n| matches!(self.entries[n].1, Child::Folder))
    }

    /// Returns the `n`th name, and starts background requests for it and those after it, which are about to be looked
    /// at.
    pub fn prepared_name(&self, n: usize) -> Option<&[u8]> {
        let mut prepared = self.prepared.lock();
        let start = if prepared.contains(&n) { prepared.end } else { n };
        *prepared = n.saturating_sub(PREFETCHED_ENTRIES)..(n + PREFETCHED_ENTRIES).max(start);
        for (name, child) in self.entries.iter().take(prepared.end).skip(start) {
            let Some(resource) = self.folder.child(name) else { continue };
            resource.learn(child);
            resource.prepare();
        }
        self.entries.get(n).map(|(name, _)| name.as_slice())
    }
}

async fn list(server: Arc<Origin>, folder: SafeUrl) -> Answer<DirItems> {
    let mut entries = BTreeMap::new();
    let (mut cursor, mut seen, mut empty_pages) = (None, HashSet::new(), 0);
    let mut pending = VecDeque::new();
    loop {
        let page = match persist(|| server.store.list(&folder, cursor.clone())).await {
            // This is not to pass for an absent folder.
            Err(failure) if cursor.is_some() && failure.is_denial() => {
                return Err(Failure::Other(format!("the listing breaks off: {failure}")));
            }
            page => page?,
        };
        let before = entries.len();
        page.entries.into_iter().for_each(|(name, child)| insert(&mut entries, name, child));
        if entries.len() > MAX_NAMES {
            return Err(Failure::Other(format!("the folder has more than {MAX_NAMES} names")));
        }
        empty_pages = if entries.len() == before { empty_pages + 1 } else { 0 };
        pending.extend(page.linked.into_iter().filter(|link| seen.insert(link.clone())));
        let is_circle = page.next.as_ref().is_some_and(|next| !seen.insert(next.clone()));
        let Some(next) = page.next.or_else(|| pending.pop_front()) else {
            return Ok(entries.into_iter().collect());
        };
        if is_circle || empty_pages > MAX_EMPTY_PAGES {
            return Err(Failure::other("the server's listing does not end"));
        }
        cursor = Some(next);
    }
}

fn insert(entries: &mut BTreeMap<Vec<u8>, Child>, name: Vec<u8>, child: Child) {
    let child = match (entries.remove(&name), child) {
        (Some(Child::Folder), Child::Object(version)) | (Some(Child::Object(version)), Child::Folder) => {
            // An empty object only marks the folder, and a web server has one thing at a name.
            if version.as_ref().is_some_and(|version| version.len > 0) {
                entries.insert([&name[..], b"/"].concat(), Child::Folder);
            }
            Child::Object(version)
        }
        (_, child) => child,
    };
    entries.insert(name, child);
}
