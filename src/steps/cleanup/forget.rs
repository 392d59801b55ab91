//! `forget`: moves one snapshot to the trash, whatever `keep` would say, or takes it out again.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use super::last_copies::LastCopyFinder;
use super::plan::is_intact;
use crate::format::path::TreePathBuf;
use crate::monitor::Monitor;
use crate::repository::chunks::catalog;
use crate::repository::snapshots::{History, LocalCopies, StoredSnapshot, id_matches, trash};
use crate::repository::trees::Usage;
use crate::repository::{BlobId, CacheMode, Damage, Error, Index, Reader, Repository, Result, refuse};
use crate::steps::repair;

/// What would be lost with a snapshot.
#[derive(Default)]
pub(crate) struct FilesAtRisk {
    pub snapshot: String,
    pub paths: Vec<TreePathBuf>,
    /// Some or all of the snapshot cannot be read, so there may be more paths.
    pub is_partial: bool,
    /// The snapshot cannot be read, but `repair` has a copy to restore it from.
    pub is_repairable: bool,
    /// A later snapshot pins it, since it has the last good bytes of a file that seemed damaged in the source.
    pub is_pinned: bool,
}

impl FilesAtRisk {
    fn is_empty(&self) -> bool {
        self.paths.is_empty() && !self.is_partial && !self.is_pinned
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Forgotten {
    pub snapshot: String,
    pub was_in_trash: bool,
    pub held_only_copy: bool,
    pub restorable_for: String,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Undone {
    pub snapshot: String,
    pub was_in_trash: bool,
}

/// Where files would be lost, `consent` is asked first. If it says no, nothing changes and the step is refused.
pub(crate) fn forget(
    repository: &Repository,
    job: Option<&str>,
    id: &str,
    consent: &dyn Fn(&FilesAtRisk) -> bool,
    monitor: &Monitor,
) -> Result<Forgotten> {
    let lock = repository.lock(CacheMode::Cached, monitor)?;
    if lock.settings.shared {
        refuse!(
            "no snapshot is deleted from a repository shared with Arius; \
             if Arius no longer writes here, set shared-with-arius = false"
        );
    }
    repair::finish_interrupted(&lock)?;
    let history = History::load_with_trash(&lock)?;
    let name = choose_to_forget(&history, job, id)?;

    let was_in_trash = !lock.has_blob(&BlobId::Snapshot(name.clone()))?;
    let mut held_only_copy = false;
    if !was_in_trash {
        let at_risk = match history.named(name) {
            Some(stored) => files_at_risk(&lock, &history, stored)?,
            None => risk_of_unreadable(&lock, &history, name),
        };
        held_only_copy = !at_risk.is_empty();
        if held_only_copy && !consent(&at_risk) {
            return Err(Error::Declined("nothing was forgotten".to_owned()));
        }
        trash::move_to_trash(&lock, std::slice::from_ref(name))?;
    }
    trash::update_trashed_list(&lock, |names| {
        names.insert(name.clone());
    })?;
    lock.confirm_lock()?;

    let restorable_for = humantime::format_duration(lock.options.policy.trash_for).to_string();
    Ok(Forgotten { snapshot: name.clone(), was_in_trash, held_only_copy, restorable_for })
}

/// Takes a snapshot out of the trash, if it would restore in full.
pub(crate) fn undo(repository: &Repository, job: Option<&str>, id: &str, monitor: &Monitor) -> Result<Undone> {
    let lock = repository.lock(CacheMode::Uncached, monitor)?;
    repair::finish_interrupted(&lock)?;
    let history = History::load_with_trash(&lock)?;
    let stored = choose_to_undo(&history, job, id)?;

    let was_in_trash = !stored.is_live();
    if was_in_trash && let Some(fault) = first_fault(&lock, stored)? {
        refuse!("snapshot {} stays in the trash, since {fault}; `arius-run check` says how to mend it", stored.name);
    }
    trash::take_out_of_trash(&lock, stored)?;
    lock.confirm_lock()?;
    Ok(Undone { snapshot: stored.name.clone(), was_in_trash })
}

/// A snapshot that cannot be read can be forgotten too.
fn choose_to_forget<'a>(history: &'a History, job: Option<&str>, id: &str) -> Result<&'a String> {
    let readable = snapshots_of(history, job).into_iter().map(|stored| &stored.name);
    let unreadable = history.unreadable.iter().map(|unreadable| &unreadable.name);
    match only_match(readable.chain(unreadable), id)? {
        Some(name) => Ok(name),
        None => Ok(&history.select(job, id)?.name),
    }
}

/// Here `latest` means the job's newest snapshot in the trash.
fn choose_to_undo<'a>(history: &'a History, job: Option<&str>, id: &str) -> Result<&'a StoredSnapshot> {
    if id.eq_ignore_ascii_case("latest") {
        let job = history.choose_job(job)?;
        let Some(newest) = history.of_job(job).into_iter().rfind(|stored| !stored.is_live()) else {
            refuse!("job {job} has no snapshot in the trash");
        };
        return Ok(newest);
    }
    let trashed = snapshots_of(history, job).into_iter().filter(|stored| !stored.is_live());
    match only_match(trashed.map(|stored| &stored.name), id)? {
        Some(name) => history.select(job, name),
        None => history.select(job, id),
    }
}

fn snapshots_of<'a>(history: &'a History, job: Option<&str>) -> Vec<&'a StoredSnapshot> {
    match job {
        Some(job) => history.of_job(job),
        None => history.snapshots.iter().collect(),
    }
}

/// Refuses an `id` that several names start with.
fn only_match<'a>(names: impl Iterator<Item = &'a String>, id: &str) -> Result<Option<&'a String>> {
    let mut matches: Vec<_> = names.filter(|name| id_matches(id, name)).collect();
    if matches.len() > 1 {
        refuse!("{} snapshots start with \"{id}\"; give more of the name", matches.len());
    }
    Ok(matches.pop())
}

fn files_at_risk(reader: &Arc<Reader>, history: &History, stored: &StoredSnapshot) -> Result<FilesAtRisk> {
    let mut kept = history.of_job(history.job_of(stored));
    kept.retain(|other| other.is_live());
    let position = kept.iter().position(|other| other.name == stored.name).unwrap_or(0);

    let mut finder = LastCopyFinder::new(reader, kept.last().copied())?;
    for later in kept.iter().skip(position + 1) {
        finder.note_staying(later);
    }
    let last_copies = finder.find(stored)?;
    let is_partial = last_copies.is_partial;
    let mut files: Vec<_> = last_copies.into_files().collect();

    // An earlier snapshot saves a file only if `keep` would then hold on to it for that file's sake.
    for earlier in kept[..position].iter().rev() {
        if files.is_empty() {
            break;
        }
        let saved: HashSet<_> = finder.find(earlier)?.into_files().map(|file| file.content).collect();
        files.retain(|file| !saved.contains(&file.content));
    }

    let is_pinned = is_pinned(history, &stored.name);
    let paths = files.into_iter().map(|file| file.path).collect();
    Ok(FilesAtRisk { snapshot: stored.name.clone(), paths, is_partial, is_repairable: false, is_pinned })
}

/// Nothing tells which files an unreadable snapshot has, so it may have the only copy of any.
fn risk_of_unreadable(reader: &Reader, history: &History, name: &str) -> FilesAtRisk {
    FilesAtRisk {
        snapshot: name.to_owned(),
        paths: Vec::new(),
        is_partial: true,
        is_repairable: repair::copy_of_snapshot(history, &LocalCopies::load(reader), name).is_some(),
        is_pinned: is_pinned(history, name),
    }
}

fn is_pinned(history: &History, name: &str) -> bool {
    let kept = history.snapshots.iter().filter(|stored| stored.is_live());
    let mut pinned = kept.filter_map(StoredSnapshot::origin).flat_map(|origin| &origin.protects);
    pinned.any(|pinned| pinned == name)
}

/// Why the snapshot would not restore in full, as far as listings can tell.
fn first_fault(reader: &Arc<Reader>, stored: &StoredSnapshot) -> Result<Option<String>> {
    let index = Index::open(reader)?;
    index.require_all()?;
    let usage = Usage::of_everything(reader, &index, &[stored])?;
    if let Some(damage) = usage.damage.first() {
        return Ok(Some(damage.to_string()));
    }
    if usage.unindexed > 0 {
        return Ok(Some("it needs content that the index lacks".to_owned()));
    }
    let chunks = catalog::data_chunks(reader)?;
    let suspects = reader.state.suspect_chunks()?;
    for hash in usage.chunks.keys() {
        let blob = BlobId::Chunk(*hash);
        let Some(chunk) = chunks.get(hash) else { return Ok(Some(Damage::Missing(blob).to_string())) };
        if !is_intact(chunk, &suspects) {
            return Ok(Some(format!("{blob} is damaged")));
        }
    }
    Ok(None)
}
