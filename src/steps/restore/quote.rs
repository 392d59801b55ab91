//! The cost of a restore, which must be accepted before anything is rehydrated.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{Options, Report};
use crate::cost::{PRICES_DATED, Prices, Priority, RestoreCost, Retrieval, Tier, Volume, euros};
use crate::monitor::Monitor;
use crate::parallel::in_flight;
use crate::repository::{self, rehydration};
use crate::steps::{counted, size};
use crate::store::{self, Rehydration};

/// Is shown a quote, and fails to refuse it.
pub type Consent<'a> = &'a (dyn Fn(&Quote) -> Result<()> + Sync);

#[derive(Clone, Debug, Serialize)]
pub struct Quote {
    pub online: Volume,
    pub rehydrating: Volume,
    /// What this restore would ask to have rehydrated.
    pub archived: Volume,
    /// Those are not chunks, but blobs that should never have been archived.
    pub is_for_metadata: bool,
    pub standard: RestoreCost,
    pub high: RestoreCost,
    pub priority: Priority,
    /// What this run has already spent. It counts towards the total.
    #[serde(skip)]
    pub spent: f64,
}

impl Quote {
    pub(super) fn new(prices: &Prices, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> Self {
        Self {
            online: Volume::default(),
            rehydrating: Volume::default(),
            archived: retrieval.archived,
            is_for_metadata: false,
            standard: prices.restore(retrieval, copy_tier, Priority::Standard),
            high: prices.restore(retrieval, copy_tier, Priority::High),
            priority,
            spent: 0.0,
        }
    }

    /// In EUR, at the chosen priority.
    pub fn total(&self) -> f64 {
        self.spent + if self.priority == Priority::High { self.high.total } else { self.standard.total }
    }
}

impl fmt::Display for Quote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_for_metadata {
            let blobs = counted(self.archived.count, "blob");
            writeln!(
                out,
                "{blobs} that must stay online (filetrees, shards, snapshots or keys) are in the Archive tier."
            )?;
            writeln!(
                out,
                "A lifecycle rule may have put them there: limit it to chunks/. They must be rehydrated first."
            )?;
        } else {
            let states =
                [(self.online, "online"), (self.rehydrating, "being rehydrated"), (self.archived, "to rehydrate")];
            for (volume, state) in states.into_iter().filter(|(volume, _)| volume.count > 0) {
                writeln!(out, "{} {state} ({})", counted(volume.count, "chunk"), size(volume.bytes))?;
            }
        }
        if self.archived.count == 0 {
            return write!(out, "estimated cost: {} (prices of {PRICES_DATED})", euros(self.total()));
        }
        writeln!(out, "{:<16}{:>24}{:>24}", "estimated cost", "standard (up to 15 h)", "high (often under 1 h)")?;
        let items = |cost: RestoreCost| [cost.reads, cost.retrieval, cost.copies, cost.egress, cost.total].map(euros);
        let rows = ["reads", "retrieval", "copies", "egress", "total"]
            .into_iter()
            .zip(items(self.standard))
            .zip(items(self.high));
        for ((item, standard), high) in rows {
            writeln!(out, "{item:<16}{standard:>24}{high:>24}")?;
        }
        if self.spent > 0.0 {
            writeln!(out, "on top of {} that this run has spent", euros(self.spent))?;
        }
        write!(out, "prices of {PRICES_DATED}; this restore uses {} priority", self.priority)
    }
}

/// Pauses that start short and grow, since a rehydration takes anything from minutes to hours.
#[derive(Default)]
pub struct Poller(Option<Duration>);

impl Poller {
    const FIRST: Duration = Duration::from_secs(1);
    const LONGEST: Duration = Duration::from_secs(15 * 60);

    pub fn has_polled(&self) -> bool {
        self.0.is_some()
    }

    pub fn note_poll(&mut self, pause: Duration) {
        self.0 = Some(pause);
    }

    pub fn pause(&mut self, awaited: &str, monitor: &Monitor) -> Duration {
        let last = self.0.unwrap_or_default();
        if last.is_zero() || last == Self::LONGEST {
            monitor.notice(format!("waiting for the rehydration of {awaited}"));
        }
        *self.0.insert((last * 2).clamp(Self::FIRST, Self::LONGEST))
    }
}

/// Rehydrates, in place, the blobs that a lifecycle rule should not have archived.
pub fn bring_metadata_online(
    settings: &repository::Options,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let store = store::open(&settings.store, monitor)?;
    let mut archived = rehydration::archived_metadata(&*store)?;
    let mut report = Report { dry_run: options.dry_run, ..Report::default() };
    let unasked: Vec<_> = archived.iter().filter(|blob| !blob.pending).collect();
    if let Some(prices) = settings.prices.as_ref().filter(|_| !unasked.is_empty()) {
        let retrieval = Retrieval { archived: unasked.iter().map(|blob| blob.size).collect(), ..Retrieval::default() };
        let quote = Quote { is_for_metadata: true, ..Quote::new(prices, &retrieval, Tier::Cool, options.priority) };
        consent(report.quote.insert(quote))?;
        if !options.dry_run {
            let rehydration = Rehydration { tier: Tier::Cool, priority: options.priority };
            in_flight(32, unasked, |blob| store.rehydrate(&blob.name, rehydration))?;
            archived = rehydration::archived_metadata(&*store)?;
        }
    }
    let mut poller = Poller::default();
    while options.wait && !options.dry_run && archived.iter().any(|blob| blob.pending) {
        monitor.stop.sleep(poller.pause(&counted(archived.len() as u64, "blob"), monitor))?;
        archived = rehydration::archived_metadata(&*store)?;
    }
    Ok(Report { pending_metadata: archived.len() as u64, ..report })
}
