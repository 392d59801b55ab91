//! How big a repository is, how it grew, and what it costs.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::cost::{Currency, Prices, Priority, RestoreCost, Retrieval, Tier, Volume};
use crate::format::ChunkHash;
use crate::monitor::{Monitor, Severity};
use crate::repository::blobs::inventory::{self, Area};
use crate::repository::chunks::{Chunk, catalog};
use crate::repository::snapshots::History;
use crate::repository::trees::{self, Usage};
use crate::repository::{BlobId, Index, Reader, Repository, Result};

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    pub jobs: Vec<Job>,
    /// The distinct contents of the jobs' snapshots, before compression.
    pub deduplicated_bytes: u64,
    /// Every chunk, needed or not. A folder counts as Hot.
    pub stored: BTreeMap<Tier, Volume>,
    /// Filetrees, shards, snapshots, attributes and the like.
    pub metadata: Volume,
    pub rehydrated_copies: Volume,
    /// `None` for a store without prices.
    pub cost: Option<Cost>,
    /// Set if the account also bills deleted blobs, which no figure here includes.
    pub versioning: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Job {
    pub job: String,
    pub snapshots: u64,
    /// The files of the latest snapshot.
    pub logical: Volume,
    /// The distinct contents of all its snapshots, before compression.
    pub deduplicated_bytes: u64,
    /// The chunks that its snapshots need, some perhaps shared with other jobs.
    pub stored: BTreeMap<Tier, Volume>,
    pub growth: Vec<Growth>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Growth {
    pub snapshot: String,
    pub logical_bytes: u64,
    /// Of this snapshot and all before it.
    pub deduplicated_bytes: u64,
}

/// Estimates. A full restore is that of each job's latest snapshot.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Cost {
    pub monthly: f64,
    pub full_restore: RestoreCost,
    /// `None` where a chunk's tier has no such priority.
    pub full_restore_high: Option<RestoreCost>,
    pub full_restore_bulk: Option<RestoreCost>,
    pub currency: Currency,
    /// Which list the built-in prices are from, with its date.
    pub price_list: &'static str,
}

pub(crate) fn run(repository: &Repository, job: Option<&str>, monitor: &Monitor) -> Result<Report> {
    let (reader, history) = super::open(repository, monitor)?;
    let index = Index::open(&reader)?;
    // A listing taken while a writer splits shards could lack some.
    index.refresh()?;
    index.require_all()?;
    let chunks = catalog::data_chunks(&reader)?;
    let jobs = super::named_job_or_all(&history, job);
    let snapshots: Vec<_> = jobs.iter().flat_map(|job| history.of_job(job)).collect();
    trees::prefetch_trees(&reader, snapshots.iter().map(|stored| stored.snapshot.root_hash))?;

    let mut report = Report { stored: by_tier(chunks.values()), ..Report::default() };
    for job in &jobs {
        report.jobs.push(job_stats(&reader, &index, &history, job, &chunks)?);
    }
    report.deduplicated_bytes = match report.jobs.as_slice() {
        [only] => only.deduplicated_bytes,
        _ => Usage::of_files(&reader, &index, &snapshots)?.contents.bytes,
    };
    let mut billed = report.stored.clone();
    for area in [Area::Trees, Area::Shards, Area::Snapshots, Area::Extensions] {
        let volume = measure_area(&reader, area, &mut billed)?;
        report.metadata = report.metadata.plus(volume);
    }
    report.rehydrated_copies = measure_area(&reader, Area::RehydratedCopies, &mut billed)?;
    report.versioning = reader.review_settings()?.versioning;
    if let Some(prices) = &reader.options.prices {
        let latest: Vec<_> = jobs.iter().filter_map(|job| history.latest(job)).collect();
        let usage = Usage::of_files(&reader, &index, &latest)?;
        let mut full_restore = Retrieval::default();
        for chunk in used_chunks(&usage, &chunks) {
            full_restore.add(chunk.tier, chunk.size);
        }
        report.cost = Some(Cost::new(prices, &billed, &full_restore, reader.options.rehydrate_to));
    }
    Ok(report)
}

impl Cost {
    fn new(prices: &Prices, billed: &BTreeMap<Tier, Volume>, full_restore: &Retrieval, copy_tier: Tier) -> Self {
        Self {
            monthly: billed.iter().map(|(tier, volume)| prices.monthly(*tier, *volume)).sum(),
            full_restore: prices.restore(full_restore, copy_tier, Priority::Standard),
            full_restore_high: prices.restore_if_offered(full_restore, copy_tier, Priority::High),
            full_restore_bulk: prices.restore_if_offered(full_restore, copy_tier, Priority::Bulk),
            currency: prices.currency(),
            price_list: prices.provider.price_list(),
        }
    }
}

/// Returns the volume of the area's blobs, and also adds each to its tier in `billed`.
fn measure_area(reader: &Reader, area: Area, billed: &mut BTreeMap<Tier, Volume>) -> Result<Volume> {
    let mut volume = Volume::default();
    for blob in inventory::list(reader, area) {
        let blob = blob?;
        volume.add(blob.size);
        billed.entry(blob.tier).or_default().add(blob.size);
    }
    Ok(volume)
}

fn job_stats(
    reader: &Reader,
    index: &Index,
    history: &History,
    job: &str,
    chunks: &HashMap<ChunkHash, Chunk>,
) -> Result<Job> {
    let mut usage = Usage::default();
    let mut growth = Vec::new();
    for stored in history.of_job(job) {
        usage.add_files(reader, index, &[stored])?;
        growth.push(Growth {
            snapshot: stored.name.clone(),
            logical_bytes: stored.snapshot.original_size,
            deduplicated_bytes: usage.contents.bytes,
        });
    }
    for damage in &usage.damage {
        reader.monitor.problem(Severity::Incomplete, damage.blob().to_string(), damage.problem());
    }
    if usage.unindexed > 0 {
        let message = "lacks content that snapshots name, so the sizes are too low; run `arius-run check`";
        reader.monitor.problem(Severity::Incomplete, BlobId::all_shards().to_string(), message);
    }
    let logical = match history.latest(job) {
        Some(latest) => Volume { count: latest.snapshot.file_count, bytes: latest.snapshot.original_size },
        None => Volume::default(),
    };
    Ok(Job {
        job: job.to_owned(),
        snapshots: growth.len() as u64,
        logical,
        deduplicated_bytes: usage.contents.bytes,
        stored: by_tier(used_chunks(&usage, chunks)),
        growth,
    })
}

/// Those of the stored chunks that `usage` needs.
fn used_chunks<'a>(usage: &'a Usage, chunks: &'a HashMap<ChunkHash, Chunk>) -> impl Iterator<Item = &'a Chunk> {
    usage.chunks.keys().filter_map(|hash| chunks.get(hash))
}

fn by_tier<'a>(chunks: impl Iterator<Item = &'a Chunk>) -> BTreeMap<Tier, Volume> {
    let mut tiers = BTreeMap::<Tier, Volume>::new();
    for chunk in chunks {
        tiers.entry(chunk.tier).or_default().add(chunk.size);
    }
    tiers
}
