//! Sending one HTTP request: the clients, their threads and the counters. All requests pass through here,
//! `object_store`'s too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};
use object_store::client::{HttpRequest, HttpResponse, HttpResponseBody, HttpService};
use tokio::runtime::Runtime;

use super::credentials::variable;
use super::failure::{Failure, Refusal};
use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence, before an answer or within it. A slow answer that keeps coming never times out.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// A machine's own metadata service answers at once if it is there at all.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// S3 closes a connection that has been idle for about 20 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_ERROR_PAGE: usize = 64 << 10;
/// Each thread decrypts over a gigabyte a second.
const MOST_THREADS: usize = 4;

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static BYTES: AtomicU64 = AtomicU64::new(0);

/// How many HTTP requests have been sent, with retries and redirects.
pub fn requests() -> u64 {
    REQUESTS.load(Relaxed)
}

/// How many bytes of objects have been received, not counting listings and headers.
pub fn bytes_fetched() -> u64 {
    BYTES.load(Relaxed)
}

pub fn count_bytes(count: usize) {
    BYTES.fetch_add(count as u64, Relaxed);
}

/// Runs `work` in the background. The first call starts threads, so the process must not fork after it.
pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Ok(builder.worker_threads(threads).thread_name("network").enable_all().build()?)
    });
    RUNTIME.as_ref().map_err(Error::clone)?.spawn(work);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Through the proxy that the usual variables name, if any.
    Usual,
    /// For a token. In plain HTTP it goes to this machine's metadata service, which no proxy must see. In HTTPS it
    /// goes to a public service such as AWS's STS, and so takes the usual route.
    Metadata,
}

fn client(route: Route, is_secure: bool) -> std::result::Result<&'static reqwest::Client, Failure> {
    type Built = std::result::Result<reqwest::Client, Failure>;
    static CLIENTS: [OnceLock<Built>; 3] = [const { OnceLock::new() }; 3];
    let build = || {
        #[allow(
            deprecated,
            reason = "its fault is a lack of post-quantum key exchange; the other provider builds slowly"
        )]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        // With HTTP/2, all requests would share one connection and its speed.
        let builder = reqwest::Client::builder()
            .http1_only()
            .user_agent(concat!("h5fs/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        // Loading the system's certificates takes milliseconds, and fails where there are none.
        let builder = match route {
            _ if is_secure => builder.tls_certs_merge(extra_certificates()?),
            Route::Usual => builder.tls_certs_only([]),
            Route::Metadata => {
                builder.tls_certs_only([]).no_proxy().connect_timeout(METADATA_CONNECT_TIMEOUT)
            }
        };
        builder.build().map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            Failure::Other(format!("cannot set up TLS: {cause}"))
        })
    };
    CLIENTS[if is_secure { 2 } else { route as usize }].get_or_init(build).as_ref().map_err(Failure::clone)
}

fn extra_certificates() -> std::result::Result<Vec<reqwest::Certificate>, Failure> {
    let Some(path) = variable("AWS_CA_BUNDLE") else { return Ok(Vec::new()) };
    let bundle = std::fs::read(&path).ok().and_then(|text| reqwest::Certificate::from_pem_bundle(&text).ok());
    bundle.ok_or_else(|| Failure::Other(format!("AWS_CA_BUNDLE: cannot read certificates from {path}")))
}

/// Sends one request. Returns a success, which has the range if one was asked for, or a redirect that names its target.
/// Any other status is a failure.
pub async fn send(mut request: HttpRequest, route: Route) -> std::result::Result<HttpResponse, Failure> {
    let client = client(route, request.uri().scheme_str() == Some("https"))?;
    request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let range = text(request.headers(), "range").map(str::to_owned);
    let was_anonymous = !request.headers().contains_key(header::AUTHORIZATION)
        && request.uri().query().is_none_or(|query| query.contains("delimiter="));
    REQUESTS.fetch_add(1, Relaxed);
    let mut response = client.call(request).await.map_err(|error| Failure::within(&error))?;
    match (response.status(), range) {
        (StatusCode::OK, Some(range)) => as_partial(&mut response, &range).map(|()| response),
        (StatusCode::PRECONDITION_FAILED, _) => Err(Failure::Changed),
        (StatusCode::RANGE_NOT_SATISFIABLE, _) => Err(Failure::Empty),
        (status, _) if status.is_success() => Ok(response),
        (status, _) if status.is_redirection() && response.headers().contains_key(header::LOCATION) => {
            Ok(response)
        }
        _ => Err(refusal(response, was_anonymous).await),
    }
}

/// Turns a 200 reply to a range request into a 206, or fails if the server ignored the range. rclone's server always
/// answers with 200, and others do if the range covers the whole object.
fn as_partial(response: &mut HttpResponse, range: &str) -> std::result::Result<(), Failure> {
    let last: Option<u64> = range.strip_prefix("bytes=0-").and_then(|last| last.parse().ok());
    let serves_ranges = text(response.headers(), "accept-ranges") == Some("bytes");
    match text(response.headers(), "content-length").and_then(|len| len.parse::<u64>().ok()) {
        Some(0) => return Err(Failure::Empty),
        _ if response.headers().contains_key(header::CONTENT_RANGE) => {}
        Some(len) if serves_ranges && last >= Some(len - 1) => {
            let whole = HeaderValue::try_from(format!("bytes 0-{}/{len}", len - 1));
            response.headers_mut().insert(header::CONTENT_RANGE, whole.map_err(|_| Failure::IgnoresRanges)?);
        }
        _ => return Err(Failure::IgnoresRanges),
    }
    *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    Ok(())
}

pub async fn refusal(response: HttpResponse, was_anonymous: bool) -> Failure {
    let (parts, body) = response.into_parts();
    let is_word =
        |text: &&str| text.len() < 48 && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    let page = read_text(body, LONGEST_ERROR_PAGE).await.unwrap_or_default();
    let seconds = text(&parts.headers, "retry-after").and_then(|seconds| seconds.parse().ok());
    let region = text(&parts.headers, "x-amz-bucket-region").or_else(|| element(&page, "Region"));
    Failure::Status(Box::new(Refusal {
        status: parts.status,
        code: element(&page, "Code").filter(is_word).map(str::to_owned),
        region: region.filter(is_word).map(str::to_owned),
        retry_after: seconds.map(Duration::from_secs),
        was_anonymous,
    }))
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The text of the first XML element of that name.
pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
}

/// Fails for a body of more than `most` bytes.
pub async fn read_text(body: HttpResponseBody, most: usize) -> std::result::Result<String, Failure> {
    let mut bytes = Vec::new();
    let mut pieces = body.bytes_stream();
    while let Some(piece) = pieces.next().await {
        bytes.extend_from_slice(&piece.map_err(|error| Failure::within(&error))?);
        if bytes.len() > most {
            return Err(Failure::Other(format!("the server's page is longer than {} MiB", most >> 20)));
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
