//! The check step: proves from the store alone that every snapshot can be restored. It takes no lock.

mod chunks;
mod data;
mod report;

use std::sync::Arc;

use anyhow::Result;

use crate::cost::Volume;
use crate::format::{ContentHash, layout};
use crate::monitor::{Monitor, Severity, printable};
use crate::parallel::both;
use crate::platform::Kind;
use crate::repository::damage::Missing;
use crate::repository::history::{History, Remembered, Stored};
use crate::repository::revision::{MOST_READINGS, Revision};
use crate::repository::usage::Usage;
use crate::repository::{self, Damaged, Freshness, Index, Repository, keys, survive};
use crate::store::lifecycle;
use chunks::Chunks;
use data::Proof;
use report::Findings;

pub use report::{FILES_LISTED, Finding, Mend, Report};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The share of the online chunks to read and hash, from 0 to 1. Each run carries on where the last one ended.
    pub read_data: Option<f64>,
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor) -> Result<Report> {
    let repository = Repository::open(repository, monitor, Freshness::FromStore)?;
    monitor.begin("checking");
    if let Some(warning) = lifecycle::versioning_warning(&*repository.store)? {
        monitor.notice(warning);
    }
    let mut reading = read_once(&repository, options.read_data)?;
    for number in 1..MOST_READINGS {
        if !reading.is_in_doubt(&repository, number == 1)? {
            break;
        }
        // A share of zero reads only the chunks that were just found damaged.
        let mut next = read_once(&repository, options.read_data.map(|_| 0.0))?;
        next.report.read = reading.report.read;
        let is_confirmed = next.blobs().eq(reading.blobs());
        reading = next;
        if is_confirmed {
            break;
        }
    }
    for finding in &reading.report.findings {
        monitor.problem(Severity::Failure, &finding.blob, finding.summary());
    }
    Ok(reading.report)
}

/// One pass over the repository, and the revision at which it began.
struct Reading {
    report: Report,
    revision: Revision,
}

impl Reading {
    /// Whether a writer's work may have looked like damage.
    fn is_in_doubt(&self, repository: &Repository, is_first: bool) -> Result<bool> {
        let findings = &self.report.findings;
        if findings.is_empty() {
            return Ok(false);
        }
        // Cleanup deletes thin chunks and their tars after its last change to the index.
        let may_be_garbage =
            |finding: &Finding| finding.blob.starts_with(layout::CHUNKS) && finding.affected.is_empty();
        Ok(is_first && findings.iter().any(may_be_garbage) || repository.revision()? != self.revision)
    }

    fn blobs(&self) -> impl Iterator<Item = &String> {
        self.report.findings.iter().map(|finding| &finding.blob)
    }
}

fn read_once(repository: &Arc<Repository>, read_data: Option<f64>) -> Result<Reading> {
    repository.read_despite_writers(|revision| Ok(Reading { report: examine(repository, read_data)?, revision }))
}

fn examine(repository: &Arc<Repository>, read_data: Option<f64>) -> Result<Report> {
    let mut findings = Findings::default();
    let mut report = Report::default();
    findings.add_all(keys::inspect(repository)?.0, Mend::Repair);
    // Reading in the reverse of a writer's order keeps an archive that runs meanwhile from looking like damage.
    let history = History::load_with_trash(repository)?;
    check_history(repository, &history, &mut findings)?;
    let index = Index::open(repository)?;
    findings.add_all(index.load_all()?, Mend::Repair);
    let chunks = Chunks::check(repository, &index, &mut findings)?;

    let snapshots: Vec<_> = history.snapshots.iter().collect();
    let mut usage = Usage::default();
    let (proof, disagreements) = both(
        || data::read(repository, &index, &chunks, read_data),
        || check_trees(repository, &index, &history, &chunks, &mut usage),
    );
    let proof = proof?;
    findings.add_all(disagreements?, Mend::Repair);
    findings.add_all(usage.damage.iter().cloned(), Mend::DropLostOrForget);
    findings.add_all(proof.damage.values().cloned(), Mend::DropLost);

    let usage_is_known = usage.unindexed == 0 && usage.damage.is_empty() && history.unreadable.is_empty();
    for chunk in chunks.gone.iter().filter(|chunk| usage_is_known && !usage.chunks.contains_key(chunk)) {
        let name = layout::chunk(*chunk);
        findings.remove(&name);
        repository.monitor.notice(format!("{name} is missing, but no snapshot needs it"));
    }

    let cause = |content| cause_of_loss(content, &index, &chunks, &proof);
    if usage.unindexed > 0 || !findings.is_empty() {
        for loss in usage.losses(repository, &snapshots, |content| Ok(cause(content)?.is_some()))? {
            let blob = match &loss.missing {
                Missing::Blob(blob) => Some(blob.clone()),
                Missing::Content(content) => cause(*content)?,
            };
            findings.attach(&blob.unwrap_or_default(), loss);
        }
    }
    report.findings = findings.into_vec();
    (report.snapshots, report.trees) = (snapshots.len() as u64, usage.trees.len() as u64);
    (report.contents, report.chunks) = (usage.contents, chunks.volume(|_| true));
    (report.read, report.archived) = (read_data.map(|_| proof.read), chunks.volume(|chunk| !chunk.tier.is_online()));
    Ok(report)
}

fn check_history(repository: &Repository, history: &History, findings: &mut Findings) -> Result<()> {
    let remembered = Remembered::load(repository);
    let has_copy = |name: &str| remembered.0.contains_key(name) || history.stray_copies.contains_key(name);
    let mend = |name: &str| if has_copy(name) { Mend::Repair } else { Mend::DropLost };
    for unreadable in &history.unreadable {
        findings.add(unreadable.damage.clone(), mend(&unreadable.name));
    }
    match survive(repository.purged())? {
        Ok(purged) => history.vanished(&remembered, &purged).iter().for_each(|name| {
            findings.add(Damaged::missing(&format!("{}{name}", layout::SNAPSHOTS)), mend(name));
        }),
        Err(damage) => findings.add(damage, Mend::DropLost),
    }
    Ok(())
}

/// Reads every tree and segment, and compares each job's latest snapshot with its attributes and the index.
fn check_trees(
    repository: &Arc<Repository>,
    index: &Index,
    history: &History,
    chunks: &Chunks,
    usage: &mut Usage,
) -> Result<Vec<Damaged>> {
    let mut disagreements = Vec::new();
    for stored in
        history.jobs().into_iter().filter_map(|job| history.latest(job)).filter(|stored| stored.origin().is_some())
    {
        let what = disagreement(repository, index, chunks, stored, usage)?;
        disagreements.extend(what.map(|what| Damaged::new(&format!("{}{}", layout::SNAPSHOTS, stored.name), what)));
    }
    let snapshots: Vec<_> = history.snapshots.iter().collect();
    usage.add_files(repository, index, &snapshots)?;
    usage.add_attributes(repository, &snapshots)?;
    Ok(disagreements)
}

fn disagreement(
    repository: &Arc<Repository>,
    index: &Index,
    chunks: &Chunks,
    stored: &Stored,
    usage: &mut Usage,
) -> Result<Option<String>> {
    let (mut files, mut first) = (Volume::default(), None);
    let is_readable = usage.add_by_walking(repository, index, stored, |entry, home| {
        let what = match (entry.file(), &entry.record) {
            (None, Some(_)) if entry.is_left_out() => None,
            (Some(_), Some(record)) if !entry.is_left_out() => {
                files.add(record.size);
                let differs = home.is_some_and(|home| home.size != record.size && chunks.has_exact_sizes(&home));
                differs.then_some("the index gives another size for")
            }
            (None, Some(_)) if entry.kind != Kind::File => None,
            _ => Some("its filetrees and attributes disagree about"),
        };
        first = first.take().or_else(|| Some(format!("{} {}", what?, printable(&entry.path))));
    })?;
    let totals_differ = files != Volume { count: stored.snapshot.file_count, bytes: stored.snapshot.original_size };
    let totals = || format!("it has {} files of {} bytes, which is not what it says", files.count, files.bytes);
    Ok(first.or_else(|| totals_differ.then(totals)).filter(|_| is_readable))
}

/// The blob to blame, if the content cannot be restored.
fn cause_of_loss(content: ContentHash, index: &Index, chunks: &Chunks, proof: &Proof) -> Result<Option<String>> {
    Ok(match survive(index.locate(content))? {
        Err(shard) => Some(shard.blob),
        Ok(None) => Some(index.shard_for(content)),
        Ok(Some((number, entry))) => {
            let is_suspect = chunks.damaged.contains(&entry.chunk) || proof.damage.contains_key(&entry.chunk);
            (is_suspect && !proof.good.contains(number)).then(|| layout::chunk(entry.chunk))
        }
    })
}
