//! Chooses which of a job's repositories to read: the cheapest that can be reached and has the snapshot.
//!
//! A disk that has been away has a latest snapshot too, but not the job's. Taking that for the latest would restore
//! old files in silence, so unless the journal shows a copy to be current, all that can be reached are compared.

use super::removable::{Disk, Disks};
use super::{WorkError, journal_of};
use crate::journal::{JobState, Outcome};
use crate::manifest::{Job, Manifest, RepositorySpec};
use crate::monitor::Monitor;
use crate::repository::snapshots::{History, SnapshotChoice, StoredSnapshot};
use crate::repository::{self, CacheMode, Fallback, Repository};

pub(crate) struct Cheapest<'m> {
    pub(crate) spec: &'m RepositorySpec,
    /// It falls back on the others that are there.
    pub(crate) repository: Repository,
}

struct Candidate<'m> {
    spec: &'m RepositorySpec,
    repository: Repository,
}

/// `open` fetches a repository's secrets, or hands out one that is open already.
pub(crate) fn choose<'m>(
    manifest: &'m Manifest,
    job: &'m Job,
    wanted: &SnapshotChoice,
    mut open: impl FnMut(&RepositorySpec) -> Result<Repository, WorkError>,
    monitor: &Monitor,
) -> Result<Cheapest<'m>, WorkError> {
    let disks = Disks { manifest, job: Some(job), allow_new_repository: false };
    let mut candidates = Vec::new();
    let mut passed_over = Vec::new();
    for spec in job.cheapest_first() {
        if let Ok(Disk::Absent { .. }) = disks.find(spec) {
            passed_over.push(format!("{}: its disk is absent", spec.name));
            continue;
        }
        match open(spec) {
            Ok(repository) => candidates.push(Candidate { spec, repository }),
            Err(stopped @ WorkError::Postponed(_)) => return Err(stopped),
            Err(error) => passed_over.push(format!("{}: {}", spec.name, error.message())),
        }
    }

    let state = settled_state(manifest, job);
    let mut best: Option<(&Candidate<'_>, StoredSnapshot)> = None;
    for candidate in &candidates {
        let stored = match find_snapshot(&candidate.repository, job, wanted, monitor) {
            Ok(stored) => stored,
            Err(error @ repository::Error::Stopped(_)) => return Err(error.into()),
            Err(error) => {
                passed_over.push(format!("{}: {error}", candidate.spec.name));
                continue;
            }
        };
        let is_decisive = match wanted {
            _ if wanted.is_latest() => is_current(&state, candidate.spec, &stored),
            SnapshotChoice::Id(_) => true,
            SnapshotChoice::At(_) => false,
        };
        let is_newer =
            best.as_ref().is_none_or(|(_, cheaper)| stored.name > cheaper.name && !stored.holds_same_as(cheaper));
        if is_decisive || is_newer {
            best = Some((candidate, stored));
        }
        if is_decisive {
            passed_over.clear();
            break;
        }
    }

    let Some((chosen, _)) = best else {
        let reasons = passed_over.join("; ");
        return Err(WorkError::Failed(format!("no repository of job {} can give that snapshot ({reasons})", job.name)));
    };
    monitor.notice(format!("reading from repository {}", chosen.spec.name));
    for reason in passed_over {
        monitor.notice(format!("warning: a newer snapshot may be in {reason}"));
    }
    let mut fallbacks = Vec::new();
    for other in candidates.iter().filter(|other| other.spec.name != chosen.spec.name) {
        fallbacks.push(Fallback {
            name: other.spec.name.clone(),
            repository: other.repository.clone(),
            is_announced: true,
        });
    }
    Ok(Cheapest { spec: chosen.spec, repository: chosen.repository.falling_back_on(fallbacks) })
}

fn find_snapshot(
    repository: &Repository,
    job: &Job,
    wanted: &SnapshotChoice,
    monitor: &Monitor,
) -> repository::Result<StoredSnapshot> {
    let reader = repository.read(CacheMode::Cached, &monitor.silent())?;
    History::load_with_trash(&reader)?.choose(Some(&job.name), wanted).cloned()
}

/// Empty unless the journal knows how the job's last run ended, and so which repositories it has filled.
fn settled_state(manifest: &Manifest, job: &Job) -> JobState {
    let journal = journal_of(manifest);
    let last_run = journal.runs(Some(&job.name), 1).unwrap_or_default().pop();
    if last_run.is_none_or(|run| matches!(run.outcome, Outcome::Running | Outcome::Interrupted)) {
        return JobState::default();
    }
    journal.job_state(&job.name).unwrap_or_default()
}

/// Whether no sibling has had a later or a more complete archive, and the snapshot of that archive is still there.
fn is_current(state: &JobState, spec: &RepositorySpec, latest: &StoredSnapshot) -> bool {
    let Some(own) = state.copies.get(&spec.name) else { return false };
    let is_best = state
        .copies
        .values()
        .all(|other| (other.last_archived, other.is_complete) <= (own.last_archived, own.is_complete));
    is_best && own.snapshot.as_ref() == Some(&latest.name)
}
