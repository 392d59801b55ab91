//! Sorts the inspected entries, in the snapshot's order, into the lists of a plan.

use super::conflicts::{Action, ConflictResolver};
use super::inspect::{InspectedEntry, Inspector};
use super::link_groups::LinkGroups;
use super::{FolderItem, Plan, PointerItem, RestoreItem};
use crate::format::path::PathKey;
use crate::platform::{Kind, Replace};
use crate::repository::Result;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Entry, Selection};
use crate::source::pointers::PointerFile;
use crate::steps::browse::ShownPath;
use crate::steps::marks::{self, ShownMark};
use crate::steps::restore::report::MarkedPath;
use crate::steps::restore::session::{NO_FOLDER, Session};
use crate::steps::restore::wanted::WantedAttributes;

pub(super) struct Planner<'a> {
    session: &'a Session,
    inspector: &'a Inspector,
    stored: &'a StoredSnapshot,
    selection: Selection,
    plan: Plan,
    resolver: ConflictResolver<'a>,
    link_groups: LinkGroups,
    /// The latest entry that was skipped. Nothing under it is tried.
    skipped: Option<PathKey>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(
        session: &'a Session,
        inspector: &'a Inspector,
        stored: &'a StoredSnapshot,
        selection: Selection,
    ) -> Result<Self> {
        Ok(Self {
            session,
            inspector,
            stored,
            selection,
            plan: Plan::new(&session.reader)?,
            resolver: ConflictResolver::new(session, inspector.root.clone()),
            link_groups: LinkGroups::new(session.reader.state.scratch()),
            skipped: None,
        })
    }

    pub(crate) fn add(&mut self, inspected: InspectedEntry) -> Result<()> {
        let InspectedEntry { entry, state, location } = inspected;
        if entry.is_left_out() {
            self.report_mark(&entry);
            return Ok(());
        }
        let is_selected = self.selection.includes(&entry.key);
        if is_selected {
            self.report_mark(&entry);
        } else if entry.kind != Kind::Folder {
            return Ok(());
        }
        if self.skipped.as_ref().is_some_and(|folder| folder.contains(&entry.key)) {
            self.session.leave_out(&entry.path, NO_FOLDER);
            return Ok(());
        }

        let action = self.resolver.decide(&entry, state);
        let existing = match action {
            Action::Create | Action::Replace(_) => None,
            Action::Reuse(existing) => Some(existing),
            Action::Skip => {
                self.skipped = Some(entry.key);
                return Ok(());
            }
        };
        let group = entry.link_group();
        let file = entry.file();
        let is_top = self.inspector.is_top(&entry);
        if file.is_some() && self.session.options.target.sources().is_some() {
            self.plan.files.push(&entry.path)?;
        }
        let wanted = self.wanted_attributes(&entry);
        let replace = match action {
            Action::Replace(replace) => replace,
            _ => Replace::Nothing,
        };
        let item = RestoreItem { path: entry.path, wanted, replace };
        if let Some(file) = file
            && self.session.options.write_pointers
            && PointerFile::can_stand_for(&item.path)
        {
            self.plan.pointers.push(&PointerItem { file: item.path.clone(), content: file.content })?;
        }

        if entry.kind == Kind::Folder {
            let exists = existing.is_some() || is_top;
            self.plan.folders.push(&FolderItem { item, is_selected, exists })?;
        } else if let Some((file, group)) = file.zip(group) {
            self.link_groups.add(item, file, group, existing)?;
        } else if let Some(existing) = existing {
            self.plan.add_existing(self.session, &item, existing)?;
        } else if let Some(file) = file {
            let location = match location {
                Some(location) => location,
                None => self.inspector.locate(file)?,
            };
            self.plan.add_download(self.session, self.inspector, &item, location)?;
        } else if entry.kind == Kind::File {
            self.session.fail(&item.path, "its folder's filetree is lost");
        } else {
            self.plan.special_files.push(&item)?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Plan> {
        self.link_groups.find_originals_outside(&self.selection, self.stored, self.inspector, &mut self.resolver)?;
        self.link_groups.add_to_plan(&mut self.plan, self.session, self.inspector)?;
        self.plan.downloads.sort()?;
        Ok(self.plan)
    }

    fn report_mark(&self, entry: &Entry) {
        let Some(mark) = entry.mark() else { return };
        self.session.warn(&entry.path, marks::explain(mark));
        let marked = MarkedPath { path: ShownPath(entry.path.to_vec()), mark: ShownMark::of(Some(mark)) };
        self.session.report.lock().marked.push(marked);
    }

    fn wanted_attributes(&self, entry: &Entry) -> WantedAttributes {
        // No folder held the sources of a table, so the target keeps its own attributes.
        if entry.key.is_root() && self.stored.origin().is_some_and(|origin| !origin.sources.is_empty()) {
            return WantedAttributes::Unrecorded { mode: 0o777 & !self.session.umask, mtime: None };
        }
        if let Some(record) = &entry.record {
            let mut record = record.clone();
            if let Some(unix) = &mut record.attributes.unix {
                (unix.uid, unix.gid) = unix.local_owner();
            }
            return WantedAttributes::Recorded(record);
        }
        // In a snapshot of our own the attributes have been lost, and the path may have been private.
        let umask = if self.stored.origin().is_some() { 0o077 } else { self.session.umask };
        let widest_mode = if entry.kind == Kind::Folder { 0o777 } else { 0o666 };
        WantedAttributes::Unrecorded { mode: widest_mode & !umask, mtime: entry.file().map(|file| file.modified) }
    }
}
