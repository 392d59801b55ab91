//! A job's source as it is now, as the entries that a snapshot of it would have. Nothing is written.
//!
//! A file is read only where neither its size nor the hash cache answers a question about it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::Change;
use super::comparison::change_between;
use crate::format::ContentHash;
use crate::format::attributes::{Mark, Record};
use crate::format::filetree::{Child, FileLine, Form, stored_time};
use crate::format::path::{PathKey, TreePath, unescape};
use crate::monitor::Severity;
use crate::platform::{Attributes, FileSystem, FileTime, FolderCursor, Kind, Stat};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::Entry;
use crate::repository::{Error, Reader, Result};
use crate::source::hash_cache::HashCache;
use crate::source::pointers::PointerFile;
use crate::source::reading::{ReadError, SourceFile};
use crate::source::scan::{EntryLocation, Scan, ScanEntry};
use crate::source::{Excludes, Source, Sources};
use crate::steps::restore::is_identical;

/// What a job archives.
#[derive(Clone, Debug)]
pub(crate) struct SourceOptions {
    pub sources: Sources,
    pub excludes: Excludes,
    pub own_folders: Vec<PathBuf>,
}

pub(super) struct LiveSource {
    reader: Arc<Reader>,
    scan: Scan,
    folders: FolderCursor,
    hash_cache: HashCache,
    previous_key: PathKey,
    sources: Sources,
    excludes: Excludes,
    /// The names at the top of the older snapshot that are the output of commands.
    commands: Vec<PathKey>,
}

impl LiveSource {
    pub(super) fn new(
        reader: &Arc<Reader>,
        job: &str,
        options: &SourceOptions,
        older: &StoredSnapshot,
    ) -> Result<Self> {
        let source = Source::new(&options.sources, &options.excludes, &options.own_folders)?;
        let named_sources = older.origin().into_iter().flat_map(|origin| &origin.sources);
        let commands = named_sources.filter(|source| source.path.is_none());
        Ok(Self {
            reader: reader.clone(),
            scan: source.scan(None)?,
            folders: FolderCursor::new(source.open()?),
            hash_cache: HashCache::open(&reader.find_hash_cache_file(job, options.sources.cache_owner()), true),
            previous_key: PathKey::default(),
            sources: options.sources.clone(),
            excludes: options.excludes.clone(),
            commands: commands.map(|source| PathKey::of(&unescape(&source.name), false)).collect(),
        })
    }

    /// A file's entry has a line only if its content is known. What cannot be read is marked as left out.
    pub(super) fn next_entry(&mut self) -> Result<Option<Entry>> {
        while let Some((location, scanned)) = self.scan.next() {
            self.reader.monitor.stop.check()?;
            let mut entry = Entry {
                key: location.key.clone(),
                path: location.path.clone(),
                kind: Kind::Folder,
                child: None,
                record: None,
            };
            let outcome = match scanned {
                ScanEntry::ExcludedFolder | ScanEntry::SkippedMount(None) => continue,
                ScanEntry::Folder { record, .. } | ScanEntry::SkippedMount(Some(record)) => {
                    entry.record = Some(*record);
                    Ok(())
                }
                ScanEntry::Leaf(_) => self.describe_leaf(&location, &mut entry),
                ScanEntry::LonePointer(pointer) => {
                    entry.kind = Kind::File;
                    entry.child = Some(file_line(pointer.content, pointer.mtime));
                    Ok(())
                }
                ScanEntry::LoneBadPointer(error) => {
                    entry.kind = Kind::File;
                    Err(error)
                }
                ScanEntry::UnreadableFolder(error) => Err(error),
            };
            if let Err(error) = outcome {
                self.report_unreadable(&entry.path, error);
                entry.record =
                    Some(Record { mark: Some(Mark::LeftOut), ..Record::new(entry.kind, Attributes::default()) });
            }
            return Ok(Some(entry));
        }
        Ok(None)
    }

    /// Whether the next snapshot would have this entry of the older one, although no scan meets it.
    pub(super) fn keeps_unseen(&mut self, old: &Entry) -> bool {
        let is_root_of_table = old.key.is_root() && self.sources.is_table();
        if is_root_of_table || self.commands.contains(&old.key) {
            return true;
        }
        // A lone pointer counts even in a folder that is excluded.
        let is_in_excluded_folder =
            old.path.parent().is_some_and(|folder| self.excludes.excludes_folder_or_above(folder));
        is_in_excluded_folder
            && old.kind == Kind::File
            && self.folders.parent_of(&old.path).is_ok_and(|(dir, name)| PointerFile::read_lone(&dir, name).is_some())
    }

    /// The two entries are of the same kind.
    pub(super) fn change_from(&mut self, old: &Entry, new: &Entry) -> Result<Option<Change>> {
        let mut new = new.clone();
        let (Some(old_file), Some(record)) = (old.file(), &mut new.record) else {
            return Ok(change_between(old, &new));
        };
        if let Some(old_record) = &old.record {
            if old_record.size != record.size {
                return Ok(Some(Change::Modified));
            }
            // Only a run finds these out.
            record.link = old_record.link;
            record.sparse = old_record.sparse;
        }
        let mtime = record.attributes.mtime;
        // Another repository of the job may have cached the same bytes in another form.
        if new.file().is_none_or(|file| file.content != old_file.content) {
            match self.read(&new.path, &[old_file])? {
                Reading::Is(content) if content == old_file.content => new.child = Some(file_line(content, mtime)),
                Reading::Is(_) | Reading::IsOther => return Ok(Some(Change::Modified)),
                Reading::Failed => return Ok(Some(Change::Unknown)),
            }
        }
        Ok(change_between(old, &new))
    }

    /// The file's content, if it is one of these. The result may be another content too.
    pub(super) fn identify(&mut self, path: &TreePath, candidates: &[FileLine]) -> Result<Option<ContentHash>> {
        match self.read(path, candidates)? {
            Reading::Is(content) => Ok(Some(content)),
            Reading::IsOther | Reading::Failed => Ok(None),
        }
    }

    fn describe_leaf(&mut self, location: &EntryLocation, entry: &mut Entry) -> io::Result<()> {
        entry.kind = Kind::File;
        let stat = location.dir.stat(location.name())?;
        entry.record = Some(location.record(&stat)?);
        entry.kind = stat.kind;
        if stat.kind == Kind::File {
            entry.child = self.cached_content(location, &stat).map(|content| file_line(content, stat.mtime));
        }
        Ok(())
    }

    /// Only where the file system would show any change since the file was hashed.
    fn cached_content(&mut self, location: &EntryLocation, stat: &Stat) -> Option<ContentHash> {
        let after = std::mem::replace(&mut self.previous_key, location.key.clone());
        let row = self.hash_cache.lookup(&after, &location.key, &[&location.key]).rows.pop_front()??;
        let has_true_signals = row.native && !row.racy && location.file_system == FileSystem::Native;
        (has_true_signals && row.stat.same_signals(stat)).then_some(row.content)
    }

    fn read(&mut self, path: &TreePath, candidates: &[FileLine]) -> Result<Reading> {
        let reader = self.reader.clone();
        let opened = self.folders.parent_of(path).and_then(|(dir, name)| Ok((dir.stat(name)?, dir)));
        let opened = opened.map_err(ReadError::Unreadable);
        let file = match opened.and_then(|(stat, dir)| SourceFile::open(&dir, path.file_name(), stat, &reader.monitor))
        {
            Ok(file) => file,
            Err(error) => return self.fail(path, error),
        };
        for candidate in candidates {
            let Some(list) = candidate.piece_list() else { continue };
            match is_identical(&reader, list, &file.file, file.length) {
                Ok(true) => return Ok(Reading::Is(candidate.content)),
                Ok(false) => {}
                Err(Error::Damage(damage)) => {
                    reader.monitor.problem(Severity::Failure, path, damage);
                    return Ok(Reading::Failed);
                }
                Err(error) => return Err(error),
            }
        }
        if candidates.iter().all(|candidate| candidate.form == Form::Split) {
            return Ok(Reading::IsOther);
        }
        match file.content_hash(reader.hasher()) {
            Ok(Some(content)) => Ok(Reading::Is(content)),
            // Its length changed while it was being read.
            Ok(None) => Ok(Reading::IsOther),
            Err(error) => self.fail(path, error),
        }
    }

    fn fail(&self, path: &TreePath, error: ReadError) -> Result<Reading> {
        match error {
            ReadError::Unreadable(error) => self.report_unreadable(path, error),
            ReadError::Stopped(stopped) => return Err(stopped.into()),
        }
        Ok(Reading::Failed)
    }

    fn report_unreadable(&self, path: &TreePath, error: io::Error) {
        self.reader.monitor.problem(Severity::Incomplete, path, format!("cannot be read: {error}"));
    }
}

/// What reading a file showed.
enum Reading {
    Is(ContentHash),
    /// It has none of the contents that it was compared with.
    IsOther,
    /// The cause has been reported.
    Failed,
}

/// A comparison goes by the content alone, so the form does not matter.
fn file_line(content: ContentHash, mtime: FileTime) -> Child {
    let time = stored_time(mtime);
    Child::File(FileLine { content, form: Form::Whole, created: time, modified: time })
}
