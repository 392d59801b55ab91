//! The queue between the threads that encode and the runtime that uploads. It is bounded in bytes.

mod link;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};

use crate::store::{self, ErrorKind, Profile, RUNTIME};
use link::Link;
pub(super) use link::Part;

pub(super) struct Uploads {
    budget: usize,
    /// What the smallest upload counts for: many small ones fit in the budget, and few large ones.
    least_weight: usize,
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    weight: usize,
    link: Link,
    /// The first failure, which ends all later uploads.
    failure: Option<store::Error>,
}

/// A part's place on the link. Drop it as soon as the part is sent.
pub(super) struct Turn {
    shared: Arc<Shared>,
    part: Part,
    started: Instant,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.shared.state.lock().link.finish(self.part, self.started.elapsed());
        self.shared.changed.notify_all();
    }
}

impl Uploads {
    pub fn new(profile: Profile) -> Self {
        let budget = if profile.remote { 4 } else { 12 } * profile.block_size;
        let state = State { weight: 0, link: Link::new(budget), failure: None };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        Self { budget, least_weight: budget / profile.small_requests.max(12), shared }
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
        self.spawn(weight, upload);
        Ok(())
    }

    /// As `submit`, for a part of a blob that may be long. It also waits until the link admits the part.
    pub fn submit_part(
        &self,
        memory: usize,
        part: Part,
        upload: impl FnOnce(Turn) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let weight = memory.clamp(self.least_weight, self.budget);
        let mut state = self.shared.state.lock();
        state.link.enqueue(part);
        self.shared.changed.wait_while(&mut state, |state| {
            let may_start = state.weight + weight <= self.budget && state.link.admits(part);
            state.failure.is_none() && !may_start
        });
        if let Err(error) = state.outcome() {
            state.link.withdraw(part);
            return Err(error);
        }
        state.weight += weight;
        state.link.start(part);
        drop(state);
        // Others may have been waiting only for this part to go first.
        self.shared.changed.notify_all();
        let turn = Turn { shared: self.shared.clone(), part, started: Instant::now() };
        self.spawn(weight, move || upload(turn));
        Ok(())
    }

    fn spawn(&self, weight: usize, upload: impl FnOnce() -> Result<()> + Send + 'static) {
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
