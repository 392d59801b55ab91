//! Rehydrates, in place, the filetrees, shards and other blobs that a lifecycle rule should not have archived.

use super::backoff::Backoff;
use super::quote::prices_for_rehydration;
use super::{Consent, Quote};
use crate::cost::{Priority, Retrieval};
use crate::monitor::Monitor;
use crate::repository::chunks::{ArchivedBlob, PriorityRaise, Rehydrator};
use crate::repository::{self, Result};
use crate::steps::counted;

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
        tracing::info!(blobs = blobs.len(), "metadata is archived");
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
        let quote = self.quote(options)?;
        if let Some(quote) = &quote {
            quote.require_priority()?;
            consent(quote).require_acceptance()?;
        }
        Ok(quote)
    }

    fn quote(&self, options: &repository::Options) -> Result<Option<Quote>> {
        let unrequested = self.unrequested();
        if unrequested.is_empty() && self.raises.is_empty() {
            return Ok(None);
        }
        let prices = prices_for_rehydration(options)?;
        let mut retrieval = Retrieval::default();
        for blob in unrequested {
            retrieval.add(blob.tier, blob.size);
        }
        let mut quote = Quote::new(prices, &retrieval, prices.provider.metadata_tier(), self.priority);
        quote.is_for_metadata = true;
        quote.chunks_prefix = self.rehydrator.lifecycle_prefix();
        quote.add_raises(prices, &self.raises);
        Ok(Some(quote))
    }

    /// This is billed, so the quote must have been accepted.
    pub(crate) fn rehydrate(&mut self) -> Result<()> {
        self.rehydrator.rehydrate_in_place(&self.unrequested(), self.priority)?;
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
