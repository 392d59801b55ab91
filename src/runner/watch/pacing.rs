//! When a watched job next runs.

use std::time::{Duration, Instant};

use crate::journal::Outcome;
use crate::manifest::Watch;

/// A source that never settles is archived after this many times `settle`, or after `min-interval` if that is longer.
const MAX_WAIT_IN_SETTLES: u32 = 6;
/// A removal that is due at once still waits this long, so that the watcher cannot spin.
const SHORTEST_REMOVAL_WAIT: Duration = Duration::from_secs(1);

/// When the first and the latest change were seen that no run has taken yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Activity {
    pub(super) first: Instant,
    pub(super) latest: Instant,
}

impl Activity {
    pub(super) fn merged_with(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), latest: self.latest.max(other.latest) }
    }
}

pub(super) struct Pacing {
    watch: Watch,
    not_before: Instant,
    /// When to run even with no change: to catch up at the start, to retry, or to remove files after `remove-after`.
    next_forced_run: Option<Instant>,
    backoff: Backoff,
}

impl Pacing {
    pub(super) fn starting(watch: Watch, now: Instant) -> Self {
        Self { watch, not_before: now, next_forced_run: Some(now), backoff: Backoff::default() }
    }

    /// When the next run is to start, or `None` if nothing calls for one.
    pub(super) fn ready_at(&self, activity: Option<Activity>) -> Option<Instant> {
        let settled = activity.map(|activity| self.settled_at(activity));
        let earliest = [settled, self.next_forced_run].into_iter().flatten().min()?;
        Some(earliest.max(self.not_before))
    }

    fn settled_at(&self, activity: Activity) -> Instant {
        let Watch { settle, min_interval } = self.watch;
        let longest_wait = min_interval.max(settle * MAX_WAIT_IN_SETTLES);
        Instant::min(activity.latest + settle, activity.first + longest_wait)
    }

    pub(super) fn record(
        &mut self,
        started: Instant,
        ended: Instant,
        outcome: Outcome,
        next_removal: Option<Duration>,
    ) {
        self.not_before = started + self.watch.min_interval;
        let retry = self.backoff.after(outcome);
        let removal = next_removal.map(|wait| wait.max(SHORTEST_REMOVAL_WAIT));
        self.next_forced_run = retry.or(removal).and_then(|wait| ended.checked_add(wait));
    }

    /// Drops the retry, so that only the schedule or a new change starts the next run.
    pub(super) fn leave_to_schedule(&mut self) {
        self.next_forced_run = None;
    }
}

/// Pauses that double while runs keep failing.
#[derive(Default)]
pub(super) struct Backoff {
    pause: Option<Duration>,
}

impl Backoff {
    const FIRST: Duration = Duration::from_secs(5);
    const MAX_PAUSE: Duration = Duration::from_hours(1);

    /// How long to wait before trying again, or `None` if the run finished.
    pub(super) fn after(&mut self, outcome: Outcome) -> Option<Duration> {
        if outcome.is_finished() {
            self.pause = None;
        } else if let Some(last) = self.pause {
            self.pause = Some(Self::MAX_PAUSE.min(last * 2));
        } else {
            self.pause = Some(Self::FIRST);
        }
        self.pause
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
        for outcome in outcomes {
            pacing.record(zero, zero, *outcome, removal.map(Duration::from_secs));
        }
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
