//! The ways in which work on a repository fails, as cases that callers match.

use std::fmt::Display;
use std::io;

use super::BlobId;
use crate::clock::Stopped;
use crate::format::Malformed;
use crate::format::compression::CompressError;
use crate::store::{self, ErrorKind};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// A blob is missing or corrupt. The store answered as it should, so work can often go on without that blob.
    #[error(transparent)]
    Damage(#[from] Damage),
    /// A blob is in an offline tier, and must be rehydrated before it can be read.
    #[error("{0}")]
    Offline(String),
    /// The store failed or refused a request. That says nothing about the blob.
    #[error(transparent)]
    Store(store::Error),
    /// The user or a timeout stopped the work.
    #[error(transparent)]
    Stopped(#[from] Stopped),
    /// The work is unsafe or impossible as it was asked for. The text says why, and what to do.
    #[error("{0}")]
    Refused(String),
    /// The passphrase is wrong, is missing, or was given for a repository without encryption.
    #[error("{0}")]
    Passphrase(String),
    /// The user was asked for consent, and did not give it.
    #[error("{0}")]
    Declined(String),
    /// Something on this machine failed: the source, the target, the state folder or a temporary file.
    #[error("{0}")]
    Local(String),
}

impl Error {
    /// Whether every other blob would fail in the same way, so that there is no point in going on.
    pub(crate) fn is_fatal(&self) -> bool {
        match self {
            Self::Stopped(_) => true,
            Self::Store(error) => matches!(
                error.kind,
                ErrorKind::Denied | ErrorKind::LockLost | ErrorKind::NoContainer | ErrorKind::Transient
            ),
            _ => false,
        }
    }

    /// Whether the same work may succeed later: it was stopped, or another writer had the lock.
    pub(crate) fn is_postponement(&self) -> bool {
        match self {
            Self::Stopped(_) => true,
            Self::Store(error) => error.kind == ErrorKind::Locked,
            _ => false,
        }
    }

    /// For an archived blob that is not a chunk. Only chunks are meant to be archived.
    pub(super) fn offline_metadata(cause: impl Display) -> Self {
        Self::Offline(format!(
            "blobs that must stay online are archived, perhaps through a lifecycle rule; limit that rule to chunks/, \
             which in a rule follows the container's name or the repository's `prefix`, \
             and `arius-run restore` will offer to rehydrate them: {cause}"
        ))
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error.kind {
            ErrorKind::Stopped(stopped) => Self::Stopped(stopped),
            ErrorKind::Archived => Self::Offline(error.message),
            _ => Self::Store(error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Local(error.to_string())
    }
}

impl From<Malformed> for Error {
    /// For bytes that this program made itself. What is wrong with a stored blob is [`Damage`].
    fn from(error: Malformed) -> Self {
        Self::Local(error.to_string())
    }
}

impl From<CompressError> for Error {
    fn from(error: CompressError) -> Self {
        Self::Local(error.to_string())
    }
}

/// What is wrong with one blob.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {}", self.blob(), self.problem())]
pub(crate) enum Damage {
    Missing(BlobId),
    Corrupt { blob: BlobId, cause: String },
}

impl Damage {
    pub(crate) fn corrupt(blob: BlobId, cause: impl Display) -> Self {
        Self::Corrupt { blob, cause: cause.to_string() }
    }

    pub(crate) fn blob(&self) -> &BlobId {
        match self {
            Self::Missing(blob) | Self::Corrupt { blob, .. } => blob,
        }
    }

    /// What to do about a shard or a piece list that hides where a content is.
    pub(crate) fn advice(&self) -> &'static str {
        match self.blob() {
            BlobId::Shard(_) => "`arius-run repair` rebuilds the index",
            _ => "`arius-run check` says how to mend it",
        }
    }

    /// The words that follow the blob's name in a message.
    pub(crate) fn problem(&self) -> String {
        match self {
            Self::Missing(_) => "is missing".to_owned(),
            Self::Corrupt { cause, .. } => format!("is damaged: {cause}"),
        }
    }
}

/// Returns [`Error::Refused`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::repository::Error::Refused(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// Says what was being done when something on this machine failed.
///
/// It is not implemented for [`Error`], so a case that callers match cannot be turned into text by mistake.
pub(crate) trait Context<T>: Sized {
    fn with_context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;

    fn context(self, doing: impl Display) -> Result<T> {
        self.with_context(|| doing)
    }
}

/// The error of a library that works on this machine alone.
pub(crate) trait LocalError: Display {}

impl LocalError for io::Error {}
impl LocalError for jiff::Error {}
impl LocalError for postcard::Error {}
impl LocalError for rusqlite::Error {}
impl LocalError for serde_json::Error {}

impl<T, E: LocalError> Context<T> for Result<T, E> {
    fn with_context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| Error::Local(format!("{}: {error}", doing())))
    }
}
