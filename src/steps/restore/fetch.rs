//! Gets each chunk: at once where it is online, and through a rehydrated copy where it is not.
//!
//! It works in rounds. Each asks for copies of the archived chunks, restores the online ones, and looks again.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::backoff::Backoff;
use super::download_list::{ChunkNumber, DownloadList};
use super::extract::{self, OnlineChunk};
use super::{Consent, ConsentAnswer, Quote, Session, own_copies};
use crate::cost::Retrieval;
use crate::format::ChunkHash;
use crate::platform::Root;
use crate::repository::chunks::hydration::{Availability, Hydration, HydrationLookup};
use crate::repository::chunks::{ArchivedBlob, ChunkSource, PriorityRaise};
use crate::repository::{BlobId, Damage, Result};
use crate::steps::counted;
use crate::store::Rehydration;

/// How often one restore asks for a chunk whose copies fail. Each time is billed.
const MAX_REQUESTS: u32 = 3;

/// A chunk that has not been read yet, with what the store last said of it.
struct RemainingChunk {
    number: ChunkNumber,
    hash: ChunkHash,
    availability: Availability,
}

pub(super) struct Fetcher<'a> {
    session: &'a Session,
    downloads: &'a DownloadList,
    consent: Consent<'a>,
    remaining: Vec<RemainingChunk>,
    lookup: HydrationLookup<'a>,
    /// How often each chunk has been asked for.
    requests: HashMap<ChunkNumber, u32>,
    /// Pending copies that were asked for at a lower priority than this restore's.
    raises: Vec<PriorityRaise>,
    /// An estimate of the requests and downloads so far.
    spent: f64,
}

impl<'a> Fetcher<'a> {
    /// Finds out where the chunks are, and fails unless the cost is accepted. It changes nothing.
    pub(crate) fn with_consent(
        session: &'a Session,
        downloads: &'a DownloadList,
        consent: Consent<'a>,
        spent: f64,
    ) -> Result<Self> {
        let mut fetcher = Self {
            session,
            downloads,
            consent,
            remaining: Vec::new(),
            lookup: HydrationLookup::new(&session.reader)?,
            requests: HashMap::new(),
            raises: Vec::new(),
            spent,
        };
        fetcher.look_up((0..downloads.chunks.len()).collect())?;
        fetcher.raises = fetcher.find_raises()?;
        fetcher.seek_consent()?.require_acceptance()?;
        Ok(fetcher)
    }

    /// Returns the estimate of all that the restore has spent so far.
    pub(crate) fn run(mut self, root: &Root) -> Result<f64> {
        let monitor = self.session.monitor();
        let wait = self.session.options.wait;
        self.raise_priorities()?;
        let mut backoff = Backoff::default();
        let mut is_first_round = true;
        loop {
            self.count_cost_of_round();
            let requested = self.request_copies()?;
            self.note_missing()?;
            let newly_offline = extract::run(self.session, root, self.downloads, self.online_chunks())?;

            let mut waiting = Vec::new();
            waiting.extend(self.in_state(Hydration::Archived).map(|chunk| chunk.number));
            waiting.extend(self.in_state(Hydration::Rehydrating).map(|chunk| chunk.number));
            waiting.extend(newly_offline);
            tracing::debug!(requested, waiting = waiting.len(), "finished a round of downloads");
            // A copy that was only just asked for gets one look, in case it needs no time.
            let looks_again = wait || (is_first_round && requested > 0);
            if waiting.is_empty() || !looks_again {
                self.report_pending(&waiting);
                return Ok(self.spent);
            }
            if !is_first_round {
                monitor.begin("waiting for rehydration");
                backoff.sleep(&counted(waiting.len() as u64, "chunk"), monitor)?;
            }
            is_first_round = false;
            self.lookup = HydrationLookup::new(&self.session.reader)?;
            self.look_up(waiting)?;
            self.renew_consent()?;
        }
    }

    /// Makes these the remaining chunks.
    fn look_up(&mut self, numbers: Vec<ChunkNumber>) -> Result<()> {
        let hashes: Vec<_> = numbers.iter().map(|&number| self.downloads.chunks[number].hash).collect();
        let availabilities = self.lookup.look_up(&hashes)?;
        self.remaining.clear();
        for (number, availability) in numbers.into_iter().zip(availabilities) {
            self.remaining.push(RemainingChunk { number, hash: self.downloads.chunks[number].hash, availability });
        }
        Ok(())
    }

    fn in_state(&self, hydration: Hydration) -> impl Iterator<Item = &RemainingChunk> {
        self.remaining.iter().filter(move |chunk| chunk.availability.hydration == hydration)
    }

    fn online_chunks(&self) -> VecDeque<OnlineChunk> {
        let mut online = VecDeque::new();
        for chunk in self.in_state(Hydration::Online) {
            let is_large = self.downloads.chunks[chunk.number].is_large;
            let source = ChunkSource { hash: chunk.hash, is_large, from_copy: chunk.availability.from_copy };
            online.push_back(OnlineChunk { number: chunk.number, source });
        }
        online
    }

    fn find_raises(&self) -> Result<Vec<PriorityRaise>> {
        let mut pending = Vec::new();
        for chunk in self.in_state(Hydration::Rehydrating) {
            pending.push(ArchivedBlob::pending(chunk.hash, chunk.availability));
        }
        self.session.rehydrator.find_raises(&Vec::from_iter(&pending), self.session.options.priority)
    }

    fn raise_priorities(&mut self) -> Result<()> {
        let raises = std::mem::take(&mut self.raises);
        self.session.rehydrator.raise(&raises)?;
        if let Some(prices) = &self.session.reader.options.prices {
            let raised = raises.iter().map(|raise| raise.size).collect();
            self.spent += prices.raise(raised).total;
        }
        Ok(())
    }

    fn seek_consent(&self) -> Result<ConsentAnswer> {
        let availabilities = Vec::from_iter(self.remaining.iter().map(|chunk| chunk.availability));
        let priority = self.session.options.priority;
        let Some(mut quote) = Quote::for_chunks(&self.session.reader, &availabilities, &self.raises, priority)? else {
            return Ok(ConsentAnswer::Accepted);
        };
        // The report shows the first quote.
        self.session.report.lock().quote.get_or_insert_with(|| quote.clone());
        quote.spent = self.spent;
        Ok((self.consent)(&quote))
    }

    /// The first quote covered one request for each chunk that was archived then. Any other needs consent of its own.
    fn renew_consent(&mut self) -> Result<()> {
        let mut exhausted = self.archived_chunks();
        exhausted.retain(|number| self.requests.get(number).is_some_and(|&requests| requests >= MAX_REQUESTS));
        self.abandon(&exhausted, "is still archived, since every copy of it failed")?;

        let archived = self.archived_chunks();
        if !archived.is_empty() && self.seek_consent()? == ConsentAnswer::Declined {
            self.abandon(&archived, "is still archived, and asking for it would exceed the accepted cost")?;
        }
        Ok(())
    }

    fn archived_chunks(&self) -> BTreeSet<ChunkNumber> {
        self.in_state(Hydration::Archived).map(|chunk| chunk.number).collect()
    }

    /// These chunks will be neither asked for nor read.
    fn abandon(&mut self, numbers: &BTreeSet<ChunkNumber>, why: &str) -> Result<()> {
        self.remaining.retain(|chunk| !numbers.contains(&chunk.number));
        for &number in numbers {
            let blob = BlobId::Chunk(self.downloads.chunks[number].hash);
            self.downloads.note_unread(number, self.downloads.contents(number)?, format!("{blob} {why}"));
        }
        Ok(())
    }

    /// Counts the coming round's requests and downloads. A copy's own download is counted once the copy is online.
    fn count_cost_of_round(&mut self) {
        let options = &self.session.reader.options;
        let Some(prices) = &options.prices else { return };
        let mut whole = Retrieval::default();
        let mut later_downloads = Retrieval::default();
        for chunk in self.in_state(Hydration::Online) {
            whole.add(chunk.availability.tier, chunk.availability.size);
        }
        for chunk in self.in_state(Hydration::Archived) {
            whole.add(chunk.availability.tier, chunk.availability.size);
            later_downloads.add(options.rehydrate_to, chunk.availability.size);
        }
        let cost = |retrieval| prices.restore(retrieval, options.rehydrate_to, self.session.options.priority).total;
        self.spent += cost(&whole) - cost(&later_downloads);
    }

    /// Returns how many copies were asked for.
    fn request_copies(&mut self) -> Result<u64> {
        let session = self.session;
        let mut hashes = Vec::new();
        for chunk in &self.remaining {
            if chunk.availability.hydration == Hydration::Archived {
                *self.requests.entry(chunk.number).or_default() += 1;
                hashes.push(chunk.hash);
            }
        }
        let rehydration = Rehydration { tier: session.reader.options.rehydrate_to, priority: session.options.priority };
        session.rehydrator.request_copies(&hashes, &self.lookup.copies, rehydration, &own_copies::owner(session))?;
        let requested = hashes.len() as u64;
        session.report.lock().requested_chunks += requested;
        Ok(requested)
    }

    fn note_missing(&self) -> Result<()> {
        for chunk in self.in_state(Hydration::Missing) {
            let cause = Damage::Missing(BlobId::Chunk(chunk.hash)).to_string();
            self.downloads.note_unread(chunk.number, self.downloads.contents(chunk.number)?, cause);
        }
        Ok(())
    }

    fn report_pending(&self, waiting: &[ChunkNumber]) {
        let mut report = self.session.report.lock();
        for &number in waiting {
            report.pending = report.pending.plus(self.downloads.chunks[number].files);
        }
        report.pending_chunks += waiting.len() as u64;
    }
}
