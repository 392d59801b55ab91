//! Makes hard links, once the files that they link to are in place.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::Session;
use super::file_writer::FileWriter;
use super::plan::{LinkTask, Task};
use crate::format::path::TreePath;
use crate::platform::{self, Dir, FolderCursor};
use crate::repository::Result;
use crate::spool::Spool;

enum LinkOutcome {
    Linked,
    /// No link can be made here, so this file is to be copied. Its content has been verified.
    NeedsCopyOf(File),
}

pub(super) fn create(session: &Session, root: &Arc<Dir>, links: Spool<LinkTask>) -> Result<()> {
    let mut cursor = FolderCursor::new(root.clone());
    let mut writer = FileWriter::new(session, root);
    for link in links.into_items()? {
        session.monitor().stop.check()?;
        let LinkTask { task, original } = link?;
        let size = task.wanted.recorded_size().unwrap_or(0);
        if !session.linkable_files.lock().contains(&original) {
            report_missing_original(session, &task.path, size);
            continue;
        }
        match try_link(session, &mut cursor, &task, &original) {
            Ok(LinkOutcome::Linked) => session.report.lock().restored.add(size),
            Ok(LinkOutcome::NeedsCopyOf(file)) => {
                session.warn(&task.path, "restored as a copy: no hard link can be made here");
                writer.write_file(&task, |output| output.copy_file(&file))?;
            }
            Err(error) => session.fail_to_write(&task.path, error)?,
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

fn try_link(session: &Session, cursor: &mut FolderCursor, task: &Task, original: &TreePath) -> io::Result<LinkOutcome> {
    let (original_dir, original_name) = cursor.parent_of(original)?;
    let (dir, name) = session.parent_for_new(cursor, &task.path)?;
    let linked = dir.create_temporary(name, |temporary| dir.create_hard_link(temporary, &original_dir, original_name));
    if linked.is_err() {
        return Ok(LinkOutcome::NeedsCopyOf(original_dir.open_file(original_name)?));
    }
    dir.rename_temporary(name, task.replace)?;
    if task.replace {
        // Renaming one link of a file over another succeeds and leaves both.
        let _ = dir.remove_file(&platform::temporary_name(name));
    }
    Ok(LinkOutcome::Linked)
}
