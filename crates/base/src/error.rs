//! The error of every layer: an errno for the program that asked, and a cause for the log.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    errno: i32,
    /// `None` where the errno says it all, as for a name that does not exist. These are not logged.
    cause: Option<String>,
}

impl Error {
    pub fn new(errno: i32, cause: impl Into<String>) -> Self {
        Self { errno, cause: Some(cause.into()) }
    }

    /// An ordinary answer that is not worth a line in the log.
    pub fn quiet(errno: i32) -> Self {
        Self { errno, cause: None }
    }

    /// EIO: the bytes cannot be had.
    pub fn io(cause: impl Into<String>) -> Self {
        Self::new(libc::EIO, cause)
    }

    /// EINVAL: the request or the value is wrong.
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(libc::EINVAL, cause)
    }

    /// EPERM: h5fs declines, so that nothing is lost by surprise.
    pub fn refused(cause: impl Into<String>) -> Self {
        Self::new(libc::EPERM, cause)
    }

    pub fn errno(&self) -> i32 {
        self.errno
    }

    pub fn is_quiet(&self) -> bool {
        self.cause.is_none()
    }

    pub fn with_errno(self, errno: i32) -> Self {
        Self { errno, ..self }
    }

    /// Puts what the error is about in front of its cause.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.errno, format!("{subject}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.as_deref().unwrap_or(nix::errno::Errno::from_raw(self.errno).desc()))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => nix::errno::Errno::from_raw(errno).into(),
            None => Self::io(error.to_string()),
        }
    }
}

impl From<nix::errno::Errno> for Error {
    fn from(errno: nix::errno::Errno) -> Self {
        Self::new(errno as i32, errno.desc())
    }
}

/// A name or a value as text for a message. The log and the terminal escape control characters.
pub fn lossy(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
