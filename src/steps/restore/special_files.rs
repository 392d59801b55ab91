//! Creates symlinks, FIFOs, sockets and device nodes, which need no chunk.

use std::io;
use std::sync::Arc;

use super::plan::RestoreItem;
use super::session::{Session, is_disk_unwritable};
use super::set_attributes::set_attributes_at;
use crate::parallel::in_flight;
use crate::platform::{self, Dir, FolderCursor, Kind, Root};
use crate::repository::Result;
use crate::spool::Spool;

/// Neighbours share a folder, so one thread takes a run of them.
const BATCH_ITEMS: usize = 256;

pub(super) fn create(session: &Session, root: &Root, items: Spool<RestoreItem>) -> Result<()> {
    let mut items = items.into_items()?;
    let batches = std::iter::from_fn(|| {
        let batch = Vec::from_iter(items.by_ref().take(BATCH_ITEMS));
        if batch.is_empty() { None } else { Some(batch) }
    });
    in_flight(platform::cores(), batches, |batch| create_batch(session, root, batch))
}

fn create_batch(session: &Session, root: &Root, batch: Vec<io::Result<RestoreItem>>) -> Result<()> {
    let mut cursor = FolderCursor::new(root.clone());
    for item in batch {
        session.monitor().stop.check()?;
        let item = item?;
        if let Err(error) = create_one(session, &mut cursor, &item) {
            session.fail_to_write(&item.path, error)?;
        }
    }
    Ok(())
}

fn create_one(session: &Session, cursor: &mut FolderCursor, item: &RestoreItem) -> io::Result<()> {
    let Some(record) = item.wanted.record() else {
        return Err(io::Error::other("its attributes are lost"));
    };
    let (dir, name) = session.parent_for_new(cursor, &item.path)?;
    let temporary = platform::partial_name(name);
    let created = dir.create_temporary(name, |temporary| match record.kind {
        Kind::Symlink => dir.create_symlink(temporary, &record.target),
        kind => dir.create_special(temporary, kind, record.size),
    });
    if let Err(error) = created {
        // exfat-fuse makes an ordinary file before it fails.
        let _ = dir.remove_file(&temporary);
        return leave_out_if_unsupported(session, item, record.kind, &dir, error);
    }
    set_attributes_at(session, item, &dir, &temporary);
    dir.rename_temporary(name, item.replace)?;
    session.report.lock().special_files += 1;
    Ok(())
}

/// Returns the error unless it means that this kind of file cannot be made here at all.
fn leave_out_if_unsupported(
    session: &Session,
    item: &RestoreItem,
    kind: Kind,
    dir: &Arc<Dir>,
    error: io::Error,
) -> io::Result<()> {
    if is_disk_unwritable(&error) {
        return Err(error);
    }
    if error.kind() == io::ErrorKind::Unsupported || !session.file_systems.limits(dir).keeps_modes {
        session.leave_out(&item.path, format!("the file system has no such kind of file: {error}"));
        return Ok(());
    }
    let is_device = matches!(kind, Kind::CharacterDevice | Kind::BlockDevice);
    if is_device && error.kind() == io::ErrorKind::PermissionDenied {
        session.leave_out(&item.path, "only root can make a device node");
        return Ok(());
    }
    Err(error)
}
