//! How big a repository is, how it grew, and what it costs.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::Serialize;

use crate::cost::{Priority, RestoreCost, Retrieval, Tier, Volume};
use crate::format::{ChunkHash, layout};
use crate::monitor::{Monitor, Severity};
use crate::repository::catalog::Chunk;
use crate::repository::history::History;
use crate::repository::usage::Usage;
use crate::repository::{self, Index, Repository};
use crate::store::lifecycle;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub jobs: Vec<Job>,
    /// The distinct contents of the jobs' snapshots, before compression.
    pub deduplicated_bytes: u64,
    /// Every chunk, needed or not. A folder counts as Hot.
    pub stored: BTreeMap<Tier, Volume>,
    /// Filetrees, shards, snapshots, attributes and the like.
    pub metadata: Volume,
    pub rehydrated_copies: Volume,
    /// Azure only.
    pub cost: Option<Cost>,
    /// Set if the account also bills deleted blobs, which no figure here includes.
    pub versioning: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Job {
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
pub struct Growth {
    pub snapshot: String,
    pub logical_bytes: u64,
    /// Of this snapshot and all before it.
    pub deduplicated_bytes: u64,
}

/// Estimates in EUR. A full restore is that of each job's latest snapshot.
#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    pub monthly: f64,
    pub full_restore: RestoreCost,
    pub full_restore_high: RestoreCost,
}

pub fn run(options: &repository::Options, job: Option<&str>, monitor: &Monitor) -> Result<Report> {
    let (repository, history) = super::open(options, monitor)?;
    let index = Index::open(&repository)?;
    // A listing taken while a writer splits shards could lack some.
    index.refresh()?;
    index.require_all()?;
    let chunks = repository.data_chunks()?;
    let jobs = job.map_or_else(|| history.jobs(), |job| [job].into());
    let all: Vec<_> = jobs.iter().flat_map(|job| history.of_job(job)).collect();
    repository.prefetch_trees(all.iter().map(|stored| stored.snapshot.root_hash))?;

    let mut report = Report { stored: by_tier(chunks.values()), ..Report::default() };
    for job in &jobs {
        report.jobs.push(job_stats(&repository, &index, &history, job, &chunks)?);
    }
    report.deduplicated_bytes = match report.jobs.as_slice() {
        [only] => only.deduplicated_bytes,
        _ => Usage::of_files(&repository, &index, &all)?.contents.bytes,
    };
    let mut billed = report.stored.clone();
    for prefix in [layout::TREES, layout::SHARDS, layout::SNAPSHOTS, "arius-run/", layout::REHYDRATED] {
        for blob in repository.store.list(prefix) {
            let blob = blob?;
            billed.entry(blob.tier).or_default().add(blob.size);
            if prefix == layout::REHYDRATED {
                report.rehydrated_copies.add(blob.size)
            } else {
                report.metadata.add(blob.size)
            }
        }
    }
    report.versioning = lifecycle::versioning_warning(&*repository.store)?;
    if let Some(prices) = &options.prices {
        let latest: Vec<_> = jobs.iter().filter_map(|job| history.latest(job)).collect();
        let mut retrieval = Retrieval::default();
        for chunk in Usage::of_files(&repository, &index, &latest)?.chunks.keys().filter_map(|hash| chunks.get(hash)) {
            retrieval.add(chunk.tier, chunk.size);
        }
        report.cost = Some(Cost {
            monthly: billed.iter().map(|(tier, volume)| prices.monthly(*tier, volume.bytes)).sum(),
            full_restore: prices.restore(&retrieval, options.rehydrate_to, Priority::Standard),
            full_restore_high: prices.restore(&retrieval, options.rehydrate_to, Priority::High),
        });
    }
    Ok(report)
}

fn job_stats(
    repository: &Repository,
    index: &Index,
    history: &History,
    job: &str,
    chunks: &HashMap<ChunkHash, Chunk>,
) -> Result<Job> {
    let (mut usage, mut growth) = (Usage::default(), Vec::new());
    for stored in history.of_job(job) {
        usage.add_files(repository, index, &[stored])?;
        let (snapshot, logical_bytes) = (stored.name.clone(), stored.snapshot.original_size);
        growth.push(Growth { snapshot, logical_bytes, deduplicated_bytes: usage.contents.bytes });
    }
    for damage in &usage.damage {
        repository.monitor.problem(Severity::Incomplete, &damage.blob, damage.what());
    }
    if usage.unindexed > 0 {
        let message = "lacks content that snapshots name, so the sizes are too low; run `arius-run check`";
        repository.monitor.problem(Severity::Incomplete, layout::SHARDS, message);
    }
    let latest = history.latest(job).map(|latest| &latest.snapshot);
    Ok(Job {
        job: job.to_owned(),
        snapshots: growth.len() as u64,
        logical: latest
            .map(|latest| Volume { count: latest.file_count, bytes: latest.original_size })
            .unwrap_or_default(),
        deduplicated_bytes: usage.contents.bytes,
        stored: by_tier(usage.chunks.keys().filter_map(|hash| chunks.get(hash))),
        growth,
    })
}

fn by_tier<'a>(chunks: impl Iterator<Item = &'a Chunk>) -> BTreeMap<Tier, Volume> {
    let mut tiers = BTreeMap::<Tier, Volume>::new();
    chunks.for_each(|chunk| tiers.entry(chunk.tier).or_default().add(chunk.size));
    tiers
}
