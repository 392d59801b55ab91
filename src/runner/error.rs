//! Why work ended early, and whether that is a failure or only a postponement.

use std::fmt::Display;

use crate::clock::Stopped;
use crate::journal::Outcome;
use crate::manifest::SecretError;
use crate::repository;

#[derive(Debug)]
pub(crate) enum WorkError {
    /// The work was stopped, or another writer had the lock. Trying later may succeed.
    Postponed(String),
    Failed(String),
}

impl WorkError {
    pub(crate) fn failed(error: impl Display) -> Self {
        Self::Failed(format!("{error:#}"))
    }

    pub(crate) fn outcome(&self) -> Outcome {
        match self {
            Self::Postponed(_) => Outcome::Postponed,
            Self::Failed(_) => Outcome::Failed,
        }
    }

    /// The whole chain of causes, on one line.
    pub(crate) fn message(&self) -> &str {
        match self {
            Self::Postponed(message) | Self::Failed(message) => message,
        }
    }
}

impl From<repository::Error> for WorkError {
    fn from(error: repository::Error) -> Self {
        if error.is_postponement() { Self::Postponed(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}

impl From<SecretError> for WorkError {
    fn from(error: SecretError) -> Self {
        match error {
            SecretError::Stopped(message) => Self::Postponed(message),
            SecretError::Failed(message) => Self::Failed(message),
        }
    }
}

impl From<Stopped> for WorkError {
    fn from(stopped: Stopped) -> Self {
        Self::Postponed(stopped.to_string())
    }
}
