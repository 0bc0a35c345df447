//! A web server. Its folders are the index pages that servers make for them.
//!
//! `object_store`'s client for HTTP is not used: it spells a URL anew, which breaks signatures, follows a
//! redirect again for every range, and lists only by WebDAV.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::SystemTime;

use async_trait::async_trait;
use base64::Engine;
use futures_util::{StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, IF_MATCH, RANGE};
use lru::LruCache;
use object_store::client::{HttpRequestBody, HttpResponse};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::address::Address;
use super::failure::Failure;
use super::store::{LONGEST_PAGE, Listed, Page, Reply, Store, Version};
use super::transport::{self, Route, text};

const MOST_REDIRECTS: usize = 10;
const KEPT_TARGETS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub struct Web {
    /// Where objects were last redirected to, by key. Going straight there saves a round trip on every range.
    targets: Mutex<LruCache<String, Url>>,
}

/// One request, wherever it is redirected to.
struct Question<'a> {
    /// The URL as the user typed it. Its password is sent only to the same origin, never to another after a redirect.
    url: Url,
    range: Option<Range<u64>>,
    pin: Option<&'a Version>,
}

impl<'a> Question<'a> {
    fn new(address: &Address, range: Option<Range<u64>>, pin: Option<&'a Version>) -> Result<Self, Failure> {
        let url = address.url().ok_or_else(|| Failure::Other("no URL can hold this name".into()))?;
        Ok(Self { url, range, pin })
    }

    fn for_index(folder: &Address) -> Result<Self, Failure> {
        let mut question = Self::new(folder, None, None)?;
        let path = format!("{}/", question.url.path().trim_end_matches('/'));
        question.url.set_path(&path);
        Ok(question)
    }

    /// Follows redirects from `url`. Returns the answer, and the URL that gave it.
    async fn ask(&self, mut url: Url) -> Result<(HttpResponse, Url), Failure> {
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send(&url).await?;
            if !response.status().is_redirection() {
                return Ok((response, url));
            }
            let target = text(response.headers(), "location").and_then(|location| url.join(location).ok());
            url = match target {
                Some(target) if target.path() == format!("{}/", url.path()) => return Err(Failure::Folder),
                Some(target) if ["https", url.scheme()].contains(&target.scheme()) => target,
                _ => return Err(Failure::Other("the server redirects to an insecure or invalid URL".into())),
            };
        }
        Err(Failure::Other(format!("the server redirects more than {MOST_REDIRECTS} times")))
    }

    async fn send(&self, url: &Url) -> Result<HttpResponse, Failure> {
        let bare = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let mut request = http::Request::get(bare);
        if url.origin() == self.url.origin() && !self.url.username().is_empty() {
            let pair = format!("{}:{}", self.url.username(), self.url.password().unwrap_or(""));
            let pair: Vec<u8> = percent_decode_str(&pair).collect();
            let encoded = base64::engine::general_purpose::STANDARD.encode(pair);
            request = request.header(AUTHORIZATION, format!("Basic {encoded}"));
        }
        if let Some(range) = &self.range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        if let Some(etag) = self.pin.and_then(Version::strong_etag) {
            request = request.header(IF_MATCH, etag);
        }
        let request = request.body(HttpRequestBody::empty());
        transport::send(request.map_err(|_| Failure::Other("the URL is invalid".into()))?, Route::Usual).await
    }
}

impl Web {
    pub fn new() -> Self {
        Self { targets: Mutex::new(LruCache::new(KEPT_TARGETS)) }
    }
}

#[async_trait]
impl Store for Web {
    async fn get(
        &self,
        object: &Address,
        range: Option<Range<u64>>,
        pin: Option<&Version>,
    ) -> Result<Reply, Failure> {
        let question = Question::new(object, range.clone(), pin)?;
        // Only a pinned request may use the cached redirect. Any other must find out where the URL leads now.
        let target = self.targets.lock().get(&object.key).filter(|_| pin.is_some()).cloned();
        if let Some(target) = target {
            match question.ask(target).await {
                Ok((response, _)) => return reply(response, range),
                Err(failure) if failure.may_pass() => return Err(failure),
                // The target's signature has most likely expired.
                Err(_) => {}
            }
        }
        let (response, url) = question.ask(question.url.clone()).await?;
        match url == question.url {
            true => self.targets.lock().pop(&object.key),
            false => self.targets.lock().put(object.key.clone(), url),
        };
        reply(response, range)
    }

    async fn list(&self, folder: &Address, _: Option<String>) -> Result<Page, Failure> {
        let question = Question::for_index(folder)?;
        let (response, url) = question.ask(question.url.clone()).await?;
        if !is_html(&response) {
            return Err(Failure::Other("the server has no index page for this folder".into()));
        }
        let page = transport::read_text(response.into_body(), LONGEST_PAGE).await?;
        Ok(Page { entries: links(&page).filter_map(|link| entry(&url, &link)).collect(), next: None })
    }

    async fn has_folder(&self, folder: &Address) -> Result<bool, Failure> {
        let question = Question::for_index(folder)?;
        let (response, url) = question.ask(question.url.clone()).await?;
        // A redirect to a login page gives HTML too, but as a rule not at a path that ends in a slash.
        Ok(is_html(&response) && url.path().ends_with('/'))
    }
}

fn is_html(response: &HttpResponse) -> bool {
    text(response.headers(), "content-type").is_some_and(|kind| kind.contains("html"))
}

fn reply(response: HttpResponse, asked: Option<Range<u64>>) -> Result<Reply, Failure> {
    let (parts, body) = response.into_parts();
    let header = |name| text(&parts.headers, name);
    let len = match asked {
        None => header("content-length").and_then(|len| len.parse().ok()),
        Some(asked) => header("content-range").and_then(|given| {
            let len: u64 = given.rsplit_once('/')?.1.parse().ok()?;
            let last = asked.end.min(len).checked_sub(1)?;
            (given == format!("bytes {}-{last}/{len}", asked.start)).then_some(len)
        }),
    };
    let len = len.filter(|&len| len <= i64::MAX as u64);
    let len =
        len.ok_or_else(|| Failure::Other("the server answers with another range than was asked for".into()))?;
    let dates = jiff::fmt::rfc2822::DateTimeParser::new();
    let modified = header("last-modified").and_then(|date| dates.parse_timestamp(date).ok());
    let modified = modified.and_then(|time| time.try_into().ok()).unwrap_or(SystemTime::UNIX_EPOCH);
    Ok(Reply {
        version: Version { len, etag: header("etag").map(str::to_owned), modified },
        body: body.bytes_stream().map_err(|error| Failure::within(&error)).boxed(),
    })
}

/// The values of a page's `href` attributes.
fn links(page: &str) -> impl Iterator<Item = String> {
    page.split("href=").skip(1).chain(page.split("HREF=").skip(1)).filter_map(|rest| {
        let quote = rest.chars().next().filter(|quote| ['"', '\''].contains(quote))?;
        Some(rest[1..].split_once(quote)?.0.replace("&#39;", "'").replace("&#43;", "+").replace("&amp;", "&"))
    })
}

/// The name that a link leads to, if that is directly in `folder`.
fn entry(folder: &Url, link: &str) -> Option<(String, Listed)> {
    let target = folder.join(link).ok().filter(|target| target.origin() == folder.origin())?;
    let decoded = |url: &Url| percent_decode_str(url.path()).decode_utf8().ok().map(String::from);
    let path = decoded(&target)?;
    let name = path.strip_prefix(&decoded(folder)?)?;
    Some(match name.strip_suffix('/') {
        Some(name) => (name.to_owned(), Listed::Folder),
        None => (name.to_owned(), Listed::Object(None)),
    })
}
