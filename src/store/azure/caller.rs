//! Runs the SDK's futures for blocking callers.

use std::time::Duration;

use super::failure::{Failure, Wording};
use crate::clock::Stop;
use crate::store::{RUNTIME, Result};

/// How often a request under way looks at the stop signal.
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Caller {
    pub wording: Wording,
    pub stop: Stop,
}

impl Caller {
    /// Waits for `request`, unless a stop's grace runs out.
    pub fn call<T>(&self, subject: &str, request: impl Future<Output = azure_core::Result<T>>) -> Result<T, Failure> {
        self.call_while(subject, || Ok(()), request)
    }

    /// As `call`, but the request starts, and goes on, only while `guard` succeeds.
    pub fn call_while<T>(
        &self,
        subject: &str,
        guard: impl Fn() -> Result<()>,
        request: impl Future<Output = azure_core::Result<T>>,
    ) -> Result<T, Failure> {
        RUNTIME.block_on(async {
            let mut request = std::pin::pin!(request);
            loop {
                self.stop.check_grace().map_err(crate::store::Error::from)?;
                guard()?;
                if let Ok(outcome) = tokio::time::timeout(POLL, &mut request).await {
                    return outcome.map_err(|error| self.wording.explain(subject, &error));
                }
            }
        })
    }
}
