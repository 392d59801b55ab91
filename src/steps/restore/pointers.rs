//! A pointer goes beside each file that is now there.

use std::io;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::Context;
use super::files::is_time_to_publish;
use super::wanted::attributes_at;
use crate::format::ContentHash;
use crate::platform::{Beneath, Dir, Kind};
use crate::source::pointers::{PointerFile, PointerWriter};
use crate::spool::Spool;
use crate::steps::listings::Listings;

pub fn write(context: &Context, root: &Arc<Dir>, pointers: Spool<(Vec<u8>, ContentHash)>) -> Result<()> {
    let mut stager = Stager {
        context,
        folders: Beneath::new(root.clone()),
        listings: Listings::new(root.clone()),
        writer: PointerWriter::new(root.clone()),
    };
    let done = |pointer: &[u8], outcome: io::Result<()>| match outcome {
        Ok(()) => context.report.lock().pointers_written += 1,
        Err(error) => context.warn(pointer, format!("cannot be written: {error}")),
    };
    let mut count = 0;
    let mut path_bytes = 0;
    for pointer in pointers.into_items()? {
        context.monitor().stop.check()?;
        let (path, content) = pointer?;
        if let Err(error) = stager.stage(&path, content) {
            done(&PointerFile::name_for(&path, None), Err(error));
        }
        count += 1;
        path_bytes += path.len();
        if is_time_to_publish(count, path_bytes) {
            stager.writer.publish(done).with_context(|| context.cannot_sync())?;
            count = 0;
            path_bytes = 0;
        }
    }
    stager.writer.publish(done).with_context(|| context.cannot_sync())
}

struct Stager<'a> {
    context: &'a Context,
    folders: Beneath,
    listings: Listings,
    writer: PointerWriter,
}

impl Stager<'_> {
    fn stage(&mut self, path: &[u8], content: ContentHash) -> io::Result<()> {
        // A file that was not restored may have a neighbour that answers to its name.
        let Ok((dir, name)) = self.context.place_for(&mut self.folders, path) else { return Ok(()) };
        if self.listings.kind_of(path) != Some(Kind::File) {
            return Ok(());
        }
        let pointer = PointerFile::name_for(path, None);
        let existing = PointerFile::read(&dir, &PointerFile::name_for(name, None));
        if let Some(old) = existing {
            let is_its_own = self.listings.kind_of(&pointer).is_some();
            let may_replace = is_its_own && self.context.options.overwrite;
            if old.content == content {
                let has_right_mode = old.mode == PointerFile::mode_for(dir.stat(name)?.mode);
                if has_right_mode || !is_its_own || !self.context.file_systems.limits(&dir).keeps_modes {
                    return Ok(());
                }
            } else if !may_replace {
                self.context
                    .keep(&pointer, "it points to other content, and may be all that stands for a removed file");
                return Ok(());
            }
        }
        self.writer.stage(pointer, content, &attributes_at(&dir, name)?)
    }
}
