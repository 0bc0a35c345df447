//! A bucket of S3, Google Cloud Storage or Azure, through `object_store`.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, ETAG, HeaderValue, LAST_MODIFIED};
use object_store::aws::{AmazonS3, AwsAuthorizer, AwsCredentialProvider};
use object_store::azure::MicrosoftAzure;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::gcp::GoogleCloudStorage;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{ClientOptions, Extensions, GetOptions, ObjectMeta, ObjectStore};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::address::{SafeUrl, Scheme};
use super::bucket_listing;
use super::credentials::{self, Credentials, IN_THE_CLEAR, Made, aws, azure, google};
use super::failure::{Answer, Failure};
use super::headers::{content_range, text};
use super::response::{ExpectedRange, read_body, refusal};
use super::store::{ListPage, MAX_PAGE, NextPage, Reply, Store, Version};
use super::transport::{ClientKind, Transport};
use h5fs_base::sync::Mutex;

/// What `object_store` gets in place of a listing, and takes for an empty one of any provider.
const EMPTY_LISTING: &str = "<Listing><Blobs/></Listing>";

pub trait BucketClient: ObjectStore + PaginatedListStore {
    /// For signing a request again.
    fn aws_credentials(&self) -> Option<AwsCredentialProvider> {
        None
    }
}

impl BucketClient for AmazonS3 {
    fn aws_credentials(&self) -> Option<AwsCredentialProvider> {
        Some(self.credentials().clone())
    }
}

impl BucketClient for GoogleCloudStorage {}

impl BucketClient for MicrosoftAzure {}

pub struct Bucket {
    transport: Arc<Transport>,
    credentials: Credentials,
    state: Mutex<State>,
    /// The Azure account that the URL named, with the URL's query.
    account: Option<Url>,
}

#[derive(Default)]
struct State {
    client: Option<Arc<dyn BucketClient>>,
    /// The bucket's region, once S3 has named it in a refusal.
    region: Option<String>,
}

impl Bucket {
    pub fn new(transport: Arc<Transport>, credentials: Credentials, account: Option<Url>) -> Self {
        Self { transport, credentials, state: Mutex::default(), account }
    }

    /// Builds the client if there is none, without a request.
    fn client(&self, address: &SafeUrl) -> Made<Arc<dyn BucketClient>> {
        let State { client, region } = &mut *self.state.lock();
        let (name, connector) = (address.bucket(), Connector(self.transport.clone()));
        let made: Arc<dyn BucketClient> = match (&*client, address.scheme()) {
            (Some(client), _) => client.clone(),
            (_, Scheme::Google) => Arc::new(google::connect(name, self.credentials, connector)?),
            (_, Scheme::Azure) => {
                Arc::new(azure::connect(name, self.account.as_ref(), self.credentials, connector)?)
            }
            _ => Arc::new(aws::connect(name, region.as_deref(), self.credentials, connector)?),
        };
        Ok(client.insert(made).clone())
    }

    /// Makes a request, and once more with a new client if the region was wrong or the credentials have expired.
    async fn ask<T, F>(&self, address: &SafeUrl, request: impl Fn(Arc<dyn BucketClient>) -> F) -> Answer<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let client = || self.client(address).map_err(Failure::Other);
        let failure = match request(client()?).await {
            Ok(answer) => return Ok(answer),
            Err(error) => Failure::within(&error),
        };
        let Failure::Status(refusal) = &failure else { return Err(failure) };
        let is_elsewhere = refusal.region.is_some() && matches!(refusal.status.as_u16(), 301 | 307 | 400);
        if !is_elsewhere && refusal.code.as_deref() != Some("ExpiredToken") {
            return Err(failure);
        }
        self.reset_client(refusal.region.clone());
        request(client()?).await.map_err(|error| Failure::within(&error))
    }

    fn reset_client(&self, region: Option<String>) {
        let mut state = self.state.lock();
        state.client = None;
        state.region = region.or(state.region.take());
    }

    async fn page(
        &self,
        folder: &SafeUrl,
        cursor: Option<NextPage>,
        max_keys: Option<usize>,
    ) -> Answer<ListPage> {
        let (page_token, marker) = match cursor {
            Some(NextPage::Token(token)) => (Some(token), None),
            Some(NextPage::Marker(marker)) => (None, Some(marker)),
            _ => (None, None),
        };
        let prefix = &folder.prefix();
        let request = |client: Arc<dyn BucketClient>| {
            let (marker, credentials) = (marker.clone(), client.aws_credentials());
            let options = PaginatedListOptions {
                delimiter: Some("/".into()),
                max_keys,
                page_token: page_token.clone(),
                offset: marker.clone(),
                extensions: marked(Subject::Listing { prefix: prefix.clone(), marker, credentials }),
            };
            async move { client.list_paginated(Some(prefix.as_str()).filter(|it| !it.is_empty()), options).await }
        };
        let page = self.ask(folder, request).await?.result.extensions.remove();
        page.ok_or_else(|| Failure::other("internal error: a listing was lost"))
    }
}

#[async_trait]
impl Store for Bucket {
    async fn get(&self, object: &SafeUrl, range: Option<Range<u64>>, pin: Option<&Version>) -> Answer<Reply> {
        if object.key.is_empty() {
            return self.has_folder(object).await.and(Err(Failure::Folder));
        }
        let key = &Key::parse(&object.key).map_err(|_| {
            Failure::other("a key with a control character or with an empty name, . or .. cannot be read")
        })?;
        let options = &GetOptions {
            if_match: pin.and_then(Version::strong_etag).map(str::to_owned),
            range: range.map(Into::into),
            extensions: marked(Subject::Object),
            ..GetOptions::default()
        };
        let found =
            self.ask(object, |client| async move { client.get_opts(key, options.clone()).await }).await?;
        let ObjectMeta { size: len, e_tag: etag, last_modified, .. } = found.meta.clone();
        Ok(Reply {
            version: Version { len, etag, modified: last_modified.into() },
            is_unsettled: false,
            len: found.range.end - found.range.start,
            body: found.into_stream().map_err(|error| Failure::within(&error)).boxed(),
        })
    }

    async fn list(&self, folder: &SafeUrl, cursor: Option<NextPage>) -> Answer<ListPage> {
        self.page(folder, cursor, None).await
    }

    async fn has_folder(&self, folder: &SafeUrl) -> Answer<bool> {
        let page = self.page(folder, None, Some(1)).await?;
        Ok(!page.entries.is_empty() || page.has_marker || page.next.is_some() || folder.key.is_empty())
    }
}

/// What a request is for. One without this mark is `object_store`'s own, for a token.
#[derive(Clone)]
enum Subject {
    Object,
    /// The response carries the parsed [`ListPage`] among its extensions.
    Listing {
        prefix: String,
        marker: Option<String>,
        credentials: Option<AwsCredentialProvider>,
    },
}

fn marked(subject: Subject) -> Extensions {
    let mut extensions = Extensions::new();
    extensions.insert(subject);
    extensions
}

/// Sends `object_store`'s requests through a [`Transport`].
#[derive(Clone)]
pub struct Connector(Arc<Transport>);

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Connector {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let as_http = |failure: Failure| HttpError::new(HttpErrorKind::Unknown, failure);
        let outcome = match request.extensions().get::<Subject>().cloned() {
            Some(Subject::Object) => get_object(&self.0, request).await,
            Some(Subject::Listing { prefix, marker, credentials }) => {
                if let Some(marker) = marker {
                    add_marker(&mut request, &marker, credentials).await.map_err(as_http)?;
                }
                get_listing(&self.0, request, &prefix).await
            }
            None => get_token(&self.0, request).await.map_err(|it| Failure::Credentials(it.into())),
        };
        outcome.map_err(as_http)
    }
}

async fn get_token(transport: &Transport, request: HttpRequest) -> Answer<HttpResponse> {
    let response = transport.send(request, ClientKind::Metadata).await?;
    if response.status().is_success() { Ok(response) } else { Err(refusal(response, None).await) }
}

/// A redirect is a failure, as following one would give a session token to another host.
async fn send(transport: &Transport, request: HttpRequest) -> Answer<HttpResponse> {
    if credentials::exposes_secret(&request) {
        return Err(Failure::other(IN_THE_CLEAR));
    }
    let expected = ExpectedRange::of(&request);
    let response = transport.send(request, ClientKind::Usual).await?;
    // In an account with a hierarchical namespace, a folder is an empty blob.
    let header = |name| text(response.headers(), name);
    if header("x-ms-resource-type") == Some("directory") || header("x-ms-meta-hdi_isfolder") == Some("true") {
        return Err(Failure::Folder);
    }
    expected.check(response).await
}

async fn get_listing(transport: &Transport, request: HttpRequest, prefix: &str) -> Answer<HttpResponse> {
    let (mut parts, body) = send(transport, request).await?.into_parts();
    parts.extensions.insert(bucket_listing::parse(&read_body(body, MAX_PAGE).await?, prefix)?);
    Ok(HttpResponse::from_parts(parts, EMPTY_LISTING.to_owned().into()))
}

/// `object_store` knows only the second version of S3's listing, which has no `marker`.
async fn add_marker(
    request: &mut HttpRequest,
    marker: &str,
    credentials: Option<AwsCredentialProvider>,
) -> Answer<()> {
    let uri = format!("{}&marker={}", request.uri(), utf8_percent_encode(marker, NON_ALPHANUMERIC));
    *request.uri_mut() = uri.parse().map_err(|_| Failure::other("the listing's marker is too long"))?;
    // An anonymous client's provider would ask the metadata service.
    let Some((credentials, old)) = credentials.zip(text(request.headers(), "authorization")) else {
        return Ok(());
    };
    // The signature's scope ends with `/REGION/s3/aws4_request`.
    let region = old.split("/aws4_request").next().and_then(|scope| scope.rsplit('/').nth(1));
    let region = region.unwrap_or_default().to_owned();
    request.headers_mut().remove(AUTHORIZATION);
    let credential = credentials.get_credential().await.map_err(|error| Failure::within(&error))?;
    AwsAuthorizer::new(&credential, "s3", &region)
        .try_authorize(request, None)
        .map_err(|it| Failure::within(&it))
}

async fn get_object(transport: &Transport, request: HttpRequest) -> Answer<HttpResponse> {
    let (mut parts, body) = send(transport, request).await?.into_parts();
    // `object_store` fails on a header that is not ASCII, such as a file name among an object's metadata.
    let plain = parts.headers.iter().filter(|(_, value)| value.to_str().is_ok());
    parts.headers = plain.map(|(name, value)| (name.clone(), value.clone())).collect();
    // It also requires Content-Length, Last-Modified and ETag, which emulators and gateways may leave out. The made-up
    // ETag is weak, so it is only compared here and never sent in `If-Match`.
    if let Some((range, _)) = content_range(&parts.headers) {
        parts.headers.entry(CONTENT_LENGTH).or_insert((range.end - range.start).into());
    }
    let epoch = HeaderValue::from_static("Thu, 01 Jan 1970 00:00:00 GMT");
    let time = parts.headers.entry(LAST_MODIFIED).or_insert(epoch);
    if let Ok(etag) = HeaderValue::from_bytes(&[b"W/", time.as_bytes()].concat()) {
        parts.headers.entry(ETAG).or_insert(etag);
    }
    Ok(HttpResponse::from_parts(parts, body))
}
