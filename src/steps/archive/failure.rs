//! Why a content could not be stored.

use std::io;

use crate::repository;
use crate::source::reading::ReadError;

pub(super) enum Failure {
    /// This one file cannot be read, and the run goes on without it.
    File(io::Error),
    Run(repository::Error),
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unreadable(error) => Self::File(error),
            ReadError::Stopped(stopped) => Self::Run(stopped.into()),
        }
    }
}

impl From<repository::Error> for Failure {
    fn from(error: repository::Error) -> Self {
        Self::Run(error)
    }
}
