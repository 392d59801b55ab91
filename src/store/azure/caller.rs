//! Runs the SDK's futures for blocking callers.

use std::time::Duration;

use super::failure::{ErrorMapper, Failure};
use crate::clock::Stop;
use crate::store::{Error, RUNTIME, Result};

/// How often a request under way looks at the stop signal.
const POLL: Duration = Duration::from_millis(100);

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
        RUNTIME.block_on(async {
            let mut request = std::pin::pin!(request);
            loop {
                self.stop.check_grace().map_err(Error::from)?;
                guard()?;
                if let Ok(outcome) = tokio::time::timeout(POLL, &mut request).await {
                    return outcome.map_err(|error| self.error_mapper.explain(subject, &error));
                }
            }
        })
    }
}
