//! What lies at a URL: an object, a folder or nothing.
//!
//! An object is found by asking for its first bytes. That saves the round trip of a HEAD request, which signed
//! URLs refuse anyway.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;

use super::address::{Address, is_url};
use super::failure::{Failure, persist};
use super::fresh::{Answer, Fresh, LIFETIME};
use super::object::{FIRST_BYTES, Object, receive};
use super::store::{self, Listed, Store};
use crate::error::{Error, Result};
use crate::source::fetch::BLOCK;

/// How many places are cached. Each takes about a kilobyte.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

static PLACES: LazyLock<Mutex<LruCache<Address, Arc<Place>>>> =
    LazyLock::new(|| Mutex::new(LruCache::sparse(REMEMBERED)));

#[derive(Clone)]
pub enum Found {
    Object(Arc<Object>),
    Folder,
}

pub struct Place {
    pub(super) address: Address,
    found: Fresh<Found>,
}

/// Whether a path is the URL of a folder. It fails if nothing is there.
pub fn is_folder(path: &Path) -> Result<bool> {
    if !is_url(path) {
        return Ok(false);
    }
    let place = Place::at(path)?;
    // A web server may give an object at its root, as `https://host/?id=7` does.
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") && !place.address.key.is_empty() {
        return place.check_folder().map(|()| true);
    }
    Ok(matches!(place.find()?, Found::Folder))
}

impl Place {
    /// The place for a URL. This makes no request.
    pub fn at(path: &Path) -> Result<Arc<Self>> {
        Address::of(path).map(Self::of)
    }

    pub(super) fn of(address: Address) -> Arc<Self> {
        let make = || Arc::new(Self { address: address.clone(), found: Fresh::new(true) });
        PLACES.lock().get_or_insert(address.clone(), make).clone()
    }

    pub fn path(&self) -> PathBuf {
        self.address.path()
    }

    /// `None` for a name that no key can hold.
    pub fn child(&self, name: &[u8]) -> Option<Arc<Self>> {
        let name = str::from_utf8(name).ok().filter(|name| is_name(name))?;
        Some(Self::of(self.address.child(name)))
    }

    /// What is at this URL, as of a second ago at most unless the server is slow. An object's first block is fetched
    /// too, as the caller is about to open it.
    pub fn find(&self) -> Result<Found> {
        Ok(self.answer(BLOCK)??)
    }

    /// As [`find`](Self::find), but of an object only enough is fetched to tell its kind.
    pub fn glance(&self) -> Result<Found> {
        Ok(self.answer(FIRST_BYTES)??)
    }

    /// Starts on what [`glance`](Self::glance) will need.
    pub fn prepare(&self) {
        let _ = self.renew(LIFETIME / 2, FIRST_BYTES);
    }

    pub fn object(&self) -> Result<Arc<Object>> {
        match self.find()? {
            Found::Object(object) => Ok(object),
            Found::Folder => Err(Error::invalid("is a directory")),
        }
    }

    /// The object that was last seen here. This makes no request.
    pub fn last_object(&self) -> Option<Arc<Object>> {
        if let Ok(Found::Object(object)) = self.found.last()? { Some(object) } else { None }
    }

    pub(super) fn last_answer(&self) -> Option<Answer<Found>> {
        self.found.last()
    }

    pub(super) fn answer(&self, head: u64) -> Result<Answer<Found>> {
        loop {
            self.renew(LIFETIME / 2, head)?;
            if let Some(answer) = self.found.wait()? {
                return Ok(answer);
            }
        }
    }

    /// Asks again in the background, if the answer is older than `age`.
    pub(super) fn renew(&self, age: Duration, head: u64) -> Result<()> {
        self.found.forget_if(|found| matches!(found, Found::Object(object) if object.has_changed()));
        self.found.renew(age, |known| look(self.address.clone(), known, head))
    }

    /// Updates the cached answer from a folder's listing, which can save a request.
    pub(super) fn learn(&self, listed: &Listed) {
        match (listed, self.last_object()) {
            (Listed::Folder, _) => self.found.set(Found::Folder),
            (Listed::Object(Some(version)), Some(known)) if known.is(version) => {
                self.found.set(Found::Object(known))
            }
            (Listed::Object(Some(_)), _) => self.found.forget_if(|_| true),
            (Listed::Object(None), _) => {}
        }
    }

    /// Fails unless there is a folder of this name, even if there is an object too.
    fn check_folder(&self) -> Result<()> {
        let address = self.address.clone();
        let exists = Fresh::new(false);
        exists.renew(LIFETIME, |_| async move {
            let store = store::of(&address);
            persist(|| store.has_folder(&address)).await
        })?;
        match exists.wait()?.transpose()? {
            Some(true) => Ok(()),
            _ => Err(Error::new(libc::ENOENT, "there is no such folder")),
        }
    }
}

pub(super) fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(|it: char| it == '/' || it.is_ascii_control())
}

/// Asks the server what is at `address`, and fetches a new object's first `head` bytes. An object wins over a folder of
/// the same name, unless it is empty: some tools mark folders with empty objects.
async fn look(address: Address, known: Option<Found>, head: u64) -> Answer<Found> {
    let store = store::of(&address);
    let known = if let Some(Found::Object(object)) = known { Some(object) } else { None };
    let is_bucket = address.key.is_empty() && address.scheme() != super::address::Scheme::Web;
    let object = match is_bucket {
        true => Err(Failure::Folder),
        false => persist(|| look_for_object(&store, &address, known.as_ref(), head)).await,
    };
    let may_be_folder = match &object {
        Ok(object) => object.stamp().len == 0,
        Err(Failure::Folder) if !is_bucket => return Ok(Found::Folder),
        // An index page is made as it is sent, and so has no ranges.
        Err(failure) => is_bucket || failure.is_denial() || *failure == Failure::IgnoresRanges,
    };
    if may_be_folder {
        match persist(|| store.has_folder(&address)).await {
            Ok(true) => return Ok(Found::Folder),
            Err(failure) if is_bucket || failure.may_pass() => return Err(failure),
            _ => {}
        }
    }
    object.map(Found::Object)
}

async fn look_for_object(
    store: &Arc<dyn Store>,
    address: &Address,
    known: Option<&Arc<Object>>,
    head: u64,
) -> Answer<Arc<Object>> {
    let head = if known.is_some() { 1 } else { head };
    let reply = match store.get(address, Some(0..head), None).await {
        Err(Failure::Empty) => match store.get(address, None, None).await? {
            reply if reply.version.len > 0 => return Err(Failure::IgnoresRanges),
            reply => reply,
        },
        reply => reply?,
    };
    let version = reply.version.clone();
    let mut bytes = vec![0; head.min(version.len) as usize];
    let mut done = 0;
    // A passing failure is no error here: any of the first bytes that did not arrive are fetched when they are read.
    if let Err(failure) = receive(reply, &mut bytes, &mut done).await
        && !failure.may_pass()
    {
        return Err(failure);
    }
    let made = || Arc::new(Object::new(address.clone(), store.clone(), version.clone(), &bytes[..done]));
    Ok(known.filter(|known| known.is(&version)).cloned().unwrap_or_else(made))
}
