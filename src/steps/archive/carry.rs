//! Copies entries of the job's latest snapshot into the new one: what cannot be read now, and the files that only
//! pointers in an excluded folder stand for.

use std::sync::Arc;

use anyhow::Result;

use super::context::Context;
use super::previous::Previous;
use super::recorder::Recorder;
use crate::format::attributes::{Mark, Record};
use crate::format::path::PathKey;
use crate::platform::{self, Attributes, Beneath, Kind};
use crate::repository::walk::{Entry, Step};
use crate::source::pointers::PointerFile;
use crate::source::scan::Location;

pub struct Carrier<'a> {
    pub context: &'a Context,
    pub previous: &'a Previous<'a>,
    pub recorder: &'a mut Recorder,
}

impl Carrier<'_> {
    /// Gives a path, and all under it, its last version. `last` is its own entry. Returns the name of the snapshot
    /// whose run read it, or `None` if there is no version to keep.
    pub fn carry_over(&mut self, location: &Location, last: Entry) -> Result<Option<String>> {
        let is_folder = last.kind == Kind::Folder;
        let from = self.carry_entry(last)?;
        if is_folder {
            self.for_each_under(location, |carrier, entry| carrier.carry_entry(entry).map(drop))?;
        }
        Ok(from)
    }

    fn carry_entry(&mut self, entry: Entry) -> Result<Option<String>> {
        let Some((mut record, stored)) = self.restorable_record(&entry)?.zip(self.previous.stored) else {
            self.recorder.leave_out(&entry.key, &entry.path, entry.kind)?;
            return Ok(None);
        };
        let from = match record.mark {
            Some(Mark::CarriedOver { from }) => from,
            _ => stored.name.clone(),
        };
        record.mark = Some(Mark::CarriedOver { from: from.clone() });
        self.recorder.add(&entry.key, &entry.path, &record, entry.file())?;
        Ok(Some(from))
    }

    /// Keeps the files under a folder that is not scanned, as long as only their pointers are there. `folder` is
    /// its last entry, unless it has been recorded already.
    pub fn keep_lone_pointers(&mut self, location: &Location, folder: Option<Entry>) -> Result<()> {
        let mut folders = Beneath::new(Arc::new(self.context.source.open()?));
        // The folders above the current entry, each recorded only once a file needs it.
        let mut unrecorded = Vec::from_iter(folder);
        self.for_each_under(location, |carrier, entry| {
            unrecorded.retain(|folder| folder.key.contains(&entry.key));
            if entry.kind == Kind::Folder {
                unrecorded.push(entry);
            } else if entry.file().is_some() && is_lone_pointer(&mut folders, &entry) {
                for folder in unrecorded.drain(..) {
                    carrier.keep_entry(&folder)?;
                }
                carrier.keep_entry(&entry)?;
            }
            Ok(())
        })
    }

    fn keep_entry(&mut self, entry: &Entry) -> Result<()> {
        let Some(mut record) = self.restorable_record(entry)? else {
            let message = "left out: there is only a pointer, and the repository lacks its content";
            self.recorder.warnings.add(&entry.path, message.into())?;
            return self.recorder.leave_out(&entry.key, &entry.path, entry.kind);
        };
        record.mark = None;
        record.only_copy = entry.kind == Kind::File;
        self.recorder.report.pointer_only += u64::from(record.only_copy);
        self.recorder.add(&entry.key, &entry.path, &record, entry.file())
    }

    fn for_each_under(
        &mut self,
        location: &Location,
        mut visit: impl FnMut(&mut Self, Entry) -> Result<()>,
    ) -> Result<()> {
        let Some(mut walk) = self.previous.walk_to(&location.path)? else { return Ok(()) };
        while let Some(step) = walk.next().transpose()? {
            match step {
                Step::Lost(_, damage) => {
                    self.recorder.report.complete = false;
                    let message = format!("a part of its last version cannot be kept, since {damage}");
                    self.recorder.warnings.add(&location.path, message)?;
                }
                Step::Entry(entry) if entry.key == location.key || !location.key.contains(&entry.key) => {}
                // Its true name was lost with its attributes, and its stand-in would sort elsewhere.
                Step::Entry(entry) if PathKey::of(&entry.path, entry.kind == Kind::Folder) != entry.key => {
                    walk.skip_folder();
                }
                Step::Entry(entry) => visit(self, entry)?,
            }
        }
        Ok(())
    }

    /// `None` if the earlier snapshot could not give this entry back either.
    fn restorable_record(&self, entry: &Entry) -> Result<Option<Record>> {
        if entry.mark() == Some(&Mark::LeftOut) {
            return Ok(None);
        }
        if entry.kind != Kind::File {
            return Ok(Some(entry.record.clone().unwrap_or_else(|| private_record(entry, 0))));
        }
        let Some(file) = entry.file() else { return Ok(None) };
        let Some(indexed) = self.context.writer.index.lookup(file.content)? else { return Ok(None) };
        Ok(Some(entry.record.clone().unwrap_or_else(|| private_record(entry, indexed.size))))
    }
}

/// For an entry of Arius, which keeps no attributes.
fn private_record(entry: &Entry, size: u64) -> Record {
    let mode = if entry.kind == Kind::Folder { 0o700 } else { 0o600 };
    let unix =
        platform::UnixAttributes { mode, uid: platform::user_id(), gid: platform::group_id(), xattrs: Vec::new() };
    let mtime = entry.file().map(|file| file.modified).unwrap_or_default();
    let attributes = Attributes { mtime, unix: Some(unix) };
    Record { size, ..Record::new(entry.kind, attributes) }
}

/// Where the folder cannot be read, a file is taken to be what it was last time.
fn is_lone_pointer(folders: &mut Beneath, entry: &Entry) -> bool {
    let looked = folders.parent_of(&entry.path).and_then(|(dir, name)| {
        let has_pointer = dir.stat_if_present(&PointerFile::name_for(name, None))?.is_some();
        Ok(has_pointer && dir.stat_if_present(name)?.is_none())
    });
    let was_lone = entry.record.as_ref().is_some_and(|record| record.only_copy);
    looked.unwrap_or_else(|error| was_lone && !platform::is_absence(&error))
}
