//! Searches every snapshot for files by name, and shows each version once.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use globset::{GlobBuilder, GlobMatcher};
use jiff::Timestamp;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use super::homes::Homes;
use super::{Emit, ShownPath, timestamp};
use crate::format::filetree::Child;
use crate::format::unicode::{composed, composed_text};
use crate::format::{ContentHash, path};
use crate::monitor::{Monitor, Severity};
use crate::repository::walk::{Cursor, Selection, Walk};
use crate::repository::{self};

/// Without a slash it is matched against names, and with one against whole paths.
#[derive(Clone, Debug)]
pub struct Pattern {
    as_typed: GlobMatcher,
    /// For names in their comparable spelling.
    comparable: GlobMatcher,
    ignore_case: bool,
    is_for_paths: bool,
}

impl Pattern {
    pub fn new(glob: &str, ignore_case: bool) -> Result<Self> {
        let compile = |glob: &str| -> Result<GlobMatcher> {
            Ok(GlobBuilder::new(glob).literal_separator(true).case_insensitive(ignore_case).build()?.compile_matcher())
        };
        let relative = glob.trim_start_matches("./").trim_start_matches('/');
        let mut comparable = composed_text(relative);
        if ignore_case {
            comparable = lowered_beyond_ascii(&comparable);
        }
        Ok(Self {
            as_typed: compile(relative)?,
            comparable: compile(&comparable)?,
            ignore_case,
            is_for_paths: glob.contains('/'),
        })
    }

    fn matches(&self, path: &[u8]) -> bool {
        let text = if self.is_for_paths { path } else { path::split(path).1 };
        if self.as_typed.is_match(OsStr::from_bytes(text)) {
            return true;
        }
        if text.is_ascii() {
            return false;
        }
        let text = composed(text);
        match str::from_utf8(&text) {
            Ok(text) if self.ignore_case => self.comparable.is_match(lowered_beyond_ascii(text)),
            _ => self.comparable.is_match(OsStr::from_bytes(&text)),
        }
    }
}

/// The matcher itself ignores the case of ASCII letters alone.
fn lowered_beyond_ascii(text: &str) -> String {
    let mut lowered = String::new();
    for character in text.chars() {
        if character.is_ascii() {
            lowered.push(character);
        } else {
            lowered.extend(character.to_lowercase());
        }
    }
    lowered
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub job: String,
    /// The newest snapshot that has this version.
    pub snapshot: String,
    pub path: ShownPath,
    pub size: Option<u64>,
    pub modified: Option<Timestamp>,
    pub content: ContentHash,
    /// Only snapshots in the trash have it.
    pub trashed: bool,
}

pub fn run(
    repository: &repository::Options,
    job: Option<&str>,
    pattern: &Pattern,
    monitor: &Monitor,
    emit: Emit<'_, Row>,
) -> Result<()> {
    let (repository, history) = super::open(repository, monitor)?;
    let homes = Homes::open(&repository)?;
    let jobs = job.map_or_else(|| Ok(history.jobs()), |job| history.choose_job(Some(job)).map(|job| [job].into()))?;
    for job in jobs {
        let mut snapshots = history.of_job(job);
        snapshots.sort_by_key(|stored| stored.trashed.is_none());
        repository.prefetch_trees(snapshots.iter().map(|stored| stored.snapshot.root_hash))?;
        // A folder or file that has been seen at this path with this hash has nothing new to show.
        let mut seen = HashSet::new();
        for stored in snapshots.into_iter().rev() {
            let (mut walk, mut true_names) = (Walk::of_trees(&repository, &stored.snapshot), None);
            while let Some(entry) = walk.next_entry()? {
                let mut is_new = |hash: [u8; 32]| seen.insert(xxh3_128(&[&entry.key.0[..], &hash].concat()));
                let file = match entry.child {
                    Some(Child::File(file)) => file,
                    Some(Child::Folder(tree)) if is_new(tree.0) => continue,
                    _ => {
                        walk.skip_folder();
                        continue;
                    }
                };
                let mut path = entry.path.clone();
                if path::has_stand_in(&path) {
                    let cursor = match &mut true_names {
                        Some(cursor) => cursor,
                        none => {
                            none.insert(Cursor::new(Walk::new(&repository, &stored.snapshot, Selection::default())?))
                        }
                    };
                    match cursor.find(&entry.key)? {
                        Some(named) if named.record.is_some() => path = named.path,
                        _ => {
                            if let Some(damage) = cursor.damage_at(&entry.key) {
                                monitor.problem(Severity::Failure, &path, format!("its true name is lost: {damage}"));
                            }
                        }
                    }
                }
                if pattern.matches(&path) && is_new(file.content.0) {
                    emit(Row {
                        job: job.to_owned(),
                        snapshot: stored.name.clone(),
                        path: ShownPath(path),
                        size: homes.of(file.content)?.map(|home| home.size),
                        modified: timestamp(file.modified),
                        content: file.content,
                        trashed: stored.trashed.is_some(),
                    })?;
                }
            }
        }
    }
    Ok(())
}
