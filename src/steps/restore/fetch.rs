//! Gets each chunk: at once where it is online, and through a rehydrated copy where it is not.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::Context;
use super::downloads::Files;
use super::files::Writer;
use super::quote::{Consent, Poller, Quote};
use crate::cost::{Retrieval, Volume};
use crate::format::{ContentHash, layout};
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::platform::{self, Dir};
use crate::repository::rehydration::{self, Availability, Copies, Hydration, Hydrations, Raise};
use crate::repository::{self, Damaged};
use crate::steps::counted;
use crate::store::Rehydration;

/// How often one restore asks for a chunk whose copies fail. Each time is billed.
const MOST_REQUESTS: u32 = 3;

pub struct Fetcher<'a> {
    context: &'a Context,
    settings: &'a repository::Options,
    consent: Consent<'a>,
    files: &'a Files,
    /// The chunks not yet read, by number, with what the store last said of them.
    remaining: Vec<(usize, Availability)>,
    hydrations: Hydrations<'a>,
    /// How often each chunk has been asked for.
    requests: HashMap<usize, u32>,
    /// Archived chunks that will not be asked for, and why.
    given_up: HashMap<usize, &'static str>,
    /// Pending copies that were asked for at a lower priority than this restore's.
    raises: Vec<Raise>,
    /// An estimate in EUR of the requests and downloads so far.
    pub spent: f64,
}

impl<'a> Fetcher<'a> {
    /// Finds out where the chunks are, and has the cost accepted.
    pub fn new(
        context: &'a Context,
        settings: &'a repository::Options,
        consent: Consent<'a>,
        files: &'a Files,
        spent: f64,
    ) -> Result<Self> {
        let mut this = Self {
            context,
            settings,
            consent,
            files,
            remaining: Vec::new(),
            hydrations: Hydrations::new(&context.repository)?,
            requests: HashMap::new(),
            given_up: HashMap::new(),
            raises: Vec::new(),
            spent,
        };
        this.look_up((0..files.chunks.len()).collect())?;
        let pending = this.with(Hydration::Rehydrating);
        let pending = pending.map(|(number, found)| (found.blob(files.chunks[number].hash), found.size)).collect();
        this.raises = rehydration::find_raises(&*context.repository.store, context.options.priority, pending)?;
        this.seek_consent()?;
        Ok(this)
    }

    fn look_up(&mut self, numbers: Vec<usize>) -> Result<()> {
        let hashes: Vec<_> = numbers.iter().map(|number| self.files.chunks[*number].hash).collect();
        self.remaining = numbers.into_iter().zip(self.hydrations.of(&hashes)?).collect();
        Ok(())
    }

    fn with(&self, hydration: Hydration) -> impl Iterator<Item = (usize, Availability)> {
        self.remaining.iter().copied().filter(move |(_, availability)| availability.hydration == hydration)
    }

    fn seek_consent(&self) -> Result<()> {
        let Some(prices) = &self.settings.prices else { return Ok(()) };
        let mut retrieval = Retrieval::default();
        for (_, availability) in self.remaining.iter().filter(|(_, found)| found.hydration != Hydration::Missing) {
            let is_coming = availability.hydration == Hydration::Rehydrating;
            retrieval.add(if is_coming { self.settings.rehydrate_to } else { availability.tier }, availability.size);
        }
        let mut quote = Quote::new(prices, &retrieval, self.settings.rehydrate_to, self.context.options.priority);
        let volume = |hydration| self.with(hydration).map(|(_, availability)| availability.size).collect();
        (quote.online, quote.rehydrating) = (volume(Hydration::Online), volume(Hydration::Rehydrating));
        quote.add_raises(prices, &self.raises);
        quote.add_versioning(&*self.context.repository.store, prices, self.settings.rehydrate_to)?;
        self.context.report.lock().quote.get_or_insert_with(|| quote.clone());
        (self.consent)(&Quote { spent: self.spent, ..quote })
    }

    /// The first quote covered one request for each chunk that was archived then. Any other needs consent of its own.
    fn reconsider(&mut self) {
        self.give_up(MOST_REQUESTS, "is still archived, since every copy of it failed");
        if self.with(Hydration::Archived).next().is_some() && self.seek_consent().is_err() {
            self.give_up(0, "is still archived, and asking for it would exceed the accepted cost");
        }
    }

    /// On the archived chunks that have been asked for at least `times` times.
    fn give_up(&mut self, times: u32, why: &'static str) {
        for (number, found) in &mut self.remaining {
            if found.hydration == Hydration::Archived && *self.requests.get(number).unwrap_or(&0) >= times {
                found.hydration = Hydration::Missing;
                self.given_up.insert(*number, why);
            }
        }
    }

    /// Counts this round's requests and downloads. A copy's own download counts once it is online.
    fn note_spending(&mut self) {
        let Some(prices) = &self.settings.prices else { return };
        let (mut round, mut later) = (Retrieval::default(), Retrieval::default());
        for (_, found) in self.with(Hydration::Online).chain(self.with(Hydration::Archived)) {
            round.add(found.tier, found.size);
        }
        self.with(Hydration::Archived).for_each(|(_, found)| later.add(self.settings.rehydrate_to, found.size));
        let cost = |part| prices.restore(part, self.settings.rehydrate_to, self.context.options.priority).total;
        self.spent += cost(&round) - cost(&later);
    }

    pub fn run(&mut self, root: &Arc<Dir>) -> Result<()> {
        let (monitor, mut poller) = (self.context.monitor(), Poller::default());
        let raises = std::mem::take(&mut self.raises);
        rehydration::raise(&*self.context.repository.store, &raises)?;
        if let Some(prices) = &self.settings.prices {
            self.spent += prices.raise(raises.iter().map(|raise| raise.size).collect()).total;
        }
        loop {
            self.note_spending();
            let requested = self.request_copies()?;
            let offline = self.restore_online(root)?;
            let waiting =
                self.with(Hydration::Archived).chain(self.with(Hydration::Rehydrating)).map(|(number, _)| number);
            let waiting: Vec<_> = waiting.chain(offline).collect();
            // A copy that was only just asked for gets one look, in case it needs no time.
            if waiting.is_empty() || !self.context.options.wait && (requested == 0 || poller.has_polled()) {
                let pending = waiting.iter().map(|number| self.files.chunks[*number].files);
                let mut report = self.context.report.lock();
                report.pending = pending.fold(report.pending, Volume::plus);
                report.pending_chunks += waiting.len() as u64;
                return Ok(());
            }
            if self.context.options.wait && poller.has_polled() {
                monitor.begin("waiting for rehydration");
                monitor.stop.sleep(poller.pause(&counted(waiting.len() as u64, "chunk"), monitor))?;
            } else {
                poller.note_poll(Duration::ZERO);
            }
            self.hydrations = Hydrations::new(&self.context.repository)?;
            self.look_up(waiting)?;
            self.reconsider();
        }
    }

    fn request_copies(&mut self) -> Result<usize> {
        let wanted: Vec<_> = self.with(Hydration::Archived).map(|(number, _)| number).collect();
        wanted.iter().for_each(|number| *self.requests.entry(*number).or_default() += 1);
        let wanted: Vec<_> = wanted.into_iter().map(|number| self.files.chunks[number].hash).collect();
        let rehydration = Rehydration { tier: self.settings.rehydrate_to, priority: self.context.options.priority };
        let (repository, owner, copies) = (&self.context.repository, self.owner(), &self.hydrations.copies);
        in_flight(repository.profile.small_requests.min(32), &wanted, |chunk| {
            repository.request_copy(*chunk, copies, rehydration, &owner)
        })?;
        self.context.report.lock().requested_chunks += wanted.len() as u64;
        Ok(wanted.len())
    }

    /// Returns the chunks that were archived between the look and the read.
    fn restore_online(&self, root: &Arc<Dir>) -> Result<Vec<usize>> {
        let (context, files, monitor) = (self.context, self.files, self.context.monitor());
        for (number, _) in self.with(Hydration::Missing) {
            let name = layout::chunk(files.chunks[number].hash);
            let cause = match self.given_up.get(&number) {
                Some(why) => format!("{name} {why}"),
                None => Damaged::missing(&name).to_string(),
            };
            files.note_unread(number, files.contents(number)?, cause);
        }
        let online: Vec<_> = self.with(Hydration::Online).collect();
        let total = online.iter().map(|(number, _)| files.chunks[*number].files).fold(Volume::default(), Volume::plus);
        monitor.begin("restoring");
        monitor.set(Counter::FilesTotal, total.count);
        monitor.set(Counter::BytesTotal, total.bytes);
        let threads = context.repository.profile.large_requests.min(online.len());
        let (queue, offline) = (Mutex::new(online.into_iter()), Mutex::new(Vec::new()));
        in_flight(threads, 0..threads, |_| {
            let mut writer = Writer::new(context, files, root);
            let restored = std::iter::from_fn(|| queue.lock().next()).try_for_each(|(number, availability)| {
                let outcome = writer.restore_chunk(number, &availability.blob(files.chunks[number].hash))?;
                offline.lock().extend(outcome.map(|_| number));
                Ok(())
            });
            if restored.is_err() {
                *queue.lock() = Vec::new().into_iter();
            }
            // What is whole is worth keeping, however the rest ends.
            restored.and(writer.publish())
        })?;
        Ok(offline.into_inner())
    }

    /// The same for every run of one restore, with or without its state folder.
    fn owner(&self) -> String {
        let options = &self.context.options;
        let target = std::path::absolute(&options.target).unwrap_or_default();
        let identity = format!("restore {} {target:?} {:?} {:?}", platform::host_name(), options.job, options.paths);
        hex::encode(&self.context.repository.hasher().hash::<ContentHash>(identity.as_bytes()).0[..16])
    }

    /// After a failure the copies stay, so that another try need not pay for them again.
    pub fn delete_own_copies(&self) -> Result<()> {
        let repository = &self.context.repository;
        let report = self.context.report.lock();
        let is_finished = report.pending_chunks == 0 && report.failed == 0;
        drop(report);
        if repository.profile.remote && is_finished {
            let own = Copies::list(repository)?.owned_by(&self.owner());
            self.context.report.lock().deleted_copies = own.len() as u64;
            repository.delete_all(own)?;
        }
        Ok(())
    }
}
