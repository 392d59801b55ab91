//! A step learns only that its question was answered with no. This keeps the reason, to report in its place.

use parking_lot::Mutex;

use super::error::Result;
use crate::repository;

#[derive(Default)]
pub(super) struct DeclineReason {
    reason: Mutex<Option<anyhow::Error>>,
}

impl DeclineReason {
    /// Returns whether consent was given, and keeps the reason if it was not.
    pub(super) fn accepts(&self, consent: anyhow::Result<()>) -> bool {
        let mut reason = self.reason.lock();
        *reason = consent.err();
        reason.is_none()
    }

    /// Passes on the step's result, with the reason if the step gave up for want of consent.
    /// A restore may also go on without consent, and then its own report counts.
    pub(super) fn explain<T>(self, result: repository::Result<T>) -> Result<T> {
        if let Err(repository::Error::Declined(_)) = &result
            && let Some(reason) = self.reason.into_inner()
        {
            return Err(reason.into());
        }
        Ok(result?)
    }
}
