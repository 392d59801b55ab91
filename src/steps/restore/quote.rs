//! The cost of a restore, which must be accepted before anything is rehydrated.

use serde::Serialize;

use crate::cost::{Prices, Priority, RestoreCost, Retrieval, Tier, Volume};
use crate::repository::chunks::PriorityRaise;
use crate::repository::{Error, Reader, Result};

/// Shows a quote to the user, and returns the answer.
///
/// Declining ends the restore with `Error::Declined`, except where the quote is for asking again for copies that have
/// failed. Then only the files of those chunks fail.
pub(crate) type Consent<'a> = &'a (dyn Fn(&Quote) -> ConsentAnswer + Sync);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConsentAnswer {
    Accepted,
    Declined,
}

impl ConsentAnswer {
    pub(super) fn require_acceptance(self) -> Result<()> {
        match self {
            Self::Accepted => Ok(()),
            Self::Declined => Err(Error::Declined("the cost of the restore was not accepted".to_owned())),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Quote {
    pub online: Volume,
    pub rehydrating: Volume,
    /// What this restore would ask to have rehydrated, `raised` included.
    pub archived: Volume,
    /// What is on its way at standard priority, and would be asked for again at high priority.
    pub raised: Volume,
    /// The length of the longest blob in `archived`.
    pub largest_archived: u64,
    /// The archived blobs are not chunks, and should never have been archived.
    pub is_for_metadata: bool,
    pub standard: RestoreCost,
    pub high: RestoreCost,
    pub priority: Priority,
    /// Set if the account goes on billing the copies once they are deleted.
    pub versioning: Option<Versioning>,
    /// The prefix that a lifecycle rule should be limited to, if the quote is for metadata.
    #[serde(skip)]
    pub chunks_prefix: String,
    /// What this run has already spent. It counts towards the total.
    #[serde(skip)]
    pub spent: f64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Versioning {
    pub warning: String,
    /// In EUR, for the deleted copies of this restore.
    pub monthly: f64,
}

impl Quote {
    pub(crate) fn new(prices: &Prices, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> Self {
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

    pub(super) fn add_raises(&mut self, prices: &Prices, raises: &[PriorityRaise]) {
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

    /// Call it once `rehydrating` is set.
    pub(super) fn add_versioning(&mut self, reader: &Reader, prices: &Prices) -> Result<()> {
        let copies = self.not_yet_requested().plus(self.rehydrating);
        if copies.count > 0
            && let Some(warning) = reader.versioning_warning()?
        {
            let monthly = prices.monthly(reader.options.rehydrate_to, copies.bytes);
            self.versioning = Some(Versioning { warning, monthly });
        }
        Ok(())
    }

    /// What no restore has asked to have rehydrated yet.
    pub(crate) fn not_yet_requested(&self) -> Volume {
        Volume { count: self.archived.count - self.raised.count, bytes: self.archived.bytes - self.raised.bytes }
    }

    /// In EUR, at the chosen priority.
    pub(crate) fn total(&self) -> f64 {
        match self.priority {
            Priority::Standard => self.spent + self.standard.total,
            Priority::High => self.spent + self.high.total,
        }
    }
}
