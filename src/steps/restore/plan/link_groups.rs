//! Plans the files that are hard links to each other. One of each group is the original, and the others link to it.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::conflicts::ConflictResolver;
use super::inspect::{ExistingEntry, Inspector, TargetState};
use super::{LinkItem, Plan, RestoreItem};
use crate::format::filetree::FileLine;
use crate::format::path::TreePathBuf;
use crate::platform::{FileId, FolderCursor, Replace};
use crate::repository::Result;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{LinkGroup, Selection, Walk};
use crate::spool::Spool;
use crate::steps::restore::Session;

/// The file that the others of its group link to.
struct Original {
    path: TreePathBuf,
    /// `None` if the target does not have it yet.
    id: Option<FileId>,
}

#[derive(Serialize, Deserialize)]
struct Member {
    item: RestoreItem,
    file: FileLine,
    group: LinkGroup,
    existing: Option<ExistingEntry>,
}

/// Holds the members back until it is known which of each group the target has.
pub(super) struct LinkGroups {
    members: Spool<Member>,
    /// Every selected group, with its original once it has one.
    originals: HashMap<LinkGroup, Option<Original>>,
}

impl LinkGroups {
    pub(crate) fn new(scratch: &Path) -> Self {
        Self { members: Spool::new(scratch), originals: HashMap::new() }
    }

    pub(crate) fn add(
        &mut self,
        item: RestoreItem,
        file: FileLine,
        group: LinkGroup,
        existing: Option<ExistingEntry>,
    ) -> Result<()> {
        let original = self.originals.entry(group).or_default();
        if original.is_none()
            && let Some(existing) = existing
        {
            *original = Some(Original { path: item.path.clone(), id: Some(existing.stat.id()) });
        }
        Ok(self.members.push(&Member { item, file, group, existing })?)
    }

    /// An earlier restore of another `--path` may have brought a link to the same file.
    pub(crate) fn find_originals_outside(
        &mut self,
        selection: &Selection,
        stored: &StoredSnapshot,
        inspector: &Inspector,
        resolver: &mut ConflictResolver<'_>,
    ) -> Result<()> {
        let Some(root) = &inspector.root else { return Ok(()) };
        if selection.is_everything() || self.originals.values().all(Option::is_some) {
            return Ok(());
        }
        let mut cursor = FolderCursor::new(root.clone());
        let mut walk = Walk::new(&inspector.reader, &stored.snapshot, Selection::default())?;
        // Outside the selection, damage or a folder that cannot be listed can only cost a download.
        while let Some(entry) = walk.next_entry_ignoring_damage()? {
            if entry.key.is_root() {
                continue;
            }
            if selection.includes(&entry.key) || !resolver.target_has_exact_name(&entry.path).unwrap_or(false) {
                walk.skip_folder();
                continue;
            }
            let Some(group) = entry.link_group() else { continue };
            let Some(original) = self.originals.get_mut(&group) else { continue };
            if original.is_none()
                && let TargetState::Matching(existing) = inspector.target_state(&mut cursor, &entry)?
                && existing.has_same_attributes
            {
                *original = Some(Original { path: entry.path, id: Some(existing.stat.id()) });
            }
        }
        Ok(())
    }

    /// Where the target has no member of a group, the first is downloaded and becomes the original.
    pub(crate) fn add_to_plan(mut self, plan: &mut Plan, session: &Session, inspector: &Inspector) -> Result<()> {
        let in_place = self.originals.values().flatten().map(|original| original.path.clone());
        session.linkable_files.lock().extend(in_place);
        for member in self.members.into_items()? {
            let Member { mut item, file, group, existing } = member?;
            let Some(Some(original)) = self.originals.get(&group) else {
                plan.add_download(session, inspector, &item, inspector.locate(file)?)?;
                self.originals.insert(group, Some(Original { path: item.path, id: None }));
                continue;
            };
            if let Some(existing) = existing {
                if original.id == Some(existing.stat.id()) {
                    plan.add_existing(session, &item, existing)?;
                    continue;
                }
                if !session.options.overwrite {
                    let why =
                        format!("it is a copy of {}, not a hard link; --overwrite links them", original.path.display());
                    session.report_conflict(&item.path, why);
                    continue;
                }
                item.replace = Replace::version(&existing.stat);
            }
            session.report.lock().planned.add(item.wanted.recorded_size().unwrap_or(0));
            plan.hard_links.push(&LinkItem { item, original: original.path.clone() })?;
        }
        Ok(())
    }
}
