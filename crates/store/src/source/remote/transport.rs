//! Sending one HTTP request: the clients, their threads and the counters. All requests pass through here,
//! `object_store`'s too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use http::header::{ACCEPT_ENCODING, HeaderValue};
use object_store::client::{HttpRequest, HttpResponse, HttpService};
use tokio::runtime::Runtime;

use super::credentials::{is_loopback, variable};
use super::failure::Failure;
use super::throttle::Throttle;
use h5fs_base::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence, before an answer or within it. A slow answer that keeps coming never times out.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// A machine's own metadata service answers at once if it is there at all.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// S3 closes a connection that has been idle for about 20 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Each thread decrypts over a gigabyte a second.
const MAX_THREADS: usize = 4;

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
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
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
    /// Plain HTTP to this machine. A proxy would see its secrets.
    Loopback,
    /// For a token. In plain HTTP it goes to this machine's metadata service, which no proxy must see. In HTTPS it
    /// goes to a public service such as AWS's STS, and so takes the usual route.
    Metadata,
}

fn client(route: Route, is_secure: bool) -> std::result::Result<&'static reqwest::Client, Failure> {
    type Built = std::result::Result<reqwest::Client, Failure>;
    static CLIENTS: [OnceLock<Built>; 4] = [const { OnceLock::new() }; 4];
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
            Route::Loopback => builder.tls_certs_only([]).no_proxy(),
            Route::Metadata => {
                builder.tls_certs_only([]).no_proxy().connect_timeout(METADATA_CONNECT_TIMEOUT)
            }
        };
        builder.build().map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            Failure::Other(format!("cannot set up TLS: {cause}"))
        })
    };
    CLIENTS[if is_secure { 3 } else { route as usize }].get_or_init(build).as_ref().map_err(Failure::clone)
}

fn extra_certificates() -> std::result::Result<Vec<reqwest::Certificate>, Failure> {
    let Some(path) = variable("AWS_CA_BUNDLE") else { return Ok(Vec::new()) };
    let bundle = std::fs::read(&path).ok().and_then(|text| reqwest::Certificate::from_pem_bundle(&text).ok());
    bundle.ok_or_else(|| Failure::Other(format!("AWS_CA_BUNDLE: cannot read certificates from {path}")))
}

/// Sends one request, once the host's rate limit allows it. The response may have any status.
pub async fn send(mut request: HttpRequest, route: Route) -> std::result::Result<HttpResponse, Failure> {
    let uri = request.uri();
    let route =
        if route == Route::Usual && uri.host().is_some_and(is_loopback) { Route::Loopback } else { route };
    let (client, throttle) = (client(route, uri.scheme_str() == Some("https"))?, Throttle::of(uri));
    request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    throttle.admit().await;
    REQUESTS.fetch_add(1, Relaxed);
    let response = client.call(request).await.map_err(|error| Failure::within(&error))?;
    throttle.note(response.status(), response.headers());
    Ok(response)
}
