//! Why a request failed, and trying it again.
//!
//! A failure is reported in h5fs's own words. A server's page and a library's message may quote the request, and so
//! its secrets.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use http::StatusCode;
use object_store::client::{HttpError, HttpErrorKind};

use super::throttle::MAX_WAIT;
use h5fs_base::error::{Error, ErrorKind};

/// The pauses double from the first to the longest, which makes about seven seconds in all.
const MAX_ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// No attempt starts later than this after the first failure. A second time-out comes later, and so is the last.
const MAX_RETRY_TIME: Duration = Duration::from_secs(12);
/// How long a 429 that names no time is waited out. It is longer than the period of a per-minute limit.
const MAX_BLIND_WAIT: Duration = Duration::from_secs(75);

/// What a request to a server gives.
pub type Answer<T> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Status(Box<Refusal>),
    TimedOut,
    /// The connection could not be made, or broke.
    Connection(String),
    IgnoresRanges,
    /// A range was asked of an object without bytes.
    Empty,
    Folder,
    /// A server has led to some page of its own, in place of the object or the folder's index.
    WebPage,
    /// The object is no longer the version that was asked for.
    Changed,
    /// A failure to get a token for the request.
    Credentials(Box<Failure>),
    /// Any other failure. Trying again would not help.
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: StatusCode,
    /// A bucket's word for the cause, such as `SignatureDoesNotMatch`.
    pub code: Option<String>,
    /// Where S3 says that the bucket is.
    pub region: Option<String>,
    pub retry_after: Option<Duration>,
    /// What the user should know about the request's credentials.
    pub advice: Option<String>,
}

impl Failure {
    /// Finds the cause in an error of `object_store` or of its HTTP client.
    pub fn within(error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |error| error.source());
        if let Some(failure) = chain().find_map(|error| error.downcast_ref::<Self>()) {
            return failure.clone();
        }
        let cause = chain().last().map(ToString::to_string).unwrap_or_default();
        match chain().find_map(|error| error.downcast_ref::<HttpError>()).map(HttpError::kind) {
            Some(HttpErrorKind::Timeout) => Self::TimedOut,
            Some(_) if cause.contains("certificate") => {
                Self::Other(format!("{cause}; SSL_CERT_FILE can name the certificates to trust"))
            }
            Some(_) => Self::Connection(cause),
            None => Self::Other(format!("the server's answer makes no sense: {cause}")),
        }
    }

    pub fn other(cause: impl Into<String>) -> Self {
        Self::Other(cause.into())
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Status(refusal) = self { Some(refusal.status.as_u16()) } else { None }
    }

    pub fn is_transient(&self) -> bool {
        match self {
            Self::TimedOut | Self::Connection(_) => true,
            Self::Credentials(failure) => failure.is_transient(),
            _ => matches!(self.status(), Some(408 | 429 | 500 | 502..)),
        }
    }

    /// Whether the server has said that it has nothing to give under this name. Without the right to list a
    /// bucket, an absent key is 403.
    pub fn is_denial(&self) -> bool {
        matches!(self.status(), Some(401 | 403 | 404 | 410))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.status() {
            Some(404 | 410) => ErrorKind::NotFound,
            Some(401 | 403) => ErrorKind::PermissionDenied,
            _ if failure == Failure::Changed => ErrorKind::Stale,
            _ => ErrorKind::Io,
        };
        Self::new(kind, failure.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(refusal) => {
                write!(f, "the server says {}", refusal.status)?;
                refusal.code.iter().try_for_each(|code| write!(f, " ({code})"))?;
                refusal.advice.iter().try_for_each(|advice| write!(f, "; {advice}"))?;
                let wait = refusal.retry_after.filter(|wait| !wait.is_zero());
                wait.iter().try_for_each(|wait| write!(f, "; try again in {} s", wait.as_secs()))
            }
            Self::TimedOut => f.write_str("the server does not answer: timed out"),
            Self::Connection(cause) => write!(f, "the connection failed: {cause}"),
            Self::IgnoresRanges => {
                f.write_str("the server ignores range requests; download the file instead")
            }
            Self::Empty => f.write_str("the object is empty"),
            Self::Folder => f.write_str("it is a folder"),
            Self::WebPage => f.write_str("the server gives a web page instead; it may want a login"),
            Self::Changed => f.write_str("the object changed while it was being read"),
            Self::Credentials(failure) => write!(f, "cannot get credentials: {failure}"),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Failure {}

/// The attempts at one request.
pub struct Attempts {
    made: u32,
    most: u32,
    failing_since: Option<Instant>,
    throttled_since: Option<Instant>,
}

impl Attempts {
    pub fn new() -> Self {
        Self::at_most(MAX_ATTEMPTS)
    }

    pub fn at_most(most: u32) -> Self {
        Self { made: 0, most, failing_since: None, throttled_since: None }
    }

    /// Waits until the next attempt is due, or gives the failure back if there is to be none.
    pub async fn pause_after(&mut self, failure: Failure) -> Answer<()> {
        // Requests that failed together must not come back together.
        let jitter = 0.5 + (RandomState::new().hash_one(self.made) % 512) as f64 / 1024.0;
        let pause = (FIRST_PAUSE * (1 << self.made.min(MAX_ATTEMPTS))).min(MAX_PAUSE).mul_f64(jitter);
        self.made += 1;
        let asked = if let Failure::Status(refusal) = &failure { refusal.retry_after } else { None };
        let asked = asked.filter(|wait| !wait.is_zero());
        // The host's throttle makes the longer wait, for all its requests at once.
        let is_due = if asked.is_some() || failure.status() == Some(429) {
            let waited = self.throttled_since.map_or(Duration::ZERO, |since| since.elapsed());
            self.throttled_since.get_or_insert_with(Instant::now);
            let is_due =
                asked.map_or(waited <= MAX_BLIND_WAIT, |wait| waited.saturating_add(wait) <= MAX_WAIT);
            // A refusal that is waited out does not use up an attempt.
            self.most += u32::from(self.most > 1);
            self.failing_since = None;
            is_due
        } else {
            self.failing_since.get_or_insert_with(Instant::now).elapsed() + pause <= MAX_RETRY_TIME
        };
        if !failure.is_transient() || self.made >= self.most || !is_due {
            return Err(failure);
        }
        log::debug!("{failure}; trying again");
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

/// Repeats `attempt` for as long as its failures are transient.
pub async fn persist<T, F: Future<Output = Answer<T>>>(mut attempt: impl FnMut() -> F) -> Answer<T> {
    let mut attempts = Attempts::new();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(failure) => attempts.pause_after(failure).await?,
        }
    }
}
