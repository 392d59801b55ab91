//! Files that the target has already, with the right content and perhaps the wrong attributes.

use std::io;
use std::sync::Arc;

use super::Session;
use super::plan::RestoreItem;
use super::set_attributes::{attributes_at, set_attributes, set_attributes_at};
use super::wanted::{Differences, WantedAttributes};
use crate::platform::{self, Attributes, Dir, FolderCursor, Kind, Root};
use crate::repository::{Context, Result};
use crate::spool::Spool;

/// Attributes that `--overwrite` is to put right.
struct Mismatch {
    found: Attributes,
    differences: Differences,
}

/// Names each difference, or with `--overwrite` puts it right.
pub(super) fn reconcile(session: &Session, root: &Root, items: Spool<RestoreItem>) -> Result<()> {
    let mut cursor = FolderCursor::new(root.clone());
    for item in items.into_items()? {
        session.monitor().stop.check()?;
        let item = item?;
        match reconcile_one(session, &mut cursor, &item) {
            Ok(dir) => sync_if_needed(&dir, &item).with_context(|| session.cannot_sync())?,
            Err(error) => report_failure(session, &item, &error),
        }
    }
    Ok(())
}

/// Reports what `reconcile` would, and changes nothing.
pub(super) fn compare(session: &Session, root: &Root, items: Spool<RestoreItem>) -> Result<()> {
    let mut cursor = FolderCursor::new(root.clone());
    for item in items.into_items()? {
        session.monitor().stop.check()?;
        let item = item?;
        if let Err(error) = compare_one(session, &mut cursor, &item) {
            report_failure(session, &item, &error);
        }
    }
    Ok(())
}

/// Returns the file's folder.
fn reconcile_one(session: &Session, cursor: &mut FolderCursor, item: &RestoreItem) -> io::Result<Arc<Dir>> {
    let (dir, name) = cursor.parent_of(&item.path)?;
    // An earlier restore may have left an unfinished version, which nothing will resume now.
    let _ = dir.remove_file(&platform::partial_name(name));
    if let Some(mismatch) = examine(session, &dir, name, item)? {
        mend(session, &dir, name, item, &mismatch)?;
        session.note_identical(&item.path);
    }
    Ok(dir)
}

fn compare_one(session: &Session, cursor: &mut FolderCursor, item: &RestoreItem) -> io::Result<()> {
    let (dir, name) = cursor.parent_of(&item.path)?;
    if examine(session, &dir, name, item)?.is_some() {
        session.note_identical(&item.path);
    }
    Ok(())
}

/// Returns what is to be mended. A file that stays as it is gets reported here.
fn examine(session: &Session, dir: &Arc<Dir>, name: &[u8], item: &RestoreItem) -> io::Result<Option<Mismatch>> {
    let found = attributes_at(dir, name)?;
    let differences = item.wanted.compare(&found, session.file_systems.limits(dir));
    if differences.any() && session.options.overwrite {
        return Ok(Some(Mismatch { found, differences }));
    }
    if differences.any_mendable() {
        session.report_attribute_conflict(&item.path, differences);
        return Ok(None);
    }
    if differences.owner {
        session.note_lost_owner(&item.path);
    }
    session.note_identical(&item.path);
    Ok(None)
}

fn mend(session: &Session, dir: &Arc<Dir>, name: &[u8], item: &RestoreItem, mismatch: &Mismatch) -> io::Result<()> {
    let record = match &item.wanted {
        WantedAttributes::Recorded(record) => record,
        WantedAttributes::Unrecorded { mtime: Some(mtime), .. } => return mtime.set_as_mtime(&dir.open_file(name)?),
        WantedAttributes::Unrecorded { mtime: None, .. } => return Ok(()),
    };
    if record.kind != Kind::File {
        record.attributes.remove_surplus_xattrs(dir, name)?;
        set_attributes_at(session, item, dir, name);
        return Ok(());
    }
    let file = dir.open_file(name)?;
    if mismatch.differences.xattrs {
        // Changing extended attributes takes the right to write.
        if let Some(mode) = mismatch.found.mode() {
            platform::set_mode(&file, mode | 0o200)?;
        }
        record.attributes.remove_surplus_xattrs(dir, name)?;
    }
    set_attributes(session, item, dir, &file);
    Ok(())
}

/// Whoever wrote the file may not have synced it.
fn sync_if_needed(dir: &Dir, item: &RestoreItem) -> io::Result<()> {
    let is_file = item.wanted.record().is_none_or(|record| record.kind == Kind::File);
    if is_file && !dir.has_reliable_syncfs() {
        dir.sync_file(item.path.file_name())?;
    }
    Ok(())
}

fn report_failure(session: &Session, item: &RestoreItem, error: &io::Error) {
    session.report_conflict(&item.path, format!("its attributes cannot be read or set: {error}"));
}
