//! Gets each chunk: at once where it is online, and through a rehydrated copy where it is not.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::Context;
use super::files::{Writer, fail_all};
use super::plan::Files;
use super::quote::{Consent, Poller, Quote};
use crate::cost::{Retrieval, Volume};
use crate::format::{ContentHash, layout};
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::platform::{self, Dir};
use crate::repository::rehydration::{Availability, Copies, Hydration, Hydrations};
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
    /// How often each chunk whose cost was accepted has been asked for.
    requests: HashMap<usize, u32>,
}

impl<'a> Fetcher<'a> {
    /// Finds out where the chunks are, and has the cost accepted.
    pub fn new(
        context: &'a Context,
        settings: &'a repository::Options,
        consent: Consent<'a>,
        files: &'a Files,
    ) -> Result<Self> {
        let hydrations = Hydrations::new(&context.repository)?;
        let mut this =
            Self { context, settings, consent, files, remaining: Vec::new(), hydrations, requests: HashMap::new() };
        this.look_up((0..files.chunks.len()).collect())?;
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

    fn seek_consent(&mut self) -> Result<()> {
        let Some(prices) = &self.settings.prices else { return Ok(()) };
        let mut retrieval = Retrieval::default();
        for (_, availability) in self.remaining.iter().filter(|(_, found)| found.hydration != Hydration::Missing) {
            let is_coming = availability.hydration == Hydration::Rehydrating;
            retrieval.add(if is_coming { self.settings.rehydrate_to } else { availability.tier }, availability.size);
        }
        let mut quote = Quote::new(prices, &retrieval, self.settings.rehydrate_to, self.context.options.priority);
        let volume = |hydration| self.with(hydration).map(|(_, availability)| availability.size).collect();
        (quote.online, quote.rehydrating) = (volume(Hydration::Online), volume(Hydration::Rehydrating));
        self.context.report.lock().quote.get_or_insert_with(|| quote.clone());
        (self.consent)(&quote)?;
        for (number, _) in self.with(Hydration::Archived).collect::<Vec<_>>() {
            self.requests.entry(number).or_default();
        }
        Ok(())
    }

    pub fn run(&mut self, root: &Arc<Dir>) -> Result<()> {
        let (monitor, mut poller) = (self.context.monitor(), Poller::default());
        loop {
            if self.with(Hydration::Archived).any(|(number, _)| !self.requests.contains_key(&number)) {
                self.seek_consent()?;
            }
            let requested = self.request_copies()?;
            let offline = self.restore_online(root)?;
            let waiting =
                self.with(Hydration::Archived).chain(self.with(Hydration::Rehydrating)).map(|(number, _)| number);
            let waiting: Vec<_> = waiting.chain(offline).collect();
            // A copy that was only just asked for gets one look, in case it needs no time.
            if waiting.is_empty() || !self.context.options.wait && (requested == 0 || poller.has_polled()) {
                let pending = waiting.iter().map(|number| self.files.chunks[*number].files);
                let mut report = self.context.report.lock();
                report.pending = pending.fold(Volume::default(), Volume::plus);
                report.pending_chunks = waiting.len() as u64;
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
        }
    }

    fn request_copies(&mut self) -> Result<usize> {
        let mut wanted = Vec::new();
        for (number, availability) in &mut self.remaining {
            if availability.hydration == Hydration::Archived {
                let requests = self.requests.entry(*number).or_default();
                *requests += 1;
                match *requests <= MOST_REQUESTS {
                    true => wanted.push(self.files.chunks[*number].hash),
                    false => availability.hydration = Hydration::Missing,
                }
            }
        }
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
            let cause = match self.requests.get(&number) {
                Some(requests) if *requests > MOST_REQUESTS => format!("{MOST_REQUESTS} rehydrations of {name} failed"),
                _ => Damaged::missing(&name).to_string(),
            };
            files
                .contents(number)?
                .into_iter()
                .try_for_each(|content| fail_all(context, files, number, content, &cause))?;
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
        let (repository, report) = (&self.context.repository, self.context.report.lock().clone());
        if repository.profile.remote && report.pending_chunks == 0 && report.failed == 0 {
            let own = Copies::list(repository)?.owned_by(&self.owner());
            self.context.report.lock().deleted_copies = own.len() as u64;
            repository.delete_all(own)?;
        }
        Ok(())
    }
}
