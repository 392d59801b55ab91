//! When a watched job next runs.

use std::time::{Duration, Instant};

use crate::journal::Outcome;
use crate::manifest::Watch;

/// A source that never settles is archived after this many times `settle`, or after `min-interval` if that is longer.
const PATIENCE: u32 = 6;

/// When the first and the latest change were seen that no run has taken yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Activity {
    pub first: Instant,
    pub latest: Instant,
}

pub(super) struct Pacing {
    watch: Watch,
    not_before: Instant,
    /// A run is owed at this time even with no change: the catch-up, a retry, or files that wait for `remove-after`.
    owed: Option<Instant>,
    backoff: Backoff,
}

impl Pacing {
    pub fn starting(watch: Watch, now: Instant) -> Self {
        Self { watch, not_before: now, owed: Some(now), backoff: Backoff::default() }
    }

    pub fn ready_at(&self, activity: Option<Activity>) -> Option<Instant> {
        let Watch { settle, min_interval } = self.watch;
        let patience = min_interval.max(settle * PATIENCE);
        let settled = activity.map(|Activity { first, latest }| (latest + settle).min(first + patience));
        Some(settled.into_iter().chain(self.owed).min()?.max(self.not_before))
    }

    pub fn record(&mut self, started: Instant, ended: Instant, outcome: Outcome, next_removal: Option<Duration>) {
        self.not_before = started + self.watch.min_interval;
        let next_removal = next_removal.map(|wait| wait.max(Duration::from_secs(1)));
        self.owed = self.backoff.after(outcome).or(next_removal).and_then(|wait| ended.checked_add(wait));
    }

    /// Drops the retry, so that only the schedule or a new change starts the next run.
    pub fn leave_to_schedule(&mut self) {
        self.owed = None;
    }
}

/// Pauses that double while runs keep failing.
#[derive(Default)]
pub(super) struct Backoff(Option<Duration>);

impl Backoff {
    const FIRST: Duration = Duration::from_secs(5);
    const LONGEST: Duration = Duration::from_hours(1);

    /// How long to wait before trying again, unless the run finished.
    pub fn after(&mut self, outcome: Outcome) -> Option<Duration> {
        self.0 = (!outcome.is_finished()).then(|| self.0.map_or(Self::FIRST, |last| Self::LONGEST.min(last * 2)));
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WATCH: Watch = Watch { settle: Duration::from_secs(10), min_interval: Duration::from_secs(300) };

    /// When the next run starts, in seconds, after one at 0 and changes from `first` to `latest`.
    fn next(outcomes: &[Outcome], removal: Option<u64>, changes: Option<(u64, u64)>) -> Option<u64> {
        let zero = Instant::now();
        let at = |seconds| zero + Duration::from_secs(seconds);
        let mut pacing = Pacing::starting(WATCH, zero);
        outcomes.iter().for_each(|outcome| pacing.record(zero, zero, *outcome, removal.map(Duration::from_secs)));
        let activity = changes.map(|(first, latest)| Activity { first: at(first), latest: at(latest) });
        pacing.ready_at(activity).map(|ready| (ready - zero).as_secs())
    }

    #[test]
    fn it_catches_up_at_once_and_then_rests() {
        assert_eq!(next(&[], None, None), Some(0));
        assert_eq!(next(&[Outcome::Done], None, None), None);
        assert_eq!(next(&[Outcome::Failed, Outcome::Incomplete], None, None), None);
    }

    #[test]
    fn a_change_waits_for_settle_and_min_interval_but_not_for_ever() {
        assert_eq!(next(&[Outcome::Done], None, Some((1000, 1005))), Some(1015));
        assert_eq!(next(&[Outcome::Done], None, Some((20, 25))), Some(300));
        assert_eq!(next(&[Outcome::Done], None, Some((1000, 1299))), Some(1300));
    }

    #[test]
    fn it_comes_back_for_removals_and_failures() {
        assert_eq!(next(&[Outcome::Done], Some(600), None), Some(600));
        assert_eq!(next(&[Outcome::Postponed], None, None), Some(300));
        assert_eq!(next(&[Outcome::Failed; 30], None, None), Some(3600));
    }
}
