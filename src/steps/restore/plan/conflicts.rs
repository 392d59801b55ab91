//! Decides what to do with an entry, given what the target has under its name.

use std::collections::HashMap;
use std::io;

use super::inspect::{ExistingEntry, TargetState};
use crate::format::path::TreePath;
use crate::platform::{self, EditedMeanwhile, FileId, FolderCursor, Kind, Replace, Root, Stat};
use crate::repository::trees::{Entry, LinkGroup};
use crate::source::pointers::PointerFile;
use crate::steps::listings::Listings;
use crate::steps::restore::Session;

#[derive(Clone, Copy)]
pub(super) enum Action {
    Create,
    Replace(Replace),
    /// What the target has is right, except perhaps for its attributes.
    Reuse(ExistingEntry),
    /// The entry is not restored, and the user has been told why.
    Skip,
}

pub(super) struct ConflictResolver<'a> {
    session: &'a Session,
    /// `None` if the target does not exist yet.
    listings: Option<Listings>,
    /// `None` if the target does not exist yet.
    folders: Option<FolderCursor>,
    /// For each inode with several names in the target: the group of the first entry that matched it.
    claimed_inodes: HashMap<FileId, Option<LinkGroup>>,
}

impl<'a> ConflictResolver<'a> {
    pub(crate) fn new(session: &'a Session, root: Option<Root>) -> Self {
        let folders = root.clone().map(FolderCursor::new);
        Self { session, folders, listings: root.map(Listings::new), claimed_inodes: HashMap::new() }
    }

    pub(crate) fn decide(&mut self, entry: &Entry, state: TargetState) -> Action {
        let session = self.session;
        let overwrite = session.options.overwrite;
        let is_folder = entry.kind == Kind::Folder;
        if !is_folder && platform::is_partial_name(entry.path.file_name()) {
            session.leave_out(&entry.path, "it has the name of an unfinished file of a restore");
            return Action::Skip;
        }
        if matches!(state, TargetState::Absent) {
            if !overwrite && self.has_pointer_to_other_content(entry) {
                session.report_conflict(&entry.path, "its pointer stands for other content; --overwrite replaces that");
                return Action::Skip;
            }
            return Action::Create;
        }
        match self.target_has_exact_name(&entry.path) {
            Ok(true) => {}
            // Writing it will show what is wrong with its name or its folder.
            _ if matches!(state, TargetState::Unreadable(_)) => return Action::Create,
            Ok(false) => {
                session.leave_out(&entry.path, "the target has a name that its file system cannot tell from this one");
                return Action::Skip;
            }
            Err(error) => {
                session.leave_out(&entry.path, error);
                return Action::Skip;
            }
        }
        if let TargetState::Matching(existing) = state
            && self.claim_inode(entry, existing)
        {
            return Action::Reuse(existing);
        }

        let why = match state {
            TargetState::Different(Kind::Folder) => "a folder has its name, and a restore never removes one",
            TargetState::Unreadable(error) if is_folder || !overwrite => {
                &format!("what is there cannot be read: {error}")
            }
            TargetState::Matching(existing) if overwrite => return Action::Replace(Replace::version(&existing.stat)),
            _ if overwrite => return self.replace_unless_edited(entry),
            TargetState::Matching(_) => "it is a hard link to another file of the snapshot; --overwrite separates them",
            _ if is_folder => "it is not a folder, so nothing under it is restored; --overwrite replaces it with one",
            _ => "it differs from the snapshot; --overwrite replaces it",
        };
        session.report_conflict(&entry.path, why);
        Action::Skip
    }

    fn replace_unless_edited(&mut self, entry: &Entry) -> Action {
        let Some(stat) = self.stat(&entry.path) else { return Action::Replace(Replace::Anything) };
        if self.session.options.overwrite_agreed_at.is_some_and(|agreed_at| stat.ctime > agreed_at) {
            self.session.report_conflict(&entry.path, EditedMeanwhile);
            return Action::Skip;
        }
        Action::Replace(Replace::version(&stat))
    }

    fn stat(&mut self, path: &TreePath) -> Option<Stat> {
        let (dir, name) = self.folders.as_mut()?.parent_of(path).ok()?;
        dir.stat(name).ok()
    }

    /// In a source, a lone pointer is its file. The next run would point it to whatever is put beside it.
    fn has_pointer_to_other_content(&mut self, entry: &Entry) -> bool {
        if self.session.options.target.sources().is_none() {
            return false;
        }
        let Some(folders) = &mut self.folders else { return false };
        let Ok((dir, name)) = folders.parent_of(&entry.path) else { return false };
        let content = entry.file().map(|file| file.content);
        PointerFile::read_lone(&dir, name).is_some_and(|pointer| Some(pointer.content) != content)
    }

    pub(crate) fn target_has_exact_name(&mut self, path: &TreePath) -> io::Result<bool> {
        let Some(listings) = &mut self.listings else { return Ok(false) };
        Ok(listings.kind_of(path)?.is_some())
    }

    /// Returns whether the existing file may stand for the entry. It may not if it has hard links that the snapshot
    /// does not give it, and that matters.
    fn claim_inode(&mut self, entry: &Entry, existing: ExistingEntry) -> bool {
        // Arius's snapshots have no records, and so say nothing about links.
        if entry.kind != Kind::File || existing.stat.links < 2 || entry.record.is_none() {
            return true;
        }
        let group = entry.link_group();
        // Mending its attributes in place would change a file outside the target.
        if group.is_none() && !existing.has_same_attributes && self.session.options.overwrite {
            return false;
        }
        if let Some(claimant) = self.claimed_inodes.get(&existing.stat.id()) {
            return group.is_some() && *claimant == group;
        }
        self.claimed_inodes.insert(existing.stat.id(), group);
        true
    }
}
