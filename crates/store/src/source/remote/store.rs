//! What h5fs asks of a server, whatever its kind.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use url::Url;

use super::address::SafeUrl;
use super::failure::Answer;
use super::transport::Transport;
use crate::source::fetch::FetchCache;

/// A listing is held in memory. A folder with more names than this is refused.
pub const MAX_NAMES: usize = 2_000_000;
/// The most bytes in one page of a listing.
pub const MAX_PAGE: usize = 256 << 20;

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
    pub fn comparison_key(&self) -> (u64, Result<&str, SystemTime>) {
        (self.len, self.etag.as_deref().map(|etag| etag.trim_matches('"')).ok_or(self.modified))
    }

    /// The ETag, unless it is weak: a weak one never satisfies `If-Match`.
    pub fn strong_etag(&self) -> Option<&str> {
        self.etag.as_deref().filter(|etag| !etag.starts_with("W/"))
    }
}

pub struct Reply {
    pub version: Version,
    /// Whether the version tells only the second of the last change, and that second is not over. The object could
    /// then change again and keep its version.
    pub is_unsettled: bool,
    /// How many bytes the body is to have.
    pub len: u64,
    /// The range that was asked for, or its start.
    pub body: BoxStream<'static, Answer<Bytes>>,
}

#[derive(Clone, Debug)]
pub enum Child {
    Folder,
    /// A web server's index gives no version.
    Object(Option<Version>),
}

/// All names in a folder, in order.
pub type DirItems = Arc<[(Vec<u8>, Child)]>;

#[derive(Clone, Default)]
pub struct ListPage {
    /// A name may be any bytes, even none.
    pub entries: Vec<(Vec<u8>, Child)>,
    /// Whether it has the empty object by which some tools mark the folder itself.
    pub has_marker: bool,
    /// `None` on the last page.
    pub next: Option<NextPage>,
    /// The pages of a web server's index that this one links to. Some may have been read already.
    pub linked: Vec<NextPage>,
}

/// What asks for a listing's next page.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum NextPage {
    Token(String),
    /// The key to go on after, for a server that has only the first version of S3's listing.
    Marker(String),
    /// The folder's URL, and the page's.
    Link(Box<(Url, Url)>),
}

/// A web server or a bucket. Each method makes one attempt, and leaves retries to the caller.
#[async_trait]
pub trait Store: Send + Sync {
    /// Requests an object, or a range of it. With `pin`, the server is asked to refuse any other version. Not all do,
    /// so the caller checks the reply's version too.
    async fn get(&self, object: &SafeUrl, range: Option<Range<u64>>, pin: Option<&Version>) -> Answer<Reply>;

    async fn list(&self, folder: &SafeUrl, cursor: Option<NextPage>) -> Answer<ListPage>;

    async fn has_folder(&self, folder: &SafeUrl) -> Answer<bool>;

    /// Whether [`get`](Self::get) fails with `Failure::Folder` for every folder.
    fn tells_folders(&self) -> bool {
        false
    }

    /// Whether the server has shown that it counts requests, so that few and large ones are best.
    fn is_limited(&self) -> bool {
        false
    }
}

/// The store of one site, with what a request to it needs.
pub struct Origin {
    pub store: Box<dyn Store>,
    pub transport: Arc<Transport>,
    pub cache: Arc<FetchCache>,
}
