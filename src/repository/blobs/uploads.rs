//! The queue between the threads that encode and the runtime that uploads. It is bounded in bytes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::level::LevelTuner;
use super::scheduler::{Part, UploadScheduler};
use crate::repository::{Error, Result};
use crate::store::{Profile, RUNTIME};

/// The queue's budget, in blocks. Those for a remote store are larger.
const REMOTE_BLOCKS: usize = 4;
const LOCAL_BLOCKS: usize = 12;

pub(in crate::repository) struct Uploads {
    /// How many bytes the uploads under way may hold together.
    budget: usize,
    /// What the smallest upload counts for, which bounds how many small ones are under way.
    least_weight: usize,
    shared: Arc<Shared>,
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    weight: usize,
    scheduler: UploadScheduler,
    tuner: LevelTuner,
    /// The first failure, which every later upload fails with.
    failure: Option<Error>,
}

/// A part's place on the link. Drop it as soon as the part is sent.
pub(super) struct SendPermit {
    shared: Arc<Shared>,
    part: Part,
    started: Instant,
}

impl Drop for SendPermit {
    fn drop(&mut self) {
        self.shared.queue.lock().scheduler.finish(self.part, self.started.elapsed());
        self.shared.changed.notify_all();
    }
}

impl Uploads {
    pub(crate) fn new(profile: Profile) -> Self {
        let blocks = if profile.remote { REMOTE_BLOCKS } else { LOCAL_BLOCKS };
        let budget = blocks * profile.block_size;
        let tuner = LevelTuner::new(profile, Instant::now());
        let queue = Queue { weight: 0, scheduler: UploadScheduler::new(budget), tuner, failure: None };
        Self {
            budget,
            least_weight: budget / profile.small_requests.max(LOCAL_BLOCKS),
            shared: Arc::new(Shared { queue: Mutex::new(queue), changed: Condvar::new() }),
        }
    }

    /// Waits for room for `memory` bytes, then runs `upload` in the background.
    pub(crate) fn submit(&self, memory: usize, upload: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let weight = memory.clamp(self.least_weight, self.budget);
        let mut queue = self.shared.queue.lock();
        while queue.failure.is_none() && queue.weight + weight > self.budget {
            self.shared.changed.wait(&mut queue);
        }
        queue.check()?;
        queue.weight += weight;
        drop(queue);
        self.spawn(weight, upload);
        Ok(())
    }

    /// As `submit`, for a part of a blob that may be long. It also waits until the link admits the part.
    pub(super) fn submit_part(
        &self,
        memory: usize,
        part: Part,
        upload: impl FnOnce(SendPermit) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let weight = memory.clamp(self.least_weight, self.budget);
        let mut queue = self.shared.queue.lock();
        let bytes_in_flight = queue.scheduler.bytes_in_flight();
        queue.tuner.begin_wait(Instant::now());
        queue.scheduler.enqueue(part);
        loop {
            if let Err(error) = queue.check() {
                queue.scheduler.withdraw(part);
                return Err(error);
            }
            if queue.weight + weight <= self.budget && queue.scheduler.admits(part) {
                break;
            }
            self.shared.changed.wait(&mut queue);
        }
        queue.weight += weight;
        queue.scheduler.start(part);
        queue.tuner.end_wait(bytes_in_flight, Instant::now());
        drop(queue);
        // Others may have been waiting only for this part to go first.
        self.shared.changed.notify_all();
        let permit = SendPermit { shared: self.shared.clone(), part, started: Instant::now() };
        self.spawn(weight, move || upload(permit));
        Ok(())
    }

    /// The highest level at which the encoders are expected to keep the store busy.
    pub(super) fn affordable_level(&self) -> i32 {
        self.shared.queue.lock().tuner.level()
    }

    fn spawn(&self, weight: usize, upload: impl FnOnce() -> Result<()> + Send + 'static) {
        let shared = self.shared.clone();
        RUNTIME.spawn_blocking(move || {
            // A panic must not leave the submitter waiting for ever.
            let outcome = match catch_unwind(AssertUnwindSafe(upload)) {
                Ok(outcome) => outcome,
                Err(_) => Err(Error::Local("an upload panicked".to_owned())),
            };
            let mut queue = shared.queue.lock();
            if let Err(error) = outcome {
                queue.failure.get_or_insert(error);
            }
            queue.weight -= weight;
            shared.changed.notify_all();
        });
    }

    /// Waits until no upload is under way, and returns the first failure.
    pub(crate) fn wait(&self) -> Result<()> {
        let mut queue = self.shared.queue.lock();
        while queue.weight > 0 {
            self.shared.changed.wait(&mut queue);
        }
        queue.check()
    }
}

impl Queue {
    fn check(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }
}
