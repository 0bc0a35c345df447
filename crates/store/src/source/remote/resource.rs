//! What is at a URL: an object, a folder or nothing.
//!
//! An object is found by asking for its first bytes. That saves the round trip of a HEAD request, which signed
//! URLs refuse anyway.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::address::{SafeUrl, is_url};
use super::expiring::{Expiring, LIFETIME};
use super::failure::{Answer, Failure, persist};
use super::object::{FIRST_BYTES, RemoteObject, Resolved};
use super::requests::{Requests, receive, sample};
use super::servers::Servers;
use super::store::{Child, Origin, Reply, Store};
use crate::source::fetch::BLOCK;
use h5fs_base::error::{Error, Result};

/// An object that has stayed the same is asked about less often: an answer holds for this share of that time, up to a
/// limit.
const SHARE_OF_AGE: u32 = 4;
const MAX_LIFETIME: Duration = Duration::from_secs(4);
/// How long an answer holds on a server that counts requests.
const LIMITED_LIFETIME: Duration = Duration::from_secs(10);
/// How many seconds an object may take to stop changing, on a server whose versions tell only the second.
const MAX_SETTLING: u32 = 3;

pub struct Resource {
    pub(super) address: SafeUrl,
    pub(super) servers: Arc<Servers>,
    pub(super) server: Arc<Origin>,
    pub(super) found: Expiring<Resolved>,
}

/// Whether a path is the URL of a folder. It fails if nothing is there.
pub fn is_folder(servers: &Arc<Servers>, path: &Path) -> Result<bool> {
    if !is_url(path) {
        return Ok(false);
    }
    let resource = Resource::at(servers, path)?;
    // A slash at the end prefers a folder to an object of the same name. A web server's root always has one.
    let has_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/") && !resource.address.key.is_empty();
    if has_slash && resource.has_folder()? {
        return Ok(true);
    }
    Ok(matches!(resource.find()?, Resolved::Folder))
}

impl Resource {
    /// This makes no request.
    pub fn at(servers: &Arc<Servers>, path: &Path) -> Result<Arc<Self>> {
        SafeUrl::of(path).map(|address| Self::of(servers, address))
    }

    pub(super) fn of(servers: &Arc<Servers>, address: SafeUrl) -> Arc<Self> {
        let found = servers.resources.lock().get_or_insert_ref(&address, || Expiring::new(true)).clone();
        Arc::new(Self { servers: servers.clone(), server: servers.of(&address), address, found })
    }

    pub fn path(&self) -> PathBuf {
        self.address.path()
    }

    /// `None` for a name that no key can hold.
    pub fn child(&self, name: &[u8]) -> Option<Arc<Self>> {
        let name = str::from_utf8(name).ok().filter(|name| is_name(name))?;
        Some(Self::of(&self.servers, self.address.child(name)))
    }

    /// What is at this URL, as of one [lifetime](Self::lifetime) ago at most unless the server is slow. An object's first block is fetched
    /// too, as the caller is about to open it.
    pub fn find(&self) -> Result<Resolved> {
        Ok(self.answer(BLOCK)??)
    }

    /// As [`find`](Self::find), but of an object only enough is fetched to tell its kind.
    pub fn probe(&self) -> Result<Resolved> {
        Ok(self.answer(FIRST_BYTES)??)
    }

    /// Starts on what [`probe`](Self::probe) will need.
    pub fn prepare(&self) {
        let _ = self.renew(1, FIRST_BYTES);
    }

    pub fn object(&self) -> Result<Arc<RemoteObject>> {
        match self.find()? {
            Resolved::Object(object) => Ok(object),
            Resolved::Folder => Err(Error::invalid("is a directory")),
        }
    }

    /// The object that was last seen here. This makes no request.
    pub fn last_object(&self) -> Option<Arc<RemoteObject>> {
        if let Ok(Resolved::Object(object)) = self.found.last()? { Some(object) } else { None }
    }

    pub(super) fn answer(&self, head: u64) -> Result<Answer<Resolved>> {
        loop {
            self.renew(1, head)?;
            if let Some(answer) = self.found.wait(self.lifetime())? {
                return Ok(answer);
            }
        }
    }

    /// How long the present answer holds.
    fn lifetime(&self) -> Duration {
        match self.found.last() {
            Some(Err(failure)) if failure.is_transient() => LIFETIME,
            _ if self.server.store.is_limited() => LIMITED_LIFETIME,
            Some(Ok(Resolved::Object(it))) => {
                (it.found.elapsed() / SHARE_OF_AGE).clamp(LIFETIME, MAX_LIFETIME)
            }
            _ => LIFETIME,
        }
    }

    /// Asks again in the background, if the answer is close to `lifetimes` old.
    pub(super) fn renew(&self, lifetimes: u32, head: u64) -> Result<()> {
        self.found.forget_if(|found| matches!(found, Resolved::Object(object) if object.has_changed()));
        let ask = |known| look(self.server.clone(), self.address.clone(), known, head);
        self.found.renew(&self.server.transport, self.lifetime() * lifetimes * 3 / 4, ask)
    }

    /// Updates the cached answer from a folder's listing, which can save a request.
    pub(super) fn learn(&self, child: &Child) {
        match (child, self.last_object()) {
            (Child::Folder, _) => self.found.set(Resolved::Folder),
            (Child::Object(Some(version)), Some(known)) if known.is(version) => {
                self.found.set(Resolved::Object(known))
            }
            (Child::Object(Some(_)), _) => self.found.forget_if(|_| true),
            (Child::Object(None), _) => {}
        }
    }

    /// Whether there is a folder of this name, even if there is an object too.
    fn has_folder(&self) -> Result<bool> {
        let (server, address) = (self.server.clone(), self.address.clone());
        let exists = Expiring::new(false);
        exists.renew(&self.server.transport, LIFETIME, |_| async move {
            persist(|| server.store.has_folder(&address)).await
        })?;
        Ok(exists.wait(LIFETIME)?.transpose()? == Some(true))
    }
}

pub(super) fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(|it: char| it == '/' || it.is_ascii_control())
}

/// Asks the server what is at `address`, and fetches a new object's first `head` bytes. An object wins over a folder of
/// the same name, unless it is empty: some tools mark folders with empty objects.
async fn look(server: Arc<Origin>, address: SafeUrl, known: Option<Resolved>, head: u64) -> Answer<Resolved> {
    let store = &server.store;
    let known = if let Some(Resolved::Object(object)) = known { Some(object) } else { None };
    let object = persist(|| look_for_object(&server, &address, known.as_ref(), head)).await;
    let may_be_folder = match &object {
        Ok(object) => object.stamp().len == 0,
        Err(Failure::Folder) => return Ok(Resolved::Folder),
        Err(failure) => failure.is_denial(),
    };
    if may_be_folder && !store.tells_folders() {
        match persist(|| store.has_folder(&address)).await {
            Ok(true) => return Ok(Resolved::Folder),
            // A server that refuses to list has no folders.
            Err(failure) if failure.is_transient() || failure.status().is_none() => return Err(failure),
            _ => {}
        }
    }
    object.map(Resolved::Object)
}

async fn look_for_object(
    server: &Arc<Origin>,
    address: &SafeUrl,
    known: Option<&Arc<RemoteObject>>,
    head: u64,
) -> Answer<Arc<RemoteObject>> {
    let head = if known.is_some() { 1 } else { head };
    let mut reply = get_head(&*server.store, address, head).await?;
    // An unsettled version may be reused for other bytes, until it has lasted a second.
    for waited in 0.. {
        if !reply.is_unsettled || known.is_some_and(|known| known.is(&reply.version)) {
            break;
        }
        if waited == MAX_SETTLING {
            return Err(Failure::Changed);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        let earlier = std::mem::replace(&mut reply, get_head(&*server.store, address, head).await?);
        reply.is_unsettled &= earlier.version.comparison_key() != reply.version.comparison_key();
    }
    let version = reply.version.clone();
    let (mut bytes, mut rest) = (Vec::new(), 0..head);
    // A transient failure is no error here: the bytes that did not arrive are fetched when they are read.
    if let Err(failure) = receive(server, reply, &mut rest, |_, piece| bytes.extend_from_slice(piece)).await
        && !failure.is_transient()
    {
        return Err(failure);
    }
    bytes.truncate(rest.start as usize);
    let sample = sample(server, address, &version).await?;
    if let Some(known) = known.filter(|known| known.confirm(&version, sample)) {
        return Ok(known.clone());
    }
    let requests = Requests::new(address.clone(), server.clone(), version, sample);
    Ok(Arc::new(RemoteObject::new(requests, &bytes)))
}

async fn get_head(store: &dyn Store, address: &SafeUrl, len: u64) -> Answer<Reply> {
    match store.get(address, Some(0..len), None).await {
        Err(Failure::Empty) => match store.get(address, None, None).await? {
            reply if reply.version.len > 0 => Err(Failure::IgnoresRanges),
            reply => Ok(reply),
        },
        reply => reply,
    }
}
