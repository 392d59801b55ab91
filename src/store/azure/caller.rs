//! Runs the SDK's futures for blocking callers.

use super::failure::{ErrorMapper, Failure};
use crate::clock::Stop;
use crate::store::{Result, http};

/// Makes the requests of one operation.
pub(super) struct Caller {
    pub(super) error_mapper: ErrorMapper,
    pub(super) stop: Stop,
}

impl Caller {
    /// Waits for `request`, unless a stop's grace runs out. An error's message starts with `subject`.
    pub(super) fn call<T>(
        &self,
        subject: &str,
        request: impl Future<Output = azure_core::Result<T>>,
    ) -> Result<T, Failure> {
        self.call_while(subject, || Ok(()), request)
    }

    /// Like `call`, but the request starts, and goes on, only while `guard` succeeds.
    pub(super) fn call_while<T>(
        &self,
        subject: &str,
        guard: impl Fn() -> Result<()>,
        request: impl Future<Output = azure_core::Result<T>>,
    ) -> Result<T, Failure> {
        http::wait_while(&self.stop, guard, request)?.map_err(|error| self.error_mapper.explain(subject, &error))
    }
}
