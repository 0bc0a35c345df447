//! What one runtime knows of all servers: how to reach each, and what they have lately answered.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use lru::LruCache;

use super::address::{SafeUrl, Scheme, Secrets};
use super::azure_account::Account;
use super::bucket::Bucket;
use super::credentials::{Credentials, Login};
use super::expiring::Expiring;
use super::object::Resolved;
use super::store::{DirItems, Origin, Store};
use super::transport::Transport;
use super::web::Web;
use crate::source::fetch::FetchCache;
use h5fs_base::sync::{Mutex, MutexGuard};

/// Each resource takes about a kilobyte.
const MAX_RESOURCES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
/// A listing is kept so that a request that is cancelled and run again need not start it again.
const MAX_LISTINGS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// Background work never holds this, so that work ends when this is dropped.
pub struct Servers {
    transport: Arc<Transport>,
    cache: Arc<FetchCache>,
    credentials: Credentials,
    secrets: Arc<Mutex<Secrets>>,
    login: OnceLock<Arc<Login>>,
    by_site: Mutex<HashMap<String, Arc<Origin>>>,
    pub(super) resources: Mutex<LruCache<SafeUrl, Expiring<Resolved>>>,
    pub(super) listings: Mutex<LruCache<SafeUrl, Expiring<DirItems>>>,
}

impl Servers {
    pub(crate) fn new(cache: Arc<FetchCache>, credentials: Credentials, secrets: Secrets) -> Arc<Self> {
        Arc::new(Self {
            transport: Arc::default(),
            cache,
            credentials,
            secrets: Arc::new(secrets.into()),
            login: OnceLock::new(),
            by_site: Mutex::default(),
            resources: Mutex::new(LruCache::sparse(MAX_RESOURCES)),
            listings: Mutex::new(LruCache::sparse(MAX_LISTINGS)),
        })
    }

    /// Every request to a web server needs these, so hold them only for a moment.
    pub fn secrets(&self) -> MutexGuard<'_, Secrets> {
        self.secrets.lock()
    }

    /// How many HTTP requests have been sent, with retries and redirects.
    pub fn requests(&self) -> u64 {
        self.transport.requests.load(Relaxed)
    }

    /// How many bytes of objects have been received, not counting listings and headers.
    pub fn bytes_fetched(&self) -> u64 {
        self.transport.bytes.load(Relaxed)
    }

    /// The server of an address's site. This makes no request.
    pub(super) fn of(&self, address: &SafeUrl) -> Arc<Origin> {
        let make = || {
            let (transport, cache) = (self.transport.clone(), self.cache.clone());
            Arc::new(Origin { store: self.new_store(address), transport, cache })
        };
        self.by_site.lock().entry(address.site.clone()).or_insert_with(make).clone()
    }

    fn new_store(&self, address: &SafeUrl) -> Box<dyn Store> {
        let transport = self.transport.clone();
        if address.scheme() != Scheme::Web {
            return Box::new(Bucket::new(transport, self.credentials, None));
        }
        let root = self.secrets().url(&address.with_key(""));
        if let Some(account) = root.and_then(|root| Account::at(root, &transport, self.credentials)) {
            return Box::new(account);
        }
        let login =
            self.login.get_or_init(|| Login::new(self.credentials, self.secrets().first_url()).into());
        Box::new(Web::new(transport, self.secrets.clone(), login.clone()))
    }

    /// Ends the network's threads. Requests fail from now on.
    pub fn close(&self) {
        self.transport.close();
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.close();
    }
}
