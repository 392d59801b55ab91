//! What the snapshot gets for a file of which the source has only a pointer.

use std::io;

use super::{Assembler, line_for};
use crate::format::attributes::Record;
use crate::format::filetree::stored_time;
use crate::format::path::PathKey;
use crate::format::pointer;
use crate::monitor::{Counter, printable};
use crate::platform::{Kind, Stat};
use crate::repository::Result;
use crate::repository::chunks::Placement;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::Entry;
use crate::source::pointers::PointerFile;
use crate::source::scan::EntryLocation;
use crate::steps::archive::OnDisk;
use crate::steps::archive::pointer_update::PointerUpdate;
use crate::steps::archive::previous::LastVersion;

impl Assembler<'_> {
    /// Whether a file that is gone from the source may have left a pointer behind.
    fn may_have_pointers(&self) -> bool {
        let has_only_copy = |stored: &StoredSnapshot| stored.origin().is_none_or(|origin| origin.only_copy);
        self.context.options.on_disk != OnDisk::Files || self.previous.stored.is_some_and(has_only_copy)
    }

    pub(super) fn take_lone_pointer(
        &mut self,
        location: &EntryLocation,
        pointer: &PointerFile,
        stat: &Stat,
        own_record: Record,
    ) -> Result<()> {
        let last = self.previous.find(&location.key)?;
        let last_line = last.entry.as_ref().and_then(Entry::file).filter(|last| last.content == pointer.content);
        // Only now has every earlier file been stored, and one of them may have brought the content.
        let Some((form, size)) = self.context.find_restorable(pointer.content, last_line.map(|last| last.form))? else {
            return self.take_unknown_pointer(location, pointer, last);
        };
        if pointer.legacy && !location.is_in_own_folder {
            self.assembled.updates.push(&PointerUpdate::upgrade_pointer(
                location,
                own_record.attributes.clone(),
                pointer,
            ))?;
        }
        let mut line = line_for(pointer.content, form, stat);
        let mut record = Record { size, ..own_record };
        // The removed file's own attributes are better than its pointer's, where the latest snapshot can give them.
        // A repository that was away when the file was archived has them in a sibling's.
        let context = self.context;
        let in_sibling =
            || context.peers.donors.find_file(context.writer(), &context.options.job, &location.key, pointer.content);
        if let Some(entry) = last.entry.filter(|_| last_line.is_some()).or_else(in_sibling)
            && let Some(last_line) = entry.file().filter(|last| last.form == form)
        {
            record = entry.record.unwrap_or(record);
            if last_line.modified == stored_time(stat.mtime) {
                line = last_line;
            } else {
                record.attributes.mtime = stat.mtime;
            }
        }
        record.mark = None;
        record.only_copy = true;
        self.assembled.recorder.report.pointer_only += 1;
        let monitor = self.context.monitor();
        monitor.explain(&location.path, "only a pointer; the repository has its content");
        monitor.add(Counter::FilesDone, 1);
        monitor.add(Counter::BytesDone, record.size);
        self.record(location, &record, Some(line))
    }

    fn take_unknown_pointer(
        &mut self,
        location: &EntryLocation,
        pointer: &PointerFile,
        last: LastVersion,
    ) -> Result<()> {
        self.assembled.unknown_contents.push(&pointer.content)?;
        let LastVersion { entry, is_damaged } = last;
        let last = entry.filter(|entry| entry.file().is_some());
        let excludes = &self.context.options.excludes;
        let is_excluded = excludes.excludes_bytes(&location.path, false)
            || excludes.excludes_bytes(&PointerFile::name_for(&location.path, Some(pointer)), false);
        if is_excluded && last.is_none() && !is_damaged {
            return Ok(());
        }
        let name = printable(PointerFile::name_for(location.name(), Some(pointer)));
        let lack = match self.context.chunks.locate(pointer.content)? {
            Placement::Damaged(_) => "its chunk is gone or damaged; run `arius-run check`",
            _ => "the repository lacks its content",
        };
        self.keep_last_version(
            location,
            Kind::File,
            last.map(as_only_copy),
            &format!("there is only the pointer {name}, and {lack}"),
        )
    }

    /// Only the latest snapshot can tell a damaged pointer from an ordinary file that is named like one.
    pub(super) fn take_lone_bad_pointer(&mut self, location: &EntryLocation, error: &io::Error) -> Result<()> {
        if !self.may_have_pointers() {
            return Ok(());
        }
        let LastVersion { entry, is_damaged } = self.previous.find(&location.key)?;
        let last = entry.filter(|entry| entry.kind == Kind::File);
        if last.is_none() && !is_damaged {
            return Ok(());
        }
        let name = printable(PointerFile::name_for(location.name(), None));
        let cause = format!("there is only the pointer {name}, which cannot be read: {error}");
        self.keep_last_version(location, Kind::File, last.map(as_only_copy), &cause)
    }

    /// Whether `take_lone_bad_pointer` takes this file for a damaged pointer.
    pub(super) fn stands_for_carried_file(&mut self, location: &EntryLocation) -> Result<bool> {
        if !self.may_have_pointers() {
            return Ok(false);
        }
        let Some(file) = pointer::target_name(&location.path) else { return Ok(false) };
        // Where damage hides the answer, archiving the file as it is loses nothing.
        let last = self.previous_of_bad_pointers.find(&PathKey::of(file, false))?.entry;
        Ok(last.is_some_and(|entry| entry.kind == Kind::File))
    }

    pub(super) fn take_unscanned_folder(&mut self, location: &EntryLocation, record: Option<&Record>) -> Result<()> {
        if let Some(record) = record {
            self.record(location, record, None)?;
        }
        if !self.may_have_pointers() {
            return Ok(());
        }
        let LastVersion { entry, is_damaged } = self.previous.find(&location.key)?;
        let last = entry.filter(|last| last.kind == Kind::Folder && last.child.is_some());
        if last.is_some() {
            let unrecorded_folder = if record.is_some() { None } else { last };
            self.carry().keep_lone_pointers(location, unrecorded_folder)
        } else if is_damaged {
            self.warn(location, "the latest snapshot is damaged here, so any lone pointers in it were left out".into())
        } else {
            Ok(())
        }
    }
}

fn as_only_copy(mut entry: Entry) -> Entry {
    if let Some(record) = &mut entry.record {
        record.only_copy = true;
    }
    entry
}
