//! Rehydrates, in place, the filetrees, shards and other blobs that a lifecycle rule should not have archived.

use super::backoff::Backoff;
use super::{Consent, Quote};
use crate::cost::{Priority, Retrieval, Tier};
use crate::monitor::Monitor;
use crate::repository::chunks::{ArchivedBlob, PriorityRaise, Rehydrator};
use crate::repository::{self, Result};
use crate::steps::counted;
use crate::store::Rehydration;

const ONLINE_TIER: Tier = Tier::Cool;

pub(super) struct ArchivedMetadata {
    rehydrator: Rehydrator,
    priority: Priority,
    /// As the store last listed them.
    blobs: Vec<ArchivedBlob>,
    raises: Vec<PriorityRaise>,
}

impl ArchivedMetadata {
    pub(crate) fn find(rehydrator: Rehydrator, priority: Priority) -> Result<Self> {
        let blobs = rehydrator.archived_metadata()?;
        tracing::info!(blobs = blobs.len(), "metadata is in the Archive tier");
        let pending: Vec<_> = blobs.iter().filter(|blob| blob.is_pending).collect();
        let raises = rehydrator.find_raises(&pending, priority)?;
        Ok(Self { rehydrator, priority, blobs, raises })
    }

    /// How many blobs are still offline.
    pub(crate) fn count(&self) -> u64 {
        self.blobs.len() as u64
    }

    /// Fails unless the cost is accepted. `None` if there is nothing to ask the store for.
    pub(crate) fn accepted_quote(&self, options: &repository::Options, consent: Consent<'_>) -> Result<Option<Quote>> {
        let quote = self.quote(options);
        if let Some(quote) = &quote {
            consent(quote).require_acceptance()?;
        }
        Ok(quote)
    }

    fn quote(&self, options: &repository::Options) -> Option<Quote> {
        let prices = options.prices.as_ref()?;
        let unrequested = self.unrequested();
        if unrequested.is_empty() && self.raises.is_empty() {
            return None;
        }
        let mut retrieval = Retrieval::default();
        for blob in unrequested {
            retrieval.add(Tier::Archive, blob.size);
        }
        let mut quote = Quote::new(prices, &retrieval, ONLINE_TIER, self.priority);
        quote.is_for_metadata = true;
        quote.chunks_prefix = self.rehydrator.lifecycle_prefix();
        quote.add_raises(prices, &self.raises);
        Some(quote)
    }

    /// This is billed, so the quote must have been accepted.
    pub(crate) fn rehydrate(&mut self) -> Result<()> {
        let rehydration = Rehydration { tier: ONLINE_TIER, priority: self.priority };
        self.rehydrator.rehydrate_in_place(&self.unrequested(), rehydration)?;
        self.rehydrator.raise(&self.raises)?;
        self.blobs = self.rehydrator.archived_metadata()?;
        Ok(())
    }

    /// Returns once no blob is on its way any more.
    pub(crate) fn wait(&mut self, monitor: &Monitor) -> Result<()> {
        let mut backoff = Backoff::default();
        while self.blobs.iter().any(|blob| blob.is_pending) {
            backoff.sleep(&counted(self.count(), "blob"), monitor)?;
            self.blobs = self.rehydrator.archived_metadata()?;
        }
        Ok(())
    }

    fn unrequested(&self) -> Vec<&ArchivedBlob> {
        self.blobs.iter().filter(|blob| !blob.is_pending).collect()
    }
}
