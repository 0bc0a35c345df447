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
    /// The size, and the ETag or else the time. Azure's listings leave out an ETag's quotes.
    pub fn essence(&self) -> (u64, Result<&str, SystemTime>) {
        (self.len, self.etag.as_deref().map(|etag| etag.trim_matches('"')).ok_or(self.modified))
    }

    /// For `If-Match`, which a weak ETag never satisfies.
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
    /// Asks for the next page.
    pub next: Option<String>,
}

/// Each method makes one attempt.
#[async_trait]
pub trait Store: Send + Sync {
    /// With `pin`, the server is asked to refuse any other version. The caller checks the reply's too.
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
