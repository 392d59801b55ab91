//! The check step: proves from the store alone that every snapshot can be restored. It takes no lock.

mod chunks;
mod data;
mod report;

use std::sync::Arc;

use anyhow::Result;

use crate::format::{ContentHash, layout};
use crate::monitor::{Monitor, Severity, printable};
use crate::platform::Kind;
use crate::repository::damage::Missing;
use crate::repository::history::{History, Remembered, Stored};
use crate::repository::usage::Usage;
use crate::repository::walk::{Selection, Step, Walk};
use crate::repository::{self, Damaged, Freshness, Index, Repository, keys, survive};
use chunks::Chunks;
use data::Proof;
use report::Findings;

pub use report::{Finding, Mend, Report};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The share of the online chunks to read and hash, from 0 to 1. Each run carries on where the last one ended.
    pub read_data: Option<f64>,
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor) -> Result<Report> {
    let repository = Repository::open(repository, monitor, Freshness::FromStore)?;
    monitor.begin("checking");
    let (mut findings, mut report) = (Findings::default(), Report::default());
    findings.add_all(keys::inspect(&repository)?.0, Mend::Repair);
    // Reading in the reverse of a writer's order keeps an archive that runs meanwhile from looking like damage.
    let history = History::load_with_trash(&repository)?;
    check_history(&repository, &history, &mut findings)?;
    let index = Index::open(&repository)?;
    findings.add_all(index.load_all()?, Mend::Repair);
    let chunks = Chunks::check(&repository, &index, &mut findings)?;

    let snapshots: Vec<_> = history.snapshots.iter().collect();
    let mut usage = Usage::default();
    let (proof, disagreements) = std::thread::scope(|scope| {
        let reading = scope.spawn(|| data::read(&repository, &index, &chunks, options.read_data));
        let disagreements = check_trees(&repository, &index, &history, &chunks, &mut usage);
        (reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), disagreements)
    });
    let proof = proof?;
    findings.add_all(disagreements?, Mend::Repair);
    findings.add_all(usage.damage.iter().chain(proof.damage.values()).cloned(), Mend::DropLost);

    let cause = |content| cause_of_loss(content, &index, &chunks, &proof);
    if usage.unindexed > 0 || !findings.is_empty() {
        for loss in usage.losses(&repository, &snapshots, |content| Ok(cause(content)?.is_some()))? {
            let blob = match &loss.missing {
                Missing::Blob(blob) => Some(blob.clone()),
                Missing::Content(content) => cause(*content)?,
            };
            findings.attach(&blob.unwrap_or_default(), loss);
        }
    }
    report.findings = findings.into_vec();
    for finding in &report.findings {
        monitor.problem(Severity::Failure, &finding.blob, finding.summary());
    }
    (report.snapshots, report.trees) = (snapshots.len() as u64, usage.trees.len() as u64);
    (report.contents, report.chunks) = (usage.contents, chunks.volume(|_| true));
    (report.read, report.archived) =
        (options.read_data.map(|_| proof.read), chunks.volume(|chunk| !chunk.tier.is_online()));
    Ok(report)
}

fn check_history(repository: &Repository, history: &History, findings: &mut Findings) -> Result<()> {
    let remembered = Remembered::load(repository);
    let mend = |name: &str| if remembered.0.contains_key(name) { Mend::Repair } else { Mend::DropLost };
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
    let snapshots: Vec<_> = history.snapshots.iter().collect();
    *usage = Usage::of_everything(repository, index, &snapshots)?;
    let latest = history.jobs().into_iter().filter_map(|job| history.latest(job));
    let comparable = latest.filter(|stored| usage.damage.is_empty() && stored.origin().is_some());
    comparable.filter_map(|stored| disagreement(repository, index, chunks, stored).transpose()).collect()
}

fn disagreement(
    repository: &Arc<Repository>,
    index: &Index,
    chunks: &Chunks,
    stored: &Stored,
) -> Result<Option<Damaged>> {
    let blame = |what: String| Ok(Some(Damaged::new(&format!("{}{}", layout::SNAPSHOTS, stored.name), what)));
    let (mut files, mut bytes) = (0, 0u64);
    for step in Walk::new(repository, &stored.snapshot, Selection::default())? {
        let Step::Entry(entry) = step? else { return Ok(None) };
        match (entry.file(), &entry.record) {
            (Some(file), Some(record)) => {
                (files, bytes) = (files + 1, bytes.saturating_add(record.size));
                let indexed = survive(index.lookup(file.content))?.ok().flatten();
                if indexed.is_some_and(|indexed| indexed.size != record.size && chunks.has_exact_sizes(&indexed)) {
                    return blame(format!("the index gives another size for {}", printable(&entry.path)));
                }
            }
            (None, Some(_)) if entry.kind != Kind::File => {}
            _ => return blame(format!("its filetrees and attributes disagree about {}", printable(&entry.path))),
        }
    }
    if (files, bytes) == (stored.snapshot.file_count, stored.snapshot.original_size) {
        return Ok(None);
    }
    blame(format!("it has {files} files of {bytes} bytes, which is not what it says"))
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
