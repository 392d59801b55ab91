//! The cost of a restore, which must be accepted before anything is rehydrated.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{Options, Report};
use crate::cost::{Prices, Priority, RestoreCost, Retrieval, Tier, Volume};
use crate::monitor::Monitor;
use crate::parallel::in_flight;
use crate::repository;
use crate::repository::rehydration::{self, Raise};
use crate::steps::counted;
use crate::store::{self, Rehydration, Store, lifecycle};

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
    pub fn new(prices: &Prices, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> Self {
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

    pub fn unasked(&self) -> Volume {
        Volume { count: self.archived.count - self.raised.count, bytes: self.archived.bytes - self.raised.bytes }
    }

    /// In EUR, at the chosen priority.
    pub fn total(&self) -> f64 {
        self.spent + if self.priority == Priority::High { self.high.total } else { self.standard.total }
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
