//! A web server. Its folders are the index pages that servers make for them.
//!
//! `object_store`'s client for HTTP is not used: it re-encodes a URL, which breaks signatures, follows a
//! redirect again for every range, and lists only by WebDAV.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{IF_MATCH, RANGE};
use lru::LruCache;
use object_store::client::{HttpRequestBody, HttpResponse};
use url::{Position, Url};

use super::address::{SafeUrl, Secrets};
use super::credentials::{IN_THE_CLEAR, Login, is_confidential, is_signed};
use super::failure::{Answer, Failure};
use super::headers::{content_length, content_range, date, is_html, text};
use super::index_page::{self, PageOrigin};
use super::response::{ExpectedRange, read_body};
use super::store::{ListPage, MAX_PAGE, NextPage, Reply, Store, Version};
use super::transport::{ClientKind, SecretPath, Transport};
use crate::source::has_hdf5_suffix;
use h5fs_base::sync::Mutex;

const MARKUP_SUFFIXES: [&str; 10] = ["asp", "aspx", "cgi", "jsp", "md", "php", "pl", "svg", "xdmf", "xml"];
const MAX_REDIRECTS: usize = 20;
const KEPT_TARGETS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub struct Web {
    transport: Arc<Transport>,
    secrets: Arc<Mutex<Secrets>>,
    login: Arc<Login>,
    /// Where objects were last found, by key.
    targets: Mutex<LruCache<String, Target>>,
    is_limited: AtomicBool,
}

#[derive(Clone)]
struct Target {
    /// Whether the object's own URL ends with a slash, as DANDI's do.
    has_slash: bool,
    /// Where that redirects to. Going straight there saves a round trip on every range.
    url: Url,
}

/// One request, wherever it is redirected to.
struct GetSpec<'a> {
    /// The URL as the user typed it, with no slash at its end.
    url: Url,
    range: Option<Range<u64>>,
    pin: Option<&'a Version>,
}

/// The response at the end of the redirects, which has yet to be checked.
struct FinalResponse {
    response: HttpResponse,
    expected: ExpectedRange,
    url: Url,
    /// Whether the original URL was requested with a slash at its end, first or on the way.
    has_slash: bool,
}

impl GetSpec<'_> {
    fn with_slash(&self) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        url
    }
}

impl FinalResponse {
    fn is_page(&self) -> bool {
        matches!(self.response.status().as_u16(), 200 | 206) && is_html(self.response.headers())
    }

    /// The folder whose index page this is. A redirect to a login page gives HTML too, but as a rule not at such a path.
    fn folder(&self) -> Option<Url> {
        let name = self.url.path().rsplit('/').next()?;
        let is_index = self.is_page() && self.has_slash && (name.is_empty() || name.starts_with("index."));
        self.url.join("./").ok().filter(|_| is_index)
    }
}

impl Web {
    pub fn new(transport: Arc<Transport>, secrets: Arc<Mutex<Secrets>>, login: Arc<Login>) -> Self {
        let targets = Mutex::new(LruCache::new(KEPT_TARGETS));
        Self { transport, secrets, login, targets, is_limited: false.into() }
    }

    /// The URL to request, with its secrets.
    fn url(&self, address: &SafeUrl) -> Answer<Url> {
        let url =
            self.secrets.lock().url(address).ok_or_else(|| Failure::other("no URL can hold this name"))?;
        let has_secret =
            url.password().is_some() || !url.username().is_empty() || url.query().is_some_and(is_signed);
        if has_secret && !is_confidential(&url) { Err(Failure::other(IN_THE_CLEAR)) } else { Ok(url) }
    }

    async fn send(&self, spec: &GetSpec<'_>, url: &Url) -> Answer<(HttpResponse, ExpectedRange)> {
        let bare = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let mut request = http::Request::get(bare);
        if let Some(range) = &spec.range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        if let Some(etag) = spec.pin.and_then(Version::strong_etag) {
            request = request.header(IF_MATCH, etag);
        }
        if url.path().trim_end_matches('/') != spec.url.path().trim_end_matches('/') {
            request = request.extension(SecretPath);
        }
        let request = request.body(HttpRequestBody::empty());
        let mut request = request.map_err(|_| Failure::other("the URL is invalid"))?;
        let mut expected = ExpectedRange::of(&request);
        expected.advice =
            self.login.authorize(&spec.url, url, request.headers_mut()).map_err(Failure::Other)?;
        let throttle = self.transport.throttle(request.uri());
        let response = self.transport.send(request, ClientKind::Usual).await?;
        self.is_limited.fetch_or(throttle.is_limited(), Relaxed);
        Ok((response, expected))
    }

    /// Asks for `start`, and follows redirects.
    async fn follow(&self, spec: &GetSpec<'_>, start: &Url) -> Answer<FinalResponse> {
        let (slashed, mut url, mut has_slash) = (spec.with_slash(), start.clone(), false);
        let mut login_guard = None;
        for _ in 0..=MAX_REDIRECTS {
            has_slash |= url.path() == slashed.path();
            let (response, expected) = self.send(spec, &url).await?;
            let location =
                text(response.headers(), "location").filter(|_| response.status().is_redirection());
            let Some(target) = location.map(|location| url.join(location).ok()) else {
                self.login.remember(&url, response.headers());
                return Ok(FinalResponse { response, expected, url, has_slash });
            };
            let target = target.filter(|target| ["https", url.scheme()].contains(&target.scheme()));
            let target =
                target.ok_or_else(|| Failure::other("the server redirects to an insecure or invalid URL"))?;
            // Concurrent logins would overwrite each other's cookies. One is made, and the others start over.
            if login_guard.is_none() && self.login.logs_in_at(&spec.url, &target) {
                login_guard = self.login.lock.try_lock().ok();
                if login_guard.is_none() {
                    (login_guard, url) = (Some(self.login.lock.lock().await), start.clone());
                    continue;
                }
            }
            self.login.remember(&url, response.headers());
            url = target;
        }
        Err(Failure::Other(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    async fn object_at(&self, spec: &GetSpec<'_>, start: &Url) -> Answer<(Reply, Target)> {
        let last = self.follow(spec, start).await?;
        if last.folder().is_some() {
            return Err(Failure::Folder);
        }
        let is_page_wanted = [".html", ".htm"].iter().any(|suffix| spec.url.path().ends_with(suffix));
        if last.is_page() && last.url.path() != start.path() && !is_page_wanted {
            return Err(Failure::WebPage);
        }
        let is_suspect = last.is_page()
            && spec.range.as_ref().is_none_or(|range| range.start == 0)
            && !may_be_markup(&spec.url);
        let FinalResponse { response, expected, url, has_slash } = last;
        let was_given_slash = has_slash && url.path() == format!("{}/", start.path());
        let target = Target { has_slash, url };
        match expected.check(response).await {
            // A folder need not have an index page.
            Err(failure)
                if was_given_slash
                    && (matches!(failure.status(), Some(403 | 404)) || failure == Failure::IgnoresRanges) =>
            {
                Err(Failure::Folder)
            }
            Ok(response) if is_suspect => Ok((unless_markup(reply(response)?).await?, target)),
            response => Ok((reply(response?)?, target)),
        }
    }

    /// Asks for an object by its own URL, and with a slash at its end if that gives nothing.
    async fn find(&self, spec: &GetSpec<'_>, has_slash: bool) -> Answer<(Reply, Target)> {
        let slashed = spec.with_slash();
        let start = if has_slash { &slashed } else { &spec.url };
        let failure = match self.object_at(spec, start).await {
            Err(failure) if *start != slashed && spec.pin.is_none() => failure,
            outcome => return outcome,
        };
        // An index page is made as it is sent, and so has no ranges.
        let may_be_folder = failure.is_denial()
            || failure == Failure::IgnoresRanges
            || (failure == Failure::WebPage && !has_hdf5_suffix(spec.url.path().as_ref()));
        if !may_be_folder {
            return Err(failure);
        }
        let is_telling = |other: &Failure| {
            // An HDF5 file has to stay absent on a server that forbids every path with a slash at its end.
            let is_withheld = other.status() == Some(401)
                || (other.status() == Some(403) && !has_hdf5_suffix(spec.url.path().as_ref()));
            other.is_transient()
                || *other == Failure::Folder
                || (failure.status() == Some(404) && is_withheld)
        };
        self.object_at(spec, &slashed)
            .await
            .map_err(|other| if is_telling(&other) { other } else { failure.clone() })
    }
}

#[async_trait]
impl Store for Web {
    async fn get(&self, object: &SafeUrl, range: Option<Range<u64>>, pin: Option<&Version>) -> Answer<Reply> {
        let spec = GetSpec { url: self.url(object)?, range, pin };
        let known = self.targets.lock().get(&object.key).cloned();
        // Only a pinned request may use the cached redirect. Any other must find out where the URL leads now.
        if let Some(target) = known.as_ref().filter(|_| pin.is_some()) {
            match self.object_at(&spec, &target.url).await {
                // The target's signature has most likely expired.
                Err(failure) if !failure.is_transient() => {}
                outcome => return outcome.map(|(reply, _)| reply),
            }
        }
        let (reply, target) = self.find(&spec, known.is_some_and(|known| known.has_slash)).await?;
        match target.url == spec.url {
            true => self.targets.lock().pop(&object.key),
            false => self.targets.lock().put(object.key.clone(), target),
        };
        Ok(reply)
    }

    async fn list(&self, folder: &SafeUrl, cursor: Option<NextPage>) -> Answer<ListPage> {
        let spec = GetSpec { url: self.url(folder)?, range: None, pin: None };
        let (known, start) = match cursor {
            Some(NextPage::Link(link)) => (Some(link.0), link.1),
            _ => (None, spec.with_slash()),
        };
        let last = self.follow(&spec, &start).await?;
        let (is_page, was_redirected) = (last.is_page(), last.url.path() != start.path());
        let folder = known.filter(|_| is_page && !was_redirected).or_else(|| last.folder());
        let (parts, body) = last.expected.check(last.response).await?.into_parts();
        let folder = folder.ok_or_else(|| match is_page {
            true => Failure::WebPage,
            false => Failure::other("the server has no index page for this folder"),
        })?;
        let name = |url: &Url| url.path().trim_end_matches('/').rsplit('/').next().map(str::to_owned);
        let is_renamed = was_redirected && name(&folder) != name(&start);
        let origin = PageOrigin {
            url: &last.url,
            folder: &folder,
            headers: &parts.headers,
            was_redirected,
            is_renamed,
        };
        index_page::parse(&read_body(body, MAX_PAGE).await?, origin)
    }

    async fn has_folder(&self, folder: &SafeUrl) -> Answer<bool> {
        let spec = GetSpec { url: self.url(folder)?, range: Some(0..1), pin: None };
        match self.object_at(&spec, &spec.with_slash()).await {
            Err(Failure::Folder) => Ok(true),
            Ok(_) | Err(Failure::Empty | Failure::IgnoresRanges) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    fn tells_folders(&self) -> bool {
        true
    }

    fn is_limited(&self) -> bool {
        self.is_limited.load(Relaxed)
    }
}

/// Whether a file of this name may well be a web page.
fn may_be_markup(url: &Url) -> bool {
    let suffix = Path::new(url.path()).extension().map(|suffix| suffix.to_string_lossy().to_lowercase());
    suffix.is_none_or(|suffix| suffix.contains("htm") || MARKUP_SUFFIXES.contains(&suffix.as_str()))
}

/// Fails if a reply that is labelled as a web page also begins like one. Some servers give that label to any file.
async fn unless_markup(mut reply: Reply) -> Answer<Reply> {
    let first = reply.body.next().await.transpose()?;
    let text = first.as_ref().map(|piece| piece.strip_prefix("\u{feff}".as_bytes()).unwrap_or(piece));
    if text.is_some_and(|text| text.trim_ascii_start().starts_with(b"<")) {
        return Err(Failure::WebPage);
    }
    Ok(Reply { body: stream::iter(first.map(Ok)).chain(reply.body).boxed(), ..reply })
}

/// `response` has been checked.
fn reply(response: HttpResponse) -> Answer<Reply> {
    let (parts, body) = response.into_parts();
    let headers = &parts.headers;
    let whole = || content_length(headers).map(|len| (0..len, len));
    let (range, len) = content_range(headers).or_else(whole).ok_or(Failure::IgnoresRanges)?;
    let modified = date(headers, "last-modified");
    let etag = text(headers, "etag").map(str::to_owned);
    let version = Version { len, etag, modified: modified.unwrap_or(SystemTime::UNIX_EPOCH) };
    // nginx makes its ETag of the time in seconds and the size.
    let seconds = version.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let counts_seconds = version.strong_etag().is_none_or(|etag| etag == format!("\"{seconds:x}-{len:x}\""));
    Ok(Reply {
        is_unsettled: counts_seconds && modified.is_some() && modified == date(headers, "date"),
        version,
        len: range.end - range.start,
        body: body.bytes_stream().map_err(|error| Failure::within(&error)).boxed(),
    })
}
