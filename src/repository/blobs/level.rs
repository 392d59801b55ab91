//! Chooses the zstd level. Under `auto` it rises while the store is the limit, and falls when the store waits for us.

use std::time::{Duration, Instant};

use crate::store::Profile;

pub(in crate::repository) const FASTEST: i32 = 1;
/// Higher levels need several times the memory, and save another 2% or so.
const HIGHEST: i32 = 9;
/// The first blocks are queued before a link shows its speed, and most links are slower than two cores at this level.
const FIRST_FOR_LINKS: i32 = 7;
const STEP: i32 = 2;
/// A level must have had this long to show its effect.
const MIN_PERIOD: Duration = Duration::from_millis(250);
/// A disk keeps the encoder waiting now and then, at each sync, without being the limit.
const WAITING_SHARE_TO_RISE: f64 = 0.5;
const WAITING_SHARE_TO_FALL: f64 = 0.05;
/// So many blocks in flight keep a link busy while the next one takes longer to fill.
const AMPLE_BLOCKS: usize = 2;

/// The manifest's `compression`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Compression {
    #[default]
    Auto,
    Level(i32),
}

/// Watches the queue of uploads.
pub(super) struct LevelTuner {
    profile: Profile,
    level: i32,
    period_start: Instant,
    /// How long, in this period, some encoder has been waiting for room in the queue.
    waited: Duration,
    waiting_encoders: usize,
    waiting_since: Instant,
}

impl LevelTuner {
    pub(super) fn new(profile: Profile, now: Instant) -> Self {
        let level = if profile.remote { FIRST_FOR_LINKS } else { FASTEST };
        Self { profile, level, period_start: now, waited: Duration::ZERO, waiting_encoders: 0, waiting_since: now }
    }

    pub(super) fn level(&self) -> i32 {
        self.level
    }

    /// An encoder has filled a block, and asks for room.
    pub(super) fn begin_wait(&mut self, now: Instant) {
        self.count_wait(now);
        self.waiting_encoders += 1;
    }

    /// It has got room. `bytes_in_flight` is how much the store still had to take when it asked.
    pub(super) fn end_wait(&mut self, bytes_in_flight: usize, now: Instant) {
        self.count_wait(now);
        self.waiting_encoders -= 1;
        let period = now.duration_since(self.period_start);
        if period < MIN_PERIOD {
            return;
        }
        let waiting_share = self.waited.div_duration_f64(period);
        let has_ample_backlog = self.profile.remote && bytes_in_flight >= AMPLE_BLOCKS * self.profile.block_size;
        let keeps_link_busy = self.profile.remote && bytes_in_flight > 0;
        if waiting_share > WAITING_SHARE_TO_RISE || has_ample_backlog {
            self.level = (self.level + STEP).min(HIGHEST);
        } else if waiting_share < WAITING_SHARE_TO_FALL && !keeps_link_busy {
            self.level = (self.level - STEP).max(FASTEST);
        }
        self.period_start = now;
        self.waited = Duration::ZERO;
    }

    fn count_wait(&mut self, now: Instant) {
        if self.waiting_encoders > 0 {
            self.waited += now.duration_since(self.waiting_since);
        }
        self.waiting_since = now;
    }
}

/// Tells from small samples whether a body's recent bytes are worth more than the fastest level.
#[derive(Default)]
pub(super) struct Compressibility {
    bytes: usize,
    incompressible_bytes: usize,
}

impl Compressibility {
    const SAMPLE: usize = 1024;
    /// A random sample has about 251 of the 256 byte values, and text or a program far fewer.
    const MIN_RANDOM_VALUES: usize = 235;

    pub(super) fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        let Some(sample) = bytes.last_chunk::<{ Self::SAMPLE }>() else { return };
        let mut seen = [false; 256];
        for byte in sample {
            seen[usize::from(*byte)] = true;
        }
        if seen.iter().filter(|seen| **seen).count() >= Self::MIN_RANDOM_VALUES {
            self.incompressible_bytes += bytes.len();
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_worth_effort(&self) -> bool {
        self.incompressible_bytes * 10 < self.bytes * 9
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;
    use crate::store::folder::FolderStore;

    /// The level after ten blocks, each of which took `filling` to fill and `waiting` to queue.
    fn level_after(remote: bool, filling: u64, waiting: u64, blocks_in_flight: usize) -> i32 {
        let profile = Profile { remote, ..FolderStore::new("unused".into()).profile() };
        let mut now = Instant::now();
        let mut tuner = LevelTuner::new(profile, now);
        for _ in 0..10 {
            now += Duration::from_millis(filling);
            tuner.begin_wait(now);
            now += Duration::from_millis(waiting);
            tuner.end_wait(blocks_in_flight * profile.block_size, now);
        }
        tuner.level()
    }

    #[test]
    fn the_level_follows_whichever_side_is_the_limit() {
        assert_eq!(level_after(false, 100, 300, 12), HIGHEST);
        assert_eq!(level_after(false, 300, 50, 12), FASTEST);
        assert_eq!(level_after(true, 300, 0, 3), HIGHEST);
        assert_eq!(level_after(true, 300, 0, 1), FIRST_FOR_LINKS);
        assert_eq!(level_after(true, 300, 0, 0), FASTEST);
    }

    #[test]
    fn random_bytes_are_worth_no_effort_and_text_is() {
        let mut noise = vec![0; 100_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let mut compressibility = Compressibility::default();
        compressibility.add(&noise);
        assert!(!compressibility.is_worth_effort());
        compressibility.add(hex::encode(&noise).as_bytes());
        assert!(compressibility.is_worth_effort());
    }
}
