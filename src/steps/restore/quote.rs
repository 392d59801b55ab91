//! The cost of a restore, which must be accepted before anything is rehydrated.

use serde::Serialize;
use strum::IntoEnumIterator;

use crate::cost::{Currency, Prices, Priority, RestoreCost, Retrieval, Tier, Volume};
use crate::repository::chunks::PriorityRaise;
use crate::repository::chunks::hydration::{Availability, Hydration};
use crate::repository::{self, Error, Reader, Result, refuse};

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
    pub(crate) fn require_acceptance(self) -> Result<()> {
        match self {
            Self::Accepted => Ok(()),
            Self::Declined => Err(Error::Declined("the cost was not accepted".to_owned())),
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
    /// `None` where a chunk's tier has no such priority.
    pub high: Option<RestoreCost>,
    pub bulk: Option<RestoreCost>,
    pub priority: Priority,
    pub currency: Currency,
    /// Which list the built-in prices are from, with its date.
    pub price_list: &'static str,
    /// What would be fetched, and what would be raised.
    #[serde(skip)]
    pub retrieval: Retrieval,
    /// Set if the account goes on billing the copies once they are deleted.
    pub versioning: Option<Versioning>,
    /// The prefix that a lifecycle rule should be limited to, if the quote is for metadata.
    #[serde(skip)]
    pub chunks_prefix: String,
    /// What this run has already spent. It counts towards the total.
    #[serde(skip)]
    pub spent: f64,
}

/// One priority at which the restore can be had.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub priority: Priority,
    pub cost: RestoreCost,
    /// In words, such as "up to 15 h".
    pub wait: String,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Versioning {
    pub warning: String,
    /// For the deleted copies of this restore.
    pub monthly: f64,
}

/// Fails where there are none, since a cost that is not known cannot be accepted.
pub(super) fn prices_for_rehydration(options: &repository::Options) -> Result<&Prices> {
    let Some(prices) = &options.prices else {
        refuse!("some blobs are archived, and this server's prices are not known; set the repository's `prices`");
    };
    Ok(prices)
}

impl Quote {
    pub(crate) fn new(prices: &Prices, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> Self {
        Self {
            online: Volume::default(),
            rehydrating: Volume::default(),
            archived: retrieval.archived(),
            raised: Volume::default(),
            largest_archived: retrieval.largest_archived,
            is_for_metadata: false,
            standard: prices.restore(retrieval, copy_tier, Priority::Standard),
            high: prices.restore_if_offered(retrieval, copy_tier, Priority::High),
            bulk: prices.restore_if_offered(retrieval, copy_tier, Priority::Bulk),
            priority,
            currency: prices.currency(),
            price_list: prices.provider.price_list(),
            retrieval: retrieval.clone(),
            versioning: None,
            chunks_prefix: String::new(),
            spent: 0.0,
        }
    }

    /// What it costs to read these chunks. `None` for a store without prices, where nothing is rehydrated.
    pub(crate) fn for_chunks(
        reader: &Reader,
        chunks: &[Availability],
        raises: &[PriorityRaise],
        priority: Priority,
    ) -> Result<Option<Self>> {
        let volume_in = |hydration| -> Volume {
            chunks.iter().filter(|chunk| chunk.hydration == hydration).map(|chunk| chunk.size).collect()
        };
        if reader.options.prices.is_none() && volume_in(Hydration::Archived).count == 0 {
            return Ok(None);
        }
        let prices = prices_for_rehydration(&reader.options)?;
        let copy_tier = reader.options.rehydrate_to;
        let mut retrieval = Retrieval::default();
        for chunk in chunks {
            match chunk.hydration {
                Hydration::Missing => {}
                Hydration::Rehydrating => retrieval.add(copy_tier, chunk.size),
                Hydration::Online | Hydration::Archived => retrieval.add(chunk.tier, chunk.size),
            }
        }
        let mut quote = Self::new(prices, &retrieval, copy_tier, priority);
        quote.online = volume_in(Hydration::Online);
        quote.rehydrating = volume_in(Hydration::Rehydrating);
        quote.add_raises(prices, raises);
        quote.require_priority()?;
        quote.add_versioning(reader, prices)?;
        Ok(Some(quote))
    }

    pub(super) fn add_raises(&mut self, prices: &Prices, raises: &[PriorityRaise]) {
        for raise in raises {
            self.raised.add(raise.size);
            self.archived.add(raise.size);
            self.largest_archived = self.largest_archived.max(raise.size);
            self.retrieval.add(raise.archived_in, raise.size);
        }
        let cost = prices.raise(self.raised);
        if let Some(high) = &mut self.high {
            high.reads += cost.reads;
            high.retrieval += cost.retrieval;
            high.total += cost.total;
        }
    }

    /// Fails if a blob that must be rehydrated cannot be at the chosen priority.
    pub(super) fn require_priority(&self) -> Result<()> {
        let Some(tier) = self.retrieval.tier_without(self.priority) else { return Ok(()) };
        let offered: Vec<_> = self.offers().iter().map(|offer| offer.priority.to_string()).collect();
        refuse!("the {tier} tier has no {} priority; choose {}", self.priority, offered.join(" or "))
    }

    /// Call it once `rehydrating` is set.
    pub(super) fn add_versioning(&mut self, reader: &Reader, prices: &Prices) -> Result<()> {
        let copies = self.not_yet_requested().plus(self.rehydrating);
        if copies.count > 0
            && !reader.profile.expires_copies
            && let Some(warning) = reader.review_settings()?.versioning
        {
            let monthly = prices.monthly(reader.options.rehydrate_to, copies);
            self.versioning = Some(Versioning { warning, monthly });
        }
        Ok(())
    }

    /// What no restore has asked to have rehydrated yet.
    pub(crate) fn not_yet_requested(&self) -> Volume {
        Volume { count: self.archived.count - self.raised.count, bytes: self.archived.bytes - self.raised.bytes }
    }

    /// The slowest comes first.
    pub(crate) fn offers(&self) -> Vec<Offer> {
        let offer =
            |priority| Some(Offer { priority, cost: self.cost(priority)?, wait: self.retrieval.wait(priority) });
        Priority::iter().filter_map(offer).collect()
    }

    /// At the chosen priority. If that is not on offer, nothing is to be rehydrated, and so it makes no difference.
    pub(crate) fn total(&self) -> f64 {
        self.spent + self.cost(self.priority).unwrap_or(self.standard).total
    }

    fn cost(&self, priority: Priority) -> Option<RestoreCost> {
        match priority {
            Priority::Bulk => self.bulk,
            Priority::Standard => Some(self.standard),
            Priority::High => self.high,
        }
    }
}
