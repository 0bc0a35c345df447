//! A bucket of S3, Google Cloud Storage or Azure, through `object_store`.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ETAG, HeaderValue, LAST_MODIFIED};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{ClientOptions, Extensions, GetOptions, ObjectMeta, ObjectStore};
use parking_lot::Mutex;

use super::address::Address;
use super::credentials;
use super::failure::Failure;
use super::store::{LONGEST_PAGE, Listed, Page, Reply, Store, Version};
use super::transport::{self, Route, element};

/// The elements of a listing that hold a key, each with the name of the key's own element.
const LISTED: [(&str, &str); 4] =
    [("Contents", "Key"), ("CommonPrefixes", "Prefix"), ("Blob", "Name"), ("BlobPrefix", "Name")];

pub trait Client: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Client for T {}

#[derive(Default)]
pub struct Bucket(Mutex<State>);

#[derive(Default)]
struct State {
    client: Option<Arc<dyn Client>>,
    /// The bucket's region, once S3 has named it in a refusal.
    region: Option<String>,
}

impl Bucket {
    fn client(&self, address: &Address) -> Result<Arc<dyn Client>, Failure> {
        let State { client, region } = &mut *self.0.lock();
        match client {
            Some(client) => Ok(client.clone()),
            None => {
                let made = credentials::connect(address, region.as_deref()).map_err(Failure::Other)?;
                Ok(client.insert(made).clone())
            }
        }
    }

    /// Makes a request, and once more with a new client if the region was wrong or the credentials have expired.
    async fn ask<T, F>(&self, address: &Address, request: impl Fn(Arc<dyn Client>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let failure = match request(self.client(address)?).await {
            Ok(answer) => return Ok(answer),
            Err(error) => Failure::within(&error),
        };
        let Failure::Status(refusal) = &failure else { return Err(failure) };
        let is_elsewhere = refusal.region.is_some() && matches!(refusal.status.as_u16(), 301 | 307 | 400);
        if !is_elsewhere && refusal.code.as_deref() != Some("ExpiredToken") {
            return Err(failure);
        }
        self.start_anew(refusal.region.clone());
        request(self.client(address)?).await.map_err(|error| Failure::within(&error))
    }

    fn start_anew(&self, region: Option<String>) {
        let mut state = self.0.lock();
        state.client = None;
        state.region = region.or(state.region.take());
    }

    async fn page(
        &self,
        folder: &Address,
        page_token: Option<String>,
        max_keys: Option<usize>,
    ) -> Result<PaginatedListResult, Failure> {
        let options = PaginatedListOptions {
            delimiter: Some("/".into()),
            max_keys,
            page_token,
            extensions: marked(Subject::Listing),
            ..Default::default()
        };
        let prefix = folder.prefix();
        let (options, prefix) = (&options, Some(prefix.as_str()).filter(|prefix| !prefix.is_empty()));
        let mut page = self
            .ask(folder, |client| async move { client.list_paginated(prefix, options.clone()).await })
            .await?;
        page.page_token.take_if(|token| token.is_empty());
        Ok(page)
    }
}

fn version(meta: ObjectMeta) -> Version {
    Version { len: meta.size, etag: meta.e_tag, modified: meta.last_modified.into() }
}

#[async_trait]
impl Store for Bucket {
    async fn get(
        &self,
        object: &Address,
        range: Option<Range<u64>>,
        pin: Option<&Version>,
    ) -> Result<Reply, Failure> {
        let key = &Key::parse(&object.key).map_err(|_| {
            Failure::Other(
                "a key with a control character or with an empty name, . or .. cannot be read".into(),
            )
        })?;
        let options = &GetOptions {
            if_match: pin.and_then(Version::strong_etag).map(str::to_owned),
            range: range.map(Into::into),
            extensions: marked(Subject::Object),
            ..GetOptions::default()
        };
        let found =
            self.ask(object, |client| async move { client.get_opts(key, options.clone()).await }).await?;
        let version = version(found.meta.clone());
        Ok(Reply { version, body: found.into_stream().map_err(|error| Failure::within(&error)).boxed() })
    }

    async fn list(&self, folder: &Address, page: Option<String>) -> Result<Page, Failure> {
        let PaginatedListResult { result, page_token } = self.page(folder, page, None).await?;
        let folders = result.common_prefixes.into_iter().map(|key| (key, Listed::Folder));
        let objects = result
            .objects
            .into_iter()
            .map(|meta| (meta.location.clone(), Listed::Object(Some(version(meta)))));
        let prefix = folder.prefix();
        // This leaves out the empty object by which some tools mark the folder itself.
        let named =
            |(key, listed): (Key, Listed)| Some((key.as_ref().strip_prefix(&prefix)?.to_owned(), listed));
        Ok(Page { entries: folders.chain(objects).filter_map(named).collect(), next: page_token })
    }

    async fn has_folder(&self, folder: &Address) -> Result<bool, Failure> {
        let PaginatedListResult { result, page_token } = self.page(folder, None, Some(1)).await?;
        let has_entries =
            !result.objects.is_empty() || !result.common_prefixes.is_empty() || page_token.is_some();
        Ok(has_entries || folder.key.is_empty())
    }
}

/// What a request is for. One without this mark is `object_store`'s own, for a token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Object,
    Listing,
}

fn marked(subject: Subject) -> Extensions {
    let mut extensions = Extensions::new();
    extensions.insert(subject);
    extensions
}

/// Sends `object_store`'s requests through [`transport`].
#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Self))
    }
}

#[async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let outcome = match request.extensions().get::<Subject>().copied() {
            Some(subject) => send(request, subject).await,
            None => {
                transport::send(request, Route::Metadata).await.map_err(|it| Failure::Credentials(it.into()))
            }
        };
        outcome.map_err(|failure| HttpError::new(HttpErrorKind::Unknown, failure))
    }
}

async fn send(request: HttpRequest, subject: Subject) -> Result<HttpResponse, Failure> {
    let response = transport::send(request, Route::Usual).await?;
    // Redirects are refused, as following one would give a session token to another host.
    if response.status().is_redirection() {
        return Err(transport::refusal(response, false).await);
    }
    let (mut parts, body) = response.into_parts();
    // `object_store` fails on a header that is not ASCII, such as a file name among an object's metadata.
    let plain = parts.headers.iter().filter(|(_, value)| value.to_str().is_ok());
    parts.headers = plain.map(|(name, value)| (name.clone(), value.clone())).collect();
    // `object_store` also requires Last-Modified and ETag, which emulators and gateways may leave out. The made-up ETag
    // is weak, so it is only compared here and never sent in `If-Match`.
    let time = parts
        .headers
        .entry(LAST_MODIFIED)
        .or_insert(HeaderValue::from_static("Thu, 01 Jan 1970 00:00:00 GMT"));
    if let Ok(etag) = HeaderValue::from_bytes(&[b"W/", time.as_bytes()].concat()) {
        parts.headers.entry(ETAG).or_insert(etag);
    }
    let body = match subject {
        Subject::Object => body,
        Subject::Listing => without_odd_keys(transport::read_text(body, LONGEST_PAGE).await?).into(),
    };
    Ok(HttpResponse::from_parts(parts, body))
}

/// `object_store` refuses a whole listing for one key such as `a//b`, so those are cut out of the XML first.
fn without_odd_keys(mut xml: String) -> String {
    for (entry, name) in LISTED {
        let (start, end) = (format!("<{entry}>"), format!("</{entry}>"));
        let kept = xml.split_inclusive(&end).map(|part| {
            let Some((before, inside)) = part.split_once(&start) else { return part };
            let Some(key) = element(inside, name).filter(|key| is_odd(key)) else { return part };
            log::warn!("the key {key} is left out, as no path can hold it");
            before
        });
        xml = kept.collect();
    }
    xml
}

/// Whether no path can hold this key. `key` is XML text, in which a control character may be written as its number.
fn is_odd(key: &str) -> bool {
    let code = |rest: &str| {
        let digits = rest.split_once(';')?.0;
        digits.strip_prefix('x').map_or(digits.parse().ok(), |digits| u8::from_str_radix(digits, 16).ok())
    };
    key.starts_with('/')
        || Key::parse(key).is_err()
        || key.split("&#").skip(1).filter_map(code).any(|code| code.is_ascii_control())
}
