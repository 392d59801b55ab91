//! Why a command failed, in the cases that its exit code tells apart.

use std::fmt::Display;
use std::io;

use super::exit::Exit;
use crate::manifest::{InvalidManifest, SecretError};
use crate::repository;
use crate::runner::target::TargetError;
use crate::runner::{PlanError, WorkError, systemd};

pub(super) type Result<T, E = CommandError> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) enum CommandError {
    /// The command line or the manifest asks for something that makes no sense. Nothing ran.
    Usage(String),
    /// The work failed, was refused or was stopped.
    Work(WorkError),
}

impl CommandError {
    pub(super) fn usage(message: impl Display) -> Self {
        Self::Usage(format!("{message:#}"))
    }

    pub(super) fn exit(&self) -> Exit {
        match self {
            Self::Usage(_) => Exit::Usage,
            Self::Work(error) => error.outcome().into(),
        }
    }

    /// The whole chain of causes, on one line.
    pub(super) fn message(&self) -> &str {
        match self {
            Self::Usage(message) => message,
            Self::Work(error) => error.message(),
        }
    }
}

impl From<WorkError> for CommandError {
    fn from(error: WorkError) -> Self {
        Self::Work(error)
    }
}

impl From<repository::Error> for CommandError {
    fn from(error: repository::Error) -> Self {
        Self::Work(error.into())
    }
}

impl From<anyhow::Error> for CommandError {
    fn from(error: anyhow::Error) -> Self {
        Self::Work(WorkError::failed(error))
    }
}

impl From<io::Error> for CommandError {
    fn from(error: io::Error) -> Self {
        Self::Work(WorkError::failed(error))
    }
}

impl From<SecretError> for CommandError {
    fn from(error: SecretError) -> Self {
        Self::Work(error.into())
    }
}

impl From<InvalidManifest> for CommandError {
    fn from(error: InvalidManifest) -> Self {
        Self::usage(error)
    }
}

impl From<PlanError> for CommandError {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::Manifest(_) | PlanError::NothingUnattended => Self::usage(error),
            PlanError::Journal(_) => Self::Work(WorkError::failed(error)),
        }
    }
}

impl From<TargetError> for CommandError {
    fn from(error: TargetError) -> Self {
        match error {
            TargetError::UnknownRepository(unknown) => Self::usage(unknown),
            TargetError::UnknownJob(unknown) => {
                Self::Usage(format!("{unknown} (for a job that is not listed, add --repository)"))
            }
            TargetError::Siblings { repositories } => Self::Usage(format!(
                "the job has several repositories; choose one of {} with --repository",
                repositories.join(", ")
            )),
            TargetError::Ambiguous { repositories } => {
                Self::Usage(format!("choose a job with --job, or one of {} with --repository", repositories.join(", ")))
            }
        }
    }
}

impl From<systemd::Error> for CommandError {
    fn from(error: systemd::Error) -> Self {
        match error {
            systemd::Error::Plan(error) => error.into(),
            systemd::Error::NeedsEnvFile { .. } => Self::usage(error),
            systemd::Error::Unwritable(error) => error.into(),
        }
    }
}
