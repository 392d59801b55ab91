//! Makes hard links, once the files that they link to are in place.

use std::fs::File;
use std::io;

use super::Session;
use super::file_writer::FileWriter;
use super::plan::{LinkItem, RestoreItem};
use crate::format::path::TreePath;
use crate::platform::{self, FolderCursor, Root};
use crate::repository::Result;
use crate::spool::Spool;

enum LinkOutcome {
    Linked,
    /// No link can be made here, so this file is to be copied. Its content has been verified.
    NeedsCopyOf(File),
}

pub(super) fn create(session: &Session, root: &Root, links: Spool<LinkItem>) -> Result<()> {
    let mut cursor = FolderCursor::new(root.clone());
    let mut writer = FileWriter::new(session, root);
    for link in links.into_items()? {
        session.monitor().stop.check()?;
        let LinkItem { item, original } = link?;
        let size = item.wanted.recorded_size().unwrap_or(0);
        if !session.linkable_files.lock().contains(&original) {
            report_missing_original(session, &item.path, size);
            continue;
        }
        match try_link(session, &mut cursor, &item, &original) {
            Ok(LinkOutcome::Linked) => session.report.lock().restored.add(size),
            Ok(LinkOutcome::NeedsCopyOf(file)) => {
                session.warn(&item.path, "restored as a copy: no hard link can be made here");
                writer.write_file(&item, |output| output.copy_file(&file))?;
            }
            Err(error) => session.fail_to_write(&item.path, error)?,
        }
    }
    writer.publish()
}

/// While any file waits for a rehydration, the original may be among them.
fn report_missing_original(session: &Session, path: &TreePath, size: u64) {
    let has_pending_files = session.report.lock().pending.count > 0;
    if has_pending_files {
        session.report.lock().pending.add(size);
    } else {
        session.fail(path, "it is a hard link to a file that could not be restored");
    }
}

fn try_link(
    session: &Session,
    cursor: &mut FolderCursor,
    item: &RestoreItem,
    original: &TreePath,
) -> io::Result<LinkOutcome> {
    let (original_dir, original_name) = cursor.parent_of(original)?;
    let (dir, name) = session.parent_for_new(cursor, &item.path)?;
    let linked = dir.create_temporary(name, |temporary| dir.create_hard_link(temporary, &original_dir, original_name));
    if linked.is_err() {
        return Ok(LinkOutcome::NeedsCopyOf(original_dir.open_file(original_name)?));
    }
    dir.rename_temporary(name, item.replace)?;
    if item.replace.is_allowed() {
        // Renaming one link of a file over another succeeds and leaves both.
        let _ = dir.remove_file(&platform::partial_name(name));
    }
    Ok(LinkOutcome::Linked)
}
