//! The queue between the threads that encode and the runtime that uploads. It is bounded in bytes.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};

use crate::store::{self, ErrorKind, Profile, RUNTIME};

pub(super) struct Uploads {
    budget: usize,
    /// What the smallest upload counts for: many small ones fit in the budget, and few large ones.
    least_weight: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    weight: usize,
    /// The first failure, which ends all later uploads.
    failure: Option<store::Error>,
}

impl Uploads {
    pub fn new(profile: Profile) -> Self {
        let budget = if profile.remote { 4 } else { 12 } * profile.block_size;
        Self { budget, least_weight: budget / profile.small_requests.max(12), shared: Arc::default() }
    }

    /// Waits for room, then runs `upload` in the background. Every upload starts as soon as it is accepted.
    pub fn submit(&self, bytes: usize, upload: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let weight = bytes.clamp(self.least_weight, self.budget);
        let mut state = self.shared.state.lock();
        self.shared
            .changed
            .wait_while(&mut state, |state| state.failure.is_none() && state.weight + weight > self.budget);
        state.outcome()?;
        state.weight += weight;
        drop(state);
        let shared = self.shared.clone();
        RUNTIME.spawn_blocking(move || {
            // A panic must not leave the submitter waiting for ever.
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(upload));
            let mut state = shared.state.lock();
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("an upload panicked"))) {
                let kind = ErrorKind::of(&error).unwrap_or(ErrorKind::Other);
                state.failure.get_or_insert(store::Error { kind, message: format!("{error:#}") });
            }
            state.weight -= weight;
            shared.changed.notify_all();
        });
        Ok(())
    }

    /// Waits until no upload is under way.
    pub fn drain(&self) -> Result<()> {
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while(&mut state, |state| state.weight > 0);
        state.outcome()
    }
}

impl State {
    fn outcome(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |failure| Err(failure.into()))
    }
}
