//! Sending one HTTP request: the clients, their threads and the counters. All requests pass through here,
//! `object_store`'s too.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::header::{ACCEPT_ENCODING, HeaderValue};
use object_store::client::{HttpRequest, HttpResponse, HttpService};
use tokio::runtime::{Builder, Handle, Runtime};

use super::credentials::{is_loopback, variable};
use super::failure::{Answer, Failure};
use super::headers::text;
use super::throttle::Throttle;
use h5fs_base::error::{Error, Result};
use h5fs_base::sync::Mutex;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence, before an answer or within it. A slow answer that keeps coming never times out.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// A machine's own metadata service answers at once if it is there at all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);
/// S3 closes a connection that has been idle for about 20 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Each thread decrypts over a gigabyte a second.
const MAX_THREADS: usize = 4;

/// How long closing waits for the threads. A lookup of a host's name cannot be interrupted.
const MAX_SHUTDOWN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Transport {
    threads: Mutex<Threads>,
    /// One for each [`ClientKind`] of plain HTTP, and then the one for HTTPS.
    clients: [OnceLock<Answer<reqwest::Client>>; 4],
    throttles: Mutex<HashMap<String, Arc<Throttle>>>,
    pub requests: AtomicU64,
    pub bytes: AtomicU64,
}

#[derive(Default)]
enum Threads {
    #[default]
    NotStarted,
    Running(Runtime),
    Closed,
}

/// Among a request's extensions, this keeps its path out of the log. A redirect may put a signature there.
#[derive(Clone)]
pub struct SecretPath;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientKind {
    /// Through the proxy that the usual variables name, if any.
    Usual,
    /// Plain HTTP to this machine. A proxy would see its secrets.
    Loopback,
    /// For a token. In plain HTTP it goes to this machine's metadata service, which no proxy must see. In HTTPS it
    /// goes to a public service such as AWS's STS, and so uses the usual proxy.
    Metadata,
}

impl Transport {
    /// Runs `work` in the background. The first call starts the threads.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let mut threads = self.threads.lock();
        if let Threads::NotStarted = *threads {
            let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
            let mut builder = Builder::new_multi_thread();
            *threads =
                Threads::Running(builder.worker_threads(count).thread_name("network").enable_all().build()?);
        }
        let Threads::Running(runtime) = &*threads else {
            return Err(Error::io("the runtime has been closed"));
        };
        runtime.spawn(work);
        Ok(())
    }

    /// Drops the work that is under way, and ends the threads.
    pub fn close(&self) {
        let threads = std::mem::replace(&mut *self.threads.lock(), Threads::Closed);
        if let Threads::Running(runtime) = threads {
            // tokio panics if asynchronous code, which the caller's may be, waits for threads.
            let wait = if Handle::try_current().is_ok() { Duration::ZERO } else { MAX_SHUTDOWN };
            runtime.shutdown_timeout(wait);
        }
    }

    pub fn throttle(&self, uri: &http::Uri) -> Arc<Throttle> {
        let host = uri.authority().map_or("", |host| host.as_str());
        self.throttles.lock().entry(host.into()).or_insert_with(|| Throttle::new(host).into()).clone()
    }

    /// Sends one request, once the host's rate limit allows it. The response may have any status.
    pub async fn send(&self, mut request: HttpRequest, kind: ClientKind) -> Answer<HttpResponse> {
        let uri = request.uri();
        let is_local = kind == ClientKind::Usual && uri.host().is_some_and(is_loopback);
        let kind = if is_local { ClientKind::Loopback } else { kind };
        let is_secure = uri.scheme_str() == Some("https");
        let client =
            self.clients[if is_secure { 3 } else { kind as usize }].get_or_init(|| client(kind, is_secure));
        let (client, throttle) = (client.as_ref().map_err(Failure::clone)?, self.throttle(uri));
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        throttle.admit().await;
        self.requests.fetch_add(1, Relaxed);
        let logged = log::log_enabled!(log::Level::Debug).then(|| (describe(&request), Instant::now()));
        let response = client.call(request).await.map_err(|error| Failure::within(&error));
        if let Some((request, sent)) = logged {
            let outcome = response.as_ref().map_or_else(Failure::to_string, |it| it.status().to_string());
            log::debug!("{request} took {:.1?}: {outcome}", sent.elapsed());
        }
        response.inspect(|response| throttle.note(response.status(), response.headers()))
    }
}

/// A request's method, URL and range, without the user, the password and the query.
fn describe(request: &HttpRequest) -> String {
    let uri = request.uri();
    let host = uri.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
    let path = if request.extensions().get::<SecretPath>().is_some() { "/..." } else { uri.path() };
    let range = text(request.headers(), "range").map_or(String::new(), |range| format!(" {range}"));
    format!("{} {}://{host}{path}{range}", request.method(), uri.scheme_str().unwrap_or_default())
}

fn client(kind: ClientKind, is_secure: bool) -> Answer<reqwest::Client> {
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
    let builder = match kind {
        _ if is_secure => builder.tls_certs_merge(extra_certificates()?),
        ClientKind::Usual => builder.tls_certs_only([]),
        ClientKind::Loopback => builder.tls_certs_only([]).no_proxy(),
        ClientKind::Metadata => builder.tls_certs_only([]).no_proxy().connect_timeout(METADATA_TIMEOUT),
    };
    builder.build().map_err(|error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
        Failure::Other(format!("cannot set up TLS: {cause}"))
    })
}

fn extra_certificates() -> Answer<Vec<reqwest::Certificate>> {
    let Some(path) = variable("AWS_CA_BUNDLE") else { return Ok(Vec::new()) };
    let bundle = std::fs::read(&path).ok().and_then(|text| reqwest::Certificate::from_pem_bundle(&text).ok());
    bundle.ok_or_else(|| Failure::Other(format!("AWS_CA_BUNDLE: cannot read certificates from {path}")))
}
