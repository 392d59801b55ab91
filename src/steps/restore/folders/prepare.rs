//! Makes the folders that the target lacks, and decides which of the existing ones a restore may change.

use std::io;
use std::sync::Arc;

use super::{LastStep, PreparedFolder, UNFINISHED_MODE};
use crate::platform::staging::explain_name_error;
use crate::platform::{self, Attributes, Dir, FolderCursor, Root, Stat, Xattr};
use crate::repository::Result;
use crate::spool::Spool;
use crate::steps::restore::Session;
use crate::steps::restore::plan::{FolderItem, RestoreItem};
use crate::steps::restore::wanted::Differences;

const STICKY_AND_ACCESS_BITS: u32 = 0o1777;
/// The sticky bit and write access for all, as `/tmp` has.
const SHARED_BITS: u32 = 0o1002;
const OWNER_BITS: u32 = 0o700;

pub(in crate::steps::restore) fn create(
    session: &Session,
    root: &Root,
    folders: Spool<FolderItem>,
) -> Result<Spool<PreparedFolder>> {
    let mut cursor = FolderCursor::new(root.clone());
    let mut prepared = Spool::new(session.reader.state.scratch());
    for folder in folders.into_items()? {
        session.monitor().stop.check()?;
        let folder = folder?;
        match prepare(session, &mut cursor, &folder) {
            Ok(last_step) => prepared.push(&PreparedFolder { item: folder.item, last_step })?,
            Err(error) => session.fail_folder(&folder.item.path, error)?,
        }
    }
    Ok(prepared)
}

/// Names the existing folders whose attributes a restore would leave wrong, and changes nothing.
pub(in crate::steps::restore) fn compare(session: &Session, root: &Root, folders: Spool<FolderItem>) -> Result<()> {
    let mut cursor = FolderCursor::new(root.clone());
    for folder in folders.into_items()? {
        session.monitor().stop.check()?;
        let folder = folder?;
        if !folder.exists {
            continue;
        }
        let examined = cursor.folder(&folder.item.path).and_then(|dir| examine(session, &dir, &folder));
        if let Err(error) = examined {
            session.fail_folder(&folder.item.path, error)?;
        }
    }
    Ok(())
}

fn prepare(session: &Session, cursor: &mut FolderCursor, folder: &FolderItem) -> io::Result<LastStep> {
    let item = &folder.item;
    if !folder.exists {
        let (parent, name) = session.parent_for_new(cursor, &item.path)?;
        if item.replace.is_allowed() {
            parent.require_unedited(name, item.replace)?;
            parent.remove_file(name)?;
        }
        let Err(error) = parent.create_dir(name, UNFINISHED_MODE) else { return Ok(LastStep::SetAttributes) };
        // Without the exact name, what exists is another folder that is spelled almost alike.
        let has_appeared = error.kind() == io::ErrorKind::AlreadyExists && has_child(&parent, |child| child == name)?;
        if !has_appeared {
            return Err(explain_name_error(error));
        }
    }
    let dir = cursor.folder(&item.path)?;
    let last_step = examine(session, &dir, folder)?;
    if last_step == LastStep::SetAttributes {
        reset_attributes(session, &dir, item);
    }
    Ok(last_step)
}

/// Makes an existing folder like one that has just been created.
fn reset_attributes(session: &Session, dir: &Arc<Dir>, item: &RestoreItem) {
    if session.file_systems.limits(dir).keeps_modes {
        // If this is refused, so is setting the attributes later, and that is reported.
        let _ = platform::set_mode(dir.file(), UNFINISHED_MODE);
    }
    if let Some(record) = item.wanted.record()
        && let Err(error) = record.attributes.remove_surplus_xattrs(dir, b".")
    {
        session.note_lost_attributes(&item.path, error);
    }
}

/// Decides what to do with an existing folder, and reports the differences that will stay.
fn examine(session: &Session, dir: &Arc<Dir>, folder: &FolderItem) -> io::Result<LastStep> {
    let item = &folder.item;
    let stat = Stat::of(dir.file())?;
    let found = Attributes::new(&stat, platform::xattrs_of(dir.file())?);
    if stat.mode & STICKY_AND_ACCESS_BITS == UNFINISHED_MODE {
        return Ok(LastStep::SetAttributes);
    }
    // A folder of the source is newer than any snapshot of it.
    let is_to_be_overwritten = session.options.overwrite && folder.is_selected;
    let keeps_own_attributes = session.options.target.sources().is_some() && !is_to_be_overwritten;
    if item.wanted.record().is_none() || keeps_own_attributes {
        return Ok(LastStep::SyncOnly);
    }
    let mut differences = item.wanted.compare(&found, session.file_systems.limits(dir));
    // Any new child moves a folder's time, so that is no difference to report.
    differences.time = false;
    if item.path.is_root() && differences.any() {
        let is_shared = stat.mode & SHARED_BITS == SHARED_BITS;
        let is_own = platform::is_root() || stat.uid == platform::user_id();
        if is_own && !is_shared && is_empty(dir)? {
            return Ok(LastStep::SetAttributes);
        }
        // A target such as a home folder only receives a --path. It does not stand for the source.
        if !folder.is_selected {
            return Ok(LastStep::SyncOnly);
        }
        if is_shared {
            session.report_conflict(&item.path, "it is shared with other users, so it keeps its own attributes");
            return Ok(LastStep::SyncOnly);
        }
    }
    if differences.any() && session.options.overwrite {
        return Ok(LastStep::SetAttributes);
    }
    if !item.path.is_root() && is_only_to_be_hidden(item, &found, differences) {
        return Ok(LastStep::SetAttributes);
    }
    if differences.any_mendable() {
        session.report_attribute_conflict(&item.path, differences);
        return Ok(LastStep::SyncOnly);
    }
    // A read-only folder must be opened up for its children, and closed again afterwards.
    if stat.mode & OWNER_BITS != OWNER_BITS {
        return Ok(LastStep::SetAttributes);
    }
    if differences.owner {
        session.note_lost_owner(&item.path);
    }
    Ok(LastStep::SetTime)
}

/// Windows has no mode by which to know a folder that a killed restore left. All that such a one can lack is this flag.
fn is_only_to_be_hidden(item: &RestoreItem, found: &Attributes, differences: Differences) -> bool {
    let is_hidden = item.wanted.record().is_some_and(|record| record.attributes.xattrs() == [Xattr::hidden()]);
    let differs_in_nothing_else = differences == Differences { xattrs: true, ..Differences::default() };
    platform::HAS_FILE_FLAGS && is_hidden && found.xattrs().is_empty() && differs_in_nothing_else
}

/// A disk that has just been formatted counts as empty.
fn is_empty(dir: &Dir) -> io::Result<bool> {
    Ok(!has_child(dir, |child| child != b"lost+found")?)
}

fn has_child(dir: &Dir, matches: impl Fn(&[u8]) -> bool) -> io::Result<bool> {
    let mut is_found = false;
    dir.open_dir(b".")?.read(|name, _kind| {
        if matches(name) {
            is_found = true;
        }
    })?;
    Ok(is_found)
}
