//! The error of every layer: a kind for programs, and a cause for people.

use std::{fmt, io};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $errno:ident,)*) => {
        /// What went wrong, as far as a program can act on it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
            /// An errno that has no kind of its own.
            Os(i32),
        }

        impl ErrorKind {
            /// What a file system answers.
            pub fn errno(self) -> i32 {
                match self {
                    $(Self::$kind => libc::$errno,)*
                    Self::Os(errno) => errno,
                }
            }

            /// Where two kinds share an errno, it is the first.
            pub fn from_errno(errno: i32) -> Self {
                [$(Self::$kind),*].into_iter().find(|kind| kind.errno() == errno).unwrap_or(Self::Os(errno))
            }
        }
    };
}

kinds! {
    /// There is no such file, object or name.
    NotFound = ENOENT,
    /// The object is there, but cannot be shown in the way that the name asks for.
    Unsupported = ENOENT,
    /// The request or the value is wrong.
    InvalidInput = EINVAL,
    /// The bytes cannot be read: the file is damaged, or a disk or a server has failed.
    Io = EIO,
    /// The file has changed or been replaced since it was opened.
    Stale = ESTALE,
    /// Another program is writing the file.
    Busy = EBUSY,
    Interrupted = EINTR,
    /// A size limit is exceeded.
    TooLarge = EFBIG,
    /// The system or a server denies access.
    PermissionDenied = EACCES,
    /// h5fs declines, so that nothing is lost by surprise.
    Refused = EPERM,
    ReadOnly = EROFS,
    AlreadyExists = EEXIST,
    NotADirectory = ENOTDIR,
    IsADirectory = EISDIR,
    DirectoryNotEmpty = ENOTEMPTY,
    NameTooLong = ENAMETOOLONG,
    LinkLoop = ELOOP,
    StorageFull = ENOSPC,
    QuotaExceeded = EDQUOT,
    /// A link or a rename would lead from one HDF5 file to another.
    CrossesFiles = EXDEV,
    NoSuchAttribute = ENODATA,
    /// Text is right as far as it goes, but ends too soon.
    Incomplete = ENODATA,
    /// h5fs, or the file system below it, lacks this operation.
    NotImplemented = EOPNOTSUPP,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    /// `None` where the kind says it all, as for a name that does not exist. These are not logged.
    cause: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: Some(cause.into()) }
    }

    /// An ordinary answer that is not worth a line in the log.
    pub fn quiet(kind: ErrorKind) -> Self {
        Self { kind, cause: None }
    }

    pub fn not_found() -> Self {
        Self::quiet(ErrorKind::NotFound)
    }

    pub fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    pub fn io(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Io, cause)
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, cause)
    }

    pub fn refused(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, cause)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether a name does not exist: there is no such object, or no such view of it.
    pub fn is_absent(&self) -> bool {
        matches!(self.kind, ErrorKind::NotFound | ErrorKind::Unsupported)
    }

    pub fn is_quiet(&self) -> bool {
        self.cause.is_none()
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Puts what the error is about in front of its cause.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{subject}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.as_deref().unwrap_or(Errno::from_raw(self.kind.errno()).desc()))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => Errno::from_raw(errno).into(),
            None => Self::io(error.to_string()),
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::new(ErrorKind::from_errno(errno as i32), errno.desc())
    }
}

/// A name or a value as text for a message. The log and the terminal escape control characters.
pub fn lossy(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
