//! `forget`: moves one snapshot to the trash, whatever `keep` would say, or takes it out again.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::last_copies::LastCopies;
use crate::format::layout;
use crate::monitor::Monitor;
use crate::repository::history::{History, Stored, id_matches, kept_name};
use crate::repository::usage::Usage;
use crate::repository::{self, Damaged, Freshness, Index, Locked, Probe};
use crate::steps::repair;

/// What would be lost with a snapshot.
#[derive(Default)]
pub struct Stakes {
    pub snapshot: String,
    pub paths: Vec<Vec<u8>>,
    pub is_partial: bool,
    pub is_protected: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Forgotten {
    pub snapshot: String,
    pub was_in_trash: bool,
    pub held_only_copy: bool,
    pub restorable_for: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Undone {
    pub snapshot: String,
    pub was_in_trash: bool,
}

/// Where files would be lost, `consent` is asked first, and refuses with an error.
pub fn forget(
    repository: &repository::Options,
    job: Option<&str>,
    id: &str,
    consent: &dyn Fn(&Stakes) -> Result<()>,
    monitor: &Monitor,
) -> Result<Forgotten> {
    let locked = Probe::new(repository, monitor)?.lock(Freshness::Cached)?;
    ensure!(
        !locked.settings.shared,
        "no snapshot is deleted from a repository shared with Arius; if Arius no longer writes here, set shared-with-arius = false"
    );
    repair::finish_interrupted(&locked, repository)?;
    let history = History::load_with_trash(&locked)?;
    let mut names: Vec<_> = snapshots_of(&history, job).into_iter().map(|stored| &stored.name).collect();
    names.extend(history.unreadable.iter().map(|unreadable| &unreadable.name));
    let name = match only_match(names, id)? {
        Some(name) => name,
        None => &history.select(job, id)?.name,
    };
    let was_in_trash = locked.store.head(&kept_name(name))?.is_none();
    let mut held_only_copy = false;
    if !was_in_trash {
        if let Some(stored) = history.named(name) {
            let stakes = stakes(&locked, &history, stored)?;
            held_only_copy = !stakes.is_empty();
            if held_only_copy {
                consent(&stakes)?;
            }
        }
        locked.move_to_trash(std::slice::from_ref(name))?;
    }
    locked.change_recorded_trash(|names| names.extend([name.clone()]))?;
    locked.confirm()?;
    Ok(Forgotten {
        snapshot: name.clone(),
        was_in_trash,
        held_only_copy,
        restorable_for: humantime::format_duration(repository.policy.trash_for).to_string(),
    })
}

/// Here `latest` means the job's newest snapshot in the trash.
pub fn undo(repository: &repository::Options, job: Option<&str>, id: &str, monitor: &Monitor) -> Result<Undone> {
    let locked = Probe::new(repository, monitor)?.lock(Freshness::FromStore)?;
    repair::finish_interrupted(&locked, repository)?;
    let history = History::load_with_trash(&locked)?;
    let mut trashed = snapshots_of(&history, job);
    trashed.retain(|stored| stored.trashed.is_some());
    let stored = if id.eq_ignore_ascii_case("latest") {
        let job = history.choose_job(job)?;
        match history.of_job(job).into_iter().rfind(|stored| stored.trashed.is_some()) {
            Some(stored) => stored,
            None => bail!("job {job} has no snapshot in the trash"),
        }
    } else {
        let name = only_match(trashed.iter().map(|stored| &stored.name).collect(), id)?;
        history.select(job, name.map_or(id, String::as_str))?
    };
    let was_in_trash = stored.trashed.is_some();
    if was_in_trash && let Some(fault) = first_fault(&locked, stored)? {
        bail!("snapshot {} stays in the trash, since {fault}; `arius-run check` says how to mend it", stored.name);
    }
    locked.take_out_of_trash(stored)?;
    locked.confirm()?;
    Ok(Undone { snapshot: stored.name.clone(), was_in_trash })
}

fn snapshots_of<'a>(history: &'a History, job: Option<&str>) -> Vec<&'a Stored> {
    match job {
        Some(job) => history.of_job(job),
        None => history.snapshots.iter().collect(),
    }
}

fn only_match<'a>(mut names: Vec<&'a String>, id: &str) -> Result<Option<&'a String>> {
    names.retain(|name| id_matches(id, name));
    ensure!(names.len() <= 1, "{} snapshots start with \"{id}\"; give more of the name", names.len());
    Ok(names.pop())
}

fn stakes(locked: &Locked, history: &History, stored: &Stored) -> Result<Stakes> {
    let mut kept = history.of_job(history.job_of(stored));
    kept.retain(|other| other.trashed.is_none());
    let position = kept.iter().position(|other| other.name == stored.name).unwrap_or(0);
    let mut last_copies = LastCopies::new(locked, kept.last().copied())?;
    for later in kept.iter().skip(position + 1) {
        last_copies.note_staying(later);
    }
    let holding = last_copies.holding_of(stored)?;
    let mut files = holding.only_copies;
    files.extend(holding.last_versions);

    // An earlier snapshot saves a file only if `keep` would then hold on to it for that file's sake.
    for earlier in kept[..position].iter().rev() {
        if files.is_empty() {
            break;
        }
        let holding = last_copies.holding_of(earlier)?;
        let saved: HashSet<_> =
            holding.only_copies.iter().chain(&holding.last_versions).map(|file| file.content).collect();
        files.retain(|file| !saved.contains(&file.content));
    }
    Ok(Stakes {
        snapshot: stored.name.clone(),
        paths: files.into_iter().map(|file| file.path).collect(),
        is_partial: holding.is_partial,
        is_protected: kept
            .iter()
            .filter_map(|other| other.origin())
            .any(|origin| origin.protects.contains(&stored.name)),
    })
}

/// Why the snapshot would not restore in full, as far as listings can tell.
fn first_fault(locked: &Locked, stored: &Stored) -> Result<Option<String>> {
    let index = Index::open(locked)?;
    index.require_all()?;
    let usage = Usage::of_everything(locked, &index, &[stored])?;
    if let Some(damage) = usage.damage.first() {
        return Ok(Some(damage.to_string()));
    }
    if usage.unindexed > 0 {
        return Ok(Some("it needs content that the index lacks".into()));
    }
    let chunks = locked.data_chunks()?;
    let suspects = locked.state.suspects();
    for hash in usage.chunks.keys() {
        let name = layout::chunk(*hash);
        match chunks.get(hash) {
            None => return Ok(Some(Damaged::missing(&name).to_string())),
            Some(chunk) if chunk.is_cut_or_grown() || suspects.contains(hash) => {
                return Ok(Some(format!("{name} is damaged")));
            }
            Some(_) => {}
        }
    }
    Ok(None)
}

impl Stakes {
    fn is_empty(&self) -> bool {
        self.paths.is_empty() && !self.is_partial && !self.is_protected
    }
}
