//! Why a request failed, and trying it again.
//!
//! A failure is told in h5fs's own words. A server's page and a library's message may quote the request, and so
//! its secrets.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use http::StatusCode;
use object_store::client::{HttpError, HttpErrorKind};

use crate::error::Error;

/// The pauses double from the first to the longest, which makes about seven seconds in all.
const MOST_ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// No attempt starts later than this after the first. It leaves room for a second attempt after a time-out.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Status(Box<Refusal>),
    TimedOut,
    /// The connection could not be made, or broke.
    Connection(String),
    IgnoresRanges,
    /// A range was asked of an object without bytes.
    Empty,
    /// A web server has redirected a name to the same name with a slash.
    Folder,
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
    pub was_anonymous: bool,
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

    pub fn cut_off() -> Self {
        Self::Connection("the answer was cut off".into())
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Status(refusal) = self { Some(refusal.status.as_u16()) } else { None }
    }

    pub fn may_pass(&self) -> bool {
        match self {
            Self::TimedOut | Self::Connection(_) => true,
            Self::Credentials(failure) => failure.may_pass(),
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
        let errno = match failure.status() {
            Some(404 | 410) => libc::ENOENT,
            Some(401 | 403) => libc::EACCES,
            _ if failure == Failure::Changed => libc::ESTALE,
            _ => libc::EIO,
        };
        Self::new(errno, failure.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(refusal) => {
                write!(f, "the server says {}", refusal.status)?;
                refusal.code.iter().try_for_each(|code| write!(f, " ({code})"))?;
                let lacks_credentials = refusal.was_anonymous && matches!(refusal.status.as_u16(), 401 | 403);
                f.write_str(if lacks_credentials { "; the request had no credentials" } else { "" })
            }
            Self::TimedOut => f.write_str("the server does not answer: timed out"),
            Self::Connection(cause) => write!(f, "the connection failed: {cause}"),
            Self::IgnoresRanges => {
                f.write_str("the server ignores range requests; download the file instead")
            }
            Self::Empty => f.write_str("the object is empty"),
            Self::Folder => f.write_str("it is a folder"),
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
    since: Instant,
}

impl Attempts {
    pub fn new() -> Self {
        Self::at_most(MOST_ATTEMPTS)
    }

    pub fn at_most(most: u32) -> Self {
        Self { made: 0, most, since: Instant::now() }
    }

    /// Waits until the next attempt is due, or gives the failure back if there is to be none.
    pub async fn pause_after(&mut self, failure: Failure) -> Result<(), Failure> {
        // Requests that failed together must not come back together.
        let jitter = 0.5 + (RandomState::new().hash_one(self.made) % 512) as f64 / 1024.0;
        let mut pause = (FIRST_PAUSE * (1 << self.made)).min(LONGEST_PAUSE).mul_f64(jitter);
        if let Failure::Status(refusal) = &failure {
            pause = pause.max(refusal.retry_after.unwrap_or_default().min(2 * PATIENCE));
        }
        self.made += 1;
        if !failure.may_pass() || self.made >= self.most || self.since.elapsed() + pause > PATIENCE {
            return Err(failure);
        }
        log::debug!("{failure}; trying again in {} ms", pause.as_millis());
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

/// Repeats `attempt` for as long as its failures may pass.
pub async fn persist<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut attempts = Attempts::new();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(failure) => attempts.pause_after(failure).await?,
        }
    }
}
