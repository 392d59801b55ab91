//! Writes a pointer beside each file that is now in the target.

use std::io;

use super::Session;
use super::file_writer::is_batch_full;
use super::plan::PointerItem;
use super::set_attributes::attributes_at;
use crate::format::path::{TreePath, TreePathBuf};
use crate::platform::{FolderCursor, Kind, Root};
use crate::repository::{Context, Result};
use crate::source::pointers::{PointerFile, PointerWriter};
use crate::spool::Spool;
use crate::steps::listings::Listings;

pub(super) fn write(session: &Session, root: &Root, items: Spool<PointerItem>) -> Result<()> {
    let mut stager = Stager {
        session,
        cursor: FolderCursor::new(root.clone()),
        listings: Listings::new(root.clone()),
        writer: PointerWriter::new(root.clone()),
    };
    let mut count = 0;
    let mut path_bytes = 0;
    for item in items.into_items()? {
        session.monitor().stop.check()?;
        let item = item?;
        if let Err(error) = stager.stage(&item) {
            report(session, &PointerFile::name_for(&item.file, None), Err(error));
        }
        count += 1;
        path_bytes += item.file.len();
        if is_batch_full(count, path_bytes) {
            stager.publish()?;
            count = 0;
            path_bytes = 0;
        }
    }
    stager.publish()
}

fn report(session: &Session, pointer: &[u8], outcome: io::Result<()>) {
    match outcome {
        Ok(()) => session.report.lock().pointers_written += 1,
        Err(error) => session.warn(TreePath::new(pointer), format!("cannot be written: {error}")),
    }
}

struct Stager<'a> {
    session: &'a Session,
    cursor: FolderCursor,
    listings: Listings,
    writer: PointerWriter,
}

impl Stager<'_> {
    fn stage(&mut self, item: &PointerItem) -> io::Result<()> {
        let session = self.session;
        // A file that was not restored gets no pointer, even if the file system matches its name to another file's.
        let Ok((dir, name)) = session.parent_for_new(&mut self.cursor, &item.file) else { return Ok(()) };
        if self.listings.kind_of(&item.file)? != Some(Kind::File) {
            return Ok(());
        }
        let pointer = TreePathBuf::from(PointerFile::name_for(&item.file, None));
        if let Some(existing) = PointerFile::read(&dir, &PointerFile::name_for(name, None)) {
            let has_exact_name = self.listings.kind_of(&pointer)?.is_some();
            if existing.content == item.content {
                let has_right_mode = existing.mode == PointerFile::mode_for(dir.stat(name)?.mode);
                if has_right_mode || !has_exact_name || !session.file_systems.limits(&dir).keeps_modes {
                    return Ok(());
                }
            } else if !has_exact_name || !session.options.overwrite {
                session.report_conflict(
                    &pointer,
                    "it points to other content, and may be all that stands for a removed file",
                );
                return Ok(());
            }
        }
        self.writer.stage(pointer.into_bytes(), item.content, &attributes_at(&dir, name)?)
    }

    fn publish(&mut self) -> Result<()> {
        let session = self.session;
        let published = self.writer.publish(|pointer, outcome| report(session, pointer, outcome));
        published.with_context(|| session.cannot_sync())
    }
}
