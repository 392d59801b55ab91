//! One ordered restore, from its first attempt to its end.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use parking_lot::Mutex;

use super::{Destination, Record, RestoreStatus, Shared, State, attempt};
use crate::clock::Stop;
use crate::journal::Progress;
use crate::monitor::Monitor;
use crate::platform::FileTime;
use crate::repository::{Error, Result};
use crate::runner::spending::{CostDecision, SpendingPolicy};
use crate::steps::restore::{Backoff, ConsentAnswer, Quote, Report};

/// For this long, a restore that was paid for outlasts a store that does not answer.
const MAX_PATIENCE: SignedDuration = SignedDuration::from_hours(7 * 24);
const TURN_POLL: Duration = Duration::from_millis(100);
const NEEDS_CONSENT: &str = "some files have to be fetched from cold storage for more than was accepted; \
                             try again to see the price";

pub(super) struct Task {
    shared: Arc<Shared>,
    /// It fires when the process stops, and when this restore is cancelled.
    stop: Stop,
    record: Mutex<Record>,
    /// For an order to replace files this is when it was given, since none is taken up again after a restart.
    created: FileTime,
    /// That of the attempt under way.
    monitor: Mutex<Option<Monitor>>,
}

impl Task {
    pub(super) fn new(shared: Arc<Shared>, record: Record) -> Self {
        Self {
            stop: shared.stop.child(),
            shared,
            record: Mutex::new(record),
            created: FileTime::now(),
            monitor: Mutex::default(),
        }
    }

    pub(super) fn record(&self) -> Record {
        self.record.lock().clone()
    }

    pub(super) fn status(&self) -> RestoreStatus {
        RestoreStatus { record: self.record(), progress: self.monitor.lock().as_ref().map(Progress::of) }
    }

    pub(super) fn cancel(&self) {
        self.stop.request();
        self.update(|record| {
            if !record.state.has_ended() {
                record.state = State::Cancelled;
            }
        });
    }

    /// If the process stops, the record stays unfinished.
    pub(super) fn run(&self) {
        let mut backoff = Backoff::default();
        loop {
            let monitor = Monitor::new(self.shared.observer.clone(), self.shared.clock, self.stop.clone());
            *self.monitor.lock() = Some(monitor.clone());
            match self.attempt(&monitor) {
                Ok(report) => self.update(|record| note_report(record, report)),
                Err(_) if self.stop.check().is_err() => {}
                Err(error) => self.update(|record| self.note_error(record, &error)),
            }
            *self.monitor.lock() = None;
            if self.record().order.destination == Destination::Replacing {
                return self.update(Record::abandon_if_replacing);
            }
            if self.record().state.has_ended() || backoff.sleep("some files", &monitor).is_err() {
                return;
            }
        }
    }

    fn attempt(&self, monitor: &Monitor) -> Result<Report> {
        let order = self.record().order;
        let mut turn = None;
        while turn.is_none() && !matches!(order.destination, Destination::NewFolder { .. }) {
            self.stop.check()?;
            turn = self.shared.in_place.try_lock_for(TURN_POLL);
        }
        let open = self.shared.manifest.read().clone();
        attempt::carry_out(&open, &order, self.created, &|quote| self.consent(quote), monitor)
    }

    fn consent(&self, quote: &Quote) -> ConsentAnswer {
        let record = self.record();
        // What was found to differ now may have been edited again by the time that a rehydration ends.
        if record.order.destination == Destination::Replacing && attempt::needs_waiting(quote) {
            return ConsentAnswer::Declined;
        }
        let max_cost = record.accepted_cost.filter(|_| quote.archived.count > 0);
        match (SpendingPolicy { max_cost, dry_run: false }).decide(quote) {
            CostDecision::Accepted => ConsentAnswer::Accepted,
            CostDecision::OverLimit { .. } | CostDecision::NeedsConsent => ConsentAnswer::Declined,
        }
    }

    fn note_error(&self, record: &mut Record, error: &Error) {
        let may_pass = matches!(error, Error::Store(_) | Error::Refused(_));
        let is_worth_waiting =
            record.awaits_rehydration && self.shared.clock.now().duration_since(record.started) < MAX_PATIENCE;
        if !record.state.has_ended() {
            record.state = if may_pass && is_worth_waiting { State::Waiting } else { State::Failed };
        }
        record.error = Some(match error {
            Error::Declined(_) => NEEDS_CONSENT.to_owned(),
            other => other.to_string(),
        });
    }

    fn update(&self, change: impl FnOnce(&mut Record)) {
        let mut record = self.record.lock();
        change(&mut record);
        if let Err(error) = self.shared.folder.save(&record) {
            self.shared.notice(error.to_string());
        }
    }
}

fn note_report(record: &mut Record, report: Report) {
    // Every request has been made. Asking again for a copy that failed would be billed again.
    record.accepted_cost = None;
    record.awaits_rehydration |= report.is_pending();
    if !report.is_pending() {
        record.state = State::Done;
    } else if record.state == State::Starting {
        record.state = State::Waiting;
    }
    record.restored = record.restored.plus(report.restored);
    record.pending = report.pending;
    record.problems = report.problems;
    record.error = None;
}
