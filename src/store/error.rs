//! Every store's failures, reduced to what a caller can act on.

use std::fmt::Display;
use std::io;

use crate::clock::Stopped;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// There is no such blob.
    NotFound,
    /// The folder or container itself does not exist.
    NoContainer,
    /// A write's condition did not hold.
    Conflict,
    /// The blob is in an offline tier, or on its way out of one.
    Archived,
    /// The blob is longer than the caller or the store allows.
    TooLarge,
    /// The disk cannot give this blob's bytes: a bad sector, or a checksum of the file system's own.
    BadMedium,
    /// The credentials are wrong, or do not allow this.
    Denied,
    /// Another writer has the lock.
    Locked,
    /// We had the lock, and another writer may have had it since.
    LockLost,
    /// The call is worth trying again. A write may have landed all the same.
    Transient,
    Stopped(Stopped),
    Other,
}

/// A store's failure. Its text holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, subject: &str, cause: impl Display) -> Self {
        Self { kind, message: format!("{subject}: {cause}") }
    }

    /// The blob no longer has the ETag that the caller expected.
    pub(super) fn changed_by_another_writer(name: &str) -> Self {
        Self::new(ErrorKind::Conflict, name, "another writer has changed it")
    }

    /// Describes an I/O error. `Read` can only carry a store error inside an I/O error, so such a one is unwrapped.
    pub fn from_io(subject: &str, error: io::Error) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(store_error) => return store_error,
            Err(error) => error,
        };
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            _ => ErrorKind::Other,
        };
        Self::new(kind, subject, error)
    }
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        Self { kind: ErrorKind::Stopped(stopped), message: stopped.to_string() }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
