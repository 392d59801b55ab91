//! The cost of a restore, which must be accepted before anything is rehydrated.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{Options, Report};
use crate::cost::{PRICES_DATED, Prices, Priority, RestoreCost, Retrieval, Tier, Volume, euros};
use crate::monitor::Monitor;
use crate::parallel::in_flight;
use crate::repository;
use crate::repository::rehydration::{self, Raise};
use crate::steps::{counted, size};
use crate::store::{self, Rehydration, Store, lifecycle};

/// Azure states its times only for blobs that are shorter than this.
const LARGEST_TIMED_BLOB: u64 = 10_000_000_000;
/// What one storage account gets at high priority.
const HIGH_PRIORITY_BYTES_AN_HOUR: u64 = 10 << 30;

/// Is shown a quote, and fails to refuse it.
pub type Consent<'a> = &'a (dyn Fn(&Quote) -> Result<()> + Sync);

#[derive(Clone, Debug, Serialize)]
pub struct Quote {
    pub online: Volume,
    pub rehydrating: Volume,
    /// What this restore would ask to have rehydrated, `raised` included.
    pub archived: Volume,
    /// What is on its way at standard priority, and would be asked for again at high priority.
    pub raised: Volume,
    /// The length of the longest blob in `archived`.
    pub largest_archived: u64,
    /// Those are not chunks, but blobs that should never have been archived.
    pub is_for_metadata: bool,
    pub standard: RestoreCost,
    pub high: RestoreCost,
    pub priority: Priority,
    /// Set if the account goes on billing the copies once they are deleted.
    pub versioning: Option<Versioning>,
    /// To which a lifecycle rule should be limited, if the quote is for metadata.
    #[serde(skip)]
    pub chunks_prefix: String,
    /// What this run has already spent. It counts towards the total.
    #[serde(skip)]
    pub spent: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Versioning {
    pub warning: String,
    /// In EUR, for the deleted copies of this restore.
    pub monthly: f64,
}

impl Quote {
    pub(super) fn new(prices: &Prices, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> Self {
        Self {
            online: Volume::default(),
            rehydrating: Volume::default(),
            archived: retrieval.archived,
            raised: Volume::default(),
            largest_archived: retrieval.largest_archived,
            is_for_metadata: false,
            standard: prices.restore(retrieval, copy_tier, Priority::Standard),
            high: prices.restore(retrieval, copy_tier, Priority::High),
            priority,
            versioning: None,
            chunks_prefix: String::new(),
            spent: 0.0,
        }
    }

    pub(super) fn add_raises(&mut self, prices: &Prices, raises: &[Raise]) {
        for raise in raises {
            self.raised.add(raise.size);
            self.archived.add(raise.size);
            self.largest_archived = self.largest_archived.max(raise.size);
        }
        let cost = prices.raise(self.raised);
        self.high.reads += cost.reads;
        self.high.retrieval += cost.retrieval;
        self.high.total += cost.total;
    }

    /// Call once `rehydrating` is set.
    pub(super) fn add_versioning(&mut self, store: &dyn Store, prices: &Prices, copy_tier: Tier) -> Result<()> {
        let copies = self.unasked().plus(self.rehydrating);
        if copies.count > 0
            && let Some(warning) = lifecycle::versioning_warning(store)?
        {
            self.versioning = Some(Versioning { warning, monthly: prices.monthly(copy_tier, copies.bytes) });
        }
        Ok(())
    }

    fn unasked(&self) -> Volume {
        Volume { count: self.archived.count - self.raised.count, bytes: self.archived.bytes - self.raised.bytes }
    }

    /// How long the rehydration takes, by Azure's documents.
    fn time(&self, priority: Priority) -> String {
        let is_timed = self.largest_archived < LARGEST_TIMED_BLOB;
        let hours = self.archived.bytes.div_ceil(HIGH_PRIORITY_BYTES_AN_HOUR).max(1);
        match priority {
            Priority::Standard if is_timed => "up to 15 h".into(),
            Priority::Standard => "may exceed 15 h".into(),
            Priority::High if is_timed && hours == 1 => "often under 1 h".into(),
            Priority::High if is_timed => format!("about {hours} h"),
            Priority::High => format!("{hours} h or more"),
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
                "A lifecycle rule may have put them there: limit it to the prefix {}. They must be rehydrated first.",
                self.chunks_prefix
            )?;
        } else {
            let states = [
                (self.online, "online"),
                (self.rehydrating, "being rehydrated"),
                (self.raised, "of those to raise to high priority"),
                (self.unasked(), "to rehydrate"),
            ];
            for (volume, state) in states.into_iter().filter(|(volume, _)| volume.count > 0) {
                writeln!(out, "{} {state} ({})", counted(volume.count, "chunk"), size(volume.bytes))?;
            }
        }
        if let Some(Versioning { warning, monthly }) = &self.versioning {
            writeln!(out, "{warning}")?;
            writeln!(out, "without that rule, the copies of this restore cost {} a month for ever", euros(*monthly))?;
        }
        if self.archived.count == 0 {
            return write!(out, "estimated cost: {} (prices of {PRICES_DATED})", euros(self.total()));
        }
        let standard = format!("standard ({})", self.time(Priority::Standard));
        let high = format!("high ({})", self.time(Priority::High));
        writeln!(out, "{:<16}{standard:>28}{high:>24}", "estimated cost")?;
        let items = |cost: RestoreCost| [cost.reads, cost.retrieval, cost.copies, cost.egress, cost.total].map(euros);
        let rows = ["reads", "retrieval", "copies", "egress", "total"]
            .into_iter()
            .zip(items(self.standard))
            .zip(items(self.high));
        for ((item, standard), high) in rows {
            writeln!(out, "{item:<16}{standard:>28}{high:>24}")?;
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
    let pending = archived.iter().filter(|blob| blob.pending).map(|blob| (blob.name.clone(), blob.size)).collect();
    let raises = rehydration::find_raises(&*store, options.priority, pending)?;
    if let Some(prices) = &settings.prices
        && !(unasked.is_empty() && raises.is_empty())
    {
        let mut retrieval = Retrieval::default();
        for blob in &unasked {
            retrieval.add(Tier::Archive, blob.size);
        }
        let mut quote = Quote::new(prices, &retrieval, Tier::Cool, options.priority);
        quote.is_for_metadata = true;
        quote.chunks_prefix = lifecycle::chunks_prefix(&*store);
        quote.add_raises(prices, &raises);
        consent(report.quote.insert(quote))?;
        if !options.dry_run {
            let rehydration = Rehydration { tier: Tier::Cool, priority: options.priority };
            in_flight(32, unasked, |blob| store.rehydrate(&blob.name, rehydration))?;
            rehydration::raise(&*store, &raises)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    fn quote_for(sizes: impl IntoIterator<Item = u64>) -> String {
        let mut retrieval = Retrieval::default();
        for size in sizes {
            retrieval.add(Tier::Archive, size);
        }
        Quote::new(&Prices::for_region("westeurope").unwrap(), &retrieval, Tier::Hot, Priority::Standard).to_string()
    }

    #[test]
    fn the_times_are_those_of_this_restore() {
        for (quote, standard, high) in [
            (quote_for([1 << 30]), "standard (up to 15 h)", "high (often under 1 h)"),
            (quote_for([64 << 20; 16_384]), "standard (up to 15 h)", "high (about 103 h)"),
            (quote_for([1, 25 << 30]), "standard (may exceed 15 h)", "high (3 h or more)"),
        ] {
            assert!(quote.contains(standard) && quote.contains(high), "{quote}");
        }
    }
}
