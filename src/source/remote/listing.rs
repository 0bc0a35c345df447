//! The names in a folder on a server.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use lru::LruCache;
use parking_lot::Mutex;

use super::address::Address;
use super::failure::{Failure, persist};
use super::fresh::{Answer, Fresh, LIFETIME};
use super::place::{Place, is_name};
use super::store::{self, Listed, MOST_NAMES};
use crate::error::Result;

/// A listing is kept so that a request that is cancelled and run again need not start it anew.
const KEPT: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// How many entries are requested ahead of a program that goes through a listing, as telling each object's kind takes a
/// request.
const LOOKED_AHEAD: usize = 48;

type Entries = Arc<[(String, Listed)]>;

static LISTINGS: LazyLock<Mutex<LruCache<Address, Arc<Fresh<Entries>>>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(KEPT)));

/// What a folder held at one time, in order of the names.
pub struct Contents {
    folder: Address,
    entries: Entries,
    /// The positions whose places have lately been told what the listing says.
    prepared: Mutex<std::ops::Range<usize>>,
}

impl Contents {
    pub fn of(folder: &Place) -> Result<Self> {
        let folder = folder.address.clone();
        let listing = LISTINGS.lock().get_or_insert(folder.clone(), || Arc::new(Fresh::new(false))).clone();
        listing.renew(LIFETIME, |_| list(folder.clone()))?;
        let entries = listing.wait()?.transpose()?.unwrap_or_default();
        Ok(Self { folder, entries, prepared: Mutex::default() })
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.iter().map(|(name, _)| name.as_str())
    }

    /// Returns the `n`th name, and starts background requests for it and those after it, which are about to be looked
    /// at.
    pub fn prepared_name(&self, n: usize) -> Option<&str> {
        let mut prepared = self.prepared.lock();
        let start = if prepared.contains(&n) { prepared.end } else { n };
        *prepared = n.saturating_sub(LOOKED_AHEAD)..(n + LOOKED_AHEAD).max(start);
        for (name, listed) in self.entries.iter().take(prepared.end).skip(start) {
            let place = Place::of(self.folder.child(name));
            place.learn(listed);
            place.prepare();
        }
        self.entries.get(n).map(|(name, _)| name.as_str())
    }
}

async fn list(folder: Address) -> Answer<Entries> {
    let store = store::of(&folder);
    let mut entries = BTreeMap::new();
    let mut token = None;
    loop {
        let page = persist(|| store.list(&folder, token.clone())).await?;
        for (name, listed) in page.entries.into_iter().filter(|(name, _)| is_name(name)) {
            if name.len() > libc::NAME_MAX as usize {
                log::warn!("{} is left out, as its name is too long for a file", folder.child(&name));
                continue;
            }
            // If a name is both an object's and a folder's, only a look tells which of them wins.
            let differs =
                |known: &Listed| matches!(known, Listed::Folder) != matches!(listed, Listed::Folder);
            let listed = if entries.get(&name).is_some_and(differs) { Listed::Object(None) } else { listed };
            entries.insert(name, listed);
        }
        if entries.len() > MOST_NAMES {
            return Err(Failure::Other(format!("the folder has more than {MOST_NAMES} names")));
        }
        match page.next {
            None => return Ok(entries.into_iter().collect()),
            next if next == token => return Err(Failure::Other("the server's listing does not end".into())),
            next => token = next,
        }
    }
}
