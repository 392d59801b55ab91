//! Reads the source's chunks for a copy. Those that are archived are rehydrated, once the cost is accepted.

use std::collections::BTreeMap;

use super::transfer::{LocatedChunk, Transfer, locate};
use super::{Options, Report};
use crate::format::{ChunkHash, ContentHash};
use crate::monitor::Severity;
use crate::repository::chunks::hydration::{Hydration, HydrationLookup, RehydratedCopies};
use crate::repository::chunks::{ArchivedBlob, PriorityRaise, Rehydrator};
use crate::repository::snapshots::SnapshotChoice;
use crate::repository::{BlobId, Damage, Reader, Result};
use crate::steps::counted;
use crate::steps::restore::{Backoff, Consent, Quote};
use crate::store::Rehydration;

pub(super) struct Fetcher<'a> {
    source: &'a Reader,
    rehydrator: Rehydrator,
    options: &'a Options,
    /// The label on this copy's rehydrated chunks. It is the same each time the command is run.
    owner: String,
    lookup: HydrationLookup<'a>,
    remaining: Vec<LocatedChunk>,
    raises: Vec<PriorityRaise>,
}

impl<'a> Fetcher<'a> {
    /// Finds out where the chunks are, and fails unless the cost is accepted. It changes nothing.
    pub(super) fn with_consent(
        source: &'a Reader,
        rehydrator: Rehydrator,
        chunks: Vec<ChunkHash>,
        options: &'a Options,
        consent: Consent<'_>,
        report: &mut Report,
    ) -> Result<Self> {
        let mut lookup = HydrationLookup::new(source)?;
        let remaining = locate(&mut lookup, chunks)?;
        report.needed_chunks = remaining.iter().map(|chunk| chunk.availability.size).collect();

        let mut pending = Vec::new();
        for LocatedChunk { hash, availability } in &remaining {
            if availability.hydration == Hydration::Rehydrating {
                pending.push(ArchivedBlob::pending(*hash, *availability));
            }
        }
        let raises = rehydrator.find_raises(&Vec::from_iter(&pending), options.priority)?;
        if !remaining.is_empty() {
            let availabilities = Vec::from_iter(remaining.iter().map(|chunk| chunk.availability));
            report.quote = Quote::for_chunks(source, &availabilities, &raises, options.priority)?;
        }
        if let Some(quote) = &report.quote {
            consent(quote).require_acceptance()?;
        }

        // A time such as "3 days ago" is another instant whenever the copy is run again.
        let named = options.snapshot.as_ref().filter(|choice| matches!(choice, SnapshotChoice::Id(_)));
        let identity = format!("copy {} {:?} {named:?}", report.repository_id, options.job);
        let hash: ContentHash = source.hasher().hash(identity.as_bytes());
        Ok(Self { source, rehydrator, options, owner: hex::encode(&hash.0[..16]), lookup, remaining, raises })
    }

    /// Each chunk is asked for once, as the quote said. What is still on its way is left for the next time.
    ///
    /// Returns the chunks that are missing or damaged.
    pub(super) fn run(&mut self, transfer: &Transfer<'_>, report: &mut Report) -> Result<BTreeMap<ChunkHash, Damage>> {
        let monitor = &self.source.monitor;
        self.rehydrator.raise(&self.raises)?;
        let archived = self.in_state(Hydration::Archived);
        let rehydration = Rehydration { tier: self.source.options.rehydrate_to, priority: self.options.priority };
        self.rehydrator.request_copies(&archived, &self.lookup.copies, rehydration, &self.owner)?;
        report.requested_chunks = archived.len() as u64;

        let mut damage = self.copy_online_chunks(transfer)?;
        let mut waiting = [archived, self.in_state(Hydration::Rehydrating)].concat();
        let mut backoff = Backoff::default();
        while !waiting.is_empty() {
            self.lookup = HydrationLookup::new(self.source)?;
            self.remaining = locate(&mut self.lookup, waiting)?;
            damage.extend(self.copy_online_chunks(transfer)?);
            for hash in self.in_state(Hydration::Archived) {
                let message = "its rehydration failed; the same command asks for it again";
                monitor.problem(Severity::Failure, BlobId::Chunk(hash).to_string(), message);
            }
            waiting = self.in_state(Hydration::Rehydrating);
            if waiting.is_empty() || !self.options.wait {
                break;
            }
            monitor.begin("waiting for rehydration");
            backoff.sleep(&counted(waiting.len() as u64, "chunk"), monitor)?;
        }
        report.pending_chunks = waiting.len() as u64;
        Ok(damage)
    }

    /// Returns how many there were.
    pub(super) fn delete_rehydrated_copies(&self) -> Result<u64> {
        if !self.source.profile.remote {
            return Ok(0);
        }
        self.rehydrator.delete_copies_of(&self.owner, &RehydratedCopies::list(self.source)?)
    }

    fn copy_online_chunks(&self, transfer: &Transfer<'_>) -> Result<BTreeMap<ChunkHash, Damage>> {
        self.source.monitor.begin("copying");
        transfer.copy_contents(&self.remaining)
    }

    fn in_state(&self, hydration: Hydration) -> Vec<ChunkHash> {
        let matching = self.remaining.iter().filter(|chunk| chunk.availability.hydration == hydration);
        matching.map(|chunk| chunk.hash).collect()
    }
}
