//! What h5fs asks of a server, whatever its kind.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;

use super::address::{Address, Scheme};
use super::bucket::Bucket;
use super::failure::Failure;
use super::web::Web;

/// A listing is held in memory. A folder with more names than this is refused.
pub const MOST_NAMES: usize = 2_000_000;
/// The most bytes in one page of a listing.
pub const LONGEST_PAGE: usize = 256 << 20;

/// What tells one version of an object from the next.
#[derive(Clone, Debug)]
pub struct Version {
    pub len: u64,
    pub etag: Option<String>,
    /// The epoch if the server does not say.
    pub modified: SystemTime,
}

impl Version {
    /// What versions are compared by: the size, and the ETag or else the time. The ETag's quotes are trimmed, as
    /// Azure's listings leave them out.
    pub fn essence(&self) -> (u64, Result<&str, SystemTime>) {
        (self.len, self.etag.as_deref().map(|etag| etag.trim_matches('"')).ok_or(self.modified))
    }

    /// The ETag, unless it is weak: a weak one never satisfies `If-Match`.
    pub fn strong_etag(&self) -> Option<&str> {
        self.etag.as_deref().filter(|etag| !etag.starts_with("W/"))
    }
}

pub struct Reply {
    pub version: Version,
    /// The range that was asked for, or as much of it as the object has.
    pub body: BoxStream<'static, Result<Bytes, Failure>>,
}

#[derive(Clone, Debug)]
pub enum Listed {
    Folder,
    /// A web server's index gives no version.
    Object(Option<Version>),
}

#[derive(Default)]
pub struct Page {
    pub entries: Vec<(String, Listed)>,
    /// The token that asks for the next page. `None` on the last.
    pub next: Option<String>,
}

/// A web server or a bucket. Each method makes one attempt, and leaves retries to the caller.
#[async_trait]
pub trait Store: Send + Sync {
    /// Requests an object, or a range of it. With `pin`, the server is asked to refuse any other version. Not all do,
    /// so the caller checks the reply's version too.
    async fn get(
        &self,
        object: &Address,
        range: Option<Range<u64>>,
        pin: Option<&Version>,
    ) -> Result<Reply, Failure>;

    async fn list(&self, folder: &Address, page: Option<String>) -> Result<Page, Failure>;

    async fn has_folder(&self, folder: &Address) -> Result<bool, Failure>;
}

/// The store of an address's site. This makes no request.
pub fn of(address: &Address) -> Arc<dyn Store> {
    static STORES: LazyLock<Mutex<HashMap<String, Arc<dyn Store>>>> = LazyLock::new(Mutex::default);
    let make = || -> Arc<dyn Store> {
        match address.scheme() {
            Scheme::Web => Arc::new(Web::new()),
            _ => Arc::new(Bucket::default()),
        }
    };
    STORES.lock().entry(address.site.clone()).or_insert_with(make).clone()
}
