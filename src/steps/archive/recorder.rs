//! Adds entries to the new snapshot, and keeps its totals and the list of what is amiss with it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Report;
use super::context::RunContext;
use super::entry_log::EntryLog;
use super::source_totals::SourceTotals;
use crate::format::attributes::{Mark, Record, XATTRS_LIMIT};
use crate::format::filetree::{FileLine, Form};
use crate::format::path::{PathKey, TreePath};
use crate::monitor::{Monitor, Severity};
use crate::platform::{self, Attributes, FileTime, Kind, UnixAttributes};
use crate::repository::Result;
use crate::repository::trees::{TreeUploader, TreeWriter};
use crate::spool::Spool;

pub(super) struct Recorder {
    pub trees: TreeWriter,
    pub report: Report,
    pub source_totals: SourceTotals,
    /// How many entries have a mark.
    pub marked: u64,
    pub has_only_copy: bool,
    /// The snapshots that hold the last steady versions of its unsteady files.
    pub last_steady: BTreeSet<String>,
    /// Gets each entry too, for partial snapshots.
    pub log: Option<Arc<EntryLog>>,
    pub warnings: Warnings,
}

/// Paths and messages. They wait until the snapshot is certain, since a second scan would repeat or resolve them.
pub(super) struct Warnings {
    waiting: Spool<(Vec<u8>, String)>,
    scratch: PathBuf,
}

impl Warnings {
    fn new(scratch: &Path) -> Self {
        Self { waiting: Spool::new(scratch), scratch: scratch.to_owned() }
    }

    pub(super) fn add(&mut self, path: &TreePath, message: String) -> Result<()> {
        Ok(self.waiting.push(&(path.to_vec(), message))?)
    }

    pub(super) fn show(&mut self, monitor: &Monitor) -> Result<()> {
        let waiting = std::mem::replace(&mut self.waiting, Spool::new(&self.scratch));
        for warning in waiting.into_items()? {
            let (path, message) = warning?;
            monitor.problem(Severity::Incomplete, path, message);
        }
        Ok(())
    }
}

impl Recorder {
    pub(super) fn new(context: &RunContext, trees: &Arc<TreeUploader>) -> Self {
        let sources = &context.options.sources;
        Self {
            trees: TreeWriter::new(trees),
            last_steady: BTreeSet::new(),
            log: None,
            report: Report { complete: true, ..Report::default() },
            source_totals: SourceTotals::new(sources),
            marked: 0,
            has_only_copy: false,
            warnings: Warnings::new(context.writer().state.scratch()),
        }
    }

    /// No folder on disk holds the sources of a table, so no scan gives this entry, and no restore applies it.
    pub(super) fn add_root_of_table(&mut self) -> Result<()> {
        self.add(&PathKey::default(), TreePath::ROOT, &Record::new(Kind::Folder, own_attributes(0o755)), None)
    }

    /// Entries come in the order of their keys.
    pub(super) fn add(
        &mut self,
        key: &PathKey,
        path: &TreePath,
        record: &Record,
        file: Option<FileLine>,
    ) -> Result<()> {
        if let Some(log) = &self.log {
            log.add(path, record, file)?;
        }
        if file.is_some_and(|file| file.form == Form::Split) {
            self.report.split_files += 1;
        }
        if !has_recordable_xattrs(record) {
            let message =
                format!("its extended attributes were left out: they are over the limit of {XATTRS_LIMIT} bytes");
            self.warnings.add(path, message)?;
            let mut record = Record { mark: Some(Mark::XattrsLeftOut), ..record.clone() };
            if let Some(unix) = &mut record.attributes.unix {
                unix.xattrs.retain(|xattr| xattr.name.starts_with(b"system.posix_acl"));
            }
            self.count(key, &record);
            return self.trees.add(key, path, &record, file);
        }
        self.count(key, record);
        self.trees.add(key, path, record, file)
    }

    /// Notes a path of which the snapshot has no version.
    pub(super) fn leave_out(&mut self, key: &PathKey, path: &TreePath, kind: Kind) -> Result<()> {
        self.add(key, path, &Record::left_out(kind), None)
    }

    fn count(&mut self, key: &PathKey, record: &Record) {
        let report = &mut self.report;
        if record.only_copy {
            self.has_only_copy = true;
        }
        if record.mark.is_some() {
            self.marked += 1;
            report.complete = false;
        }
        if let Some(Mark::Unsteady { last_steady }) = &record.mark {
            report.unsteady += 1;
            self.last_steady.extend(last_steady.clone());
        }
        if record.mark == Some(Mark::LeftOut) || key.is_root() {
            return;
        }
        self.source_totals.count(key, record);
        match record.kind {
            Kind::File => {
                report.files += 1;
                report.bytes = report.bytes.saturating_add(record.size);
                if let Some(Mark::CarriedOver { .. }) = record.mark {
                    report.carried_over += 1;
                }
            }
            Kind::Folder => report.folders += 1,
            Kind::Symlink => report.symlinks += 1,
            _ => report.special_files += 1,
        }
    }
}

/// For an entry that is made now, and has no counterpart on disk.
pub(super) fn own_attributes(mode: u32) -> Attributes {
    let unix = UnixAttributes { mode, uid: platform::user_id(), gid: platform::group_id(), xattrs: Vec::new() };
    Attributes { mtime: FileTime::now(), unix: Some(unix) }
}

pub(super) fn has_recordable_xattrs(record: &Record) -> bool {
    let bytes: usize = record.attributes.xattrs().iter().map(|xattr| xattr.name.len() + xattr.value.len()).sum();
    bytes <= XATTRS_LIMIT
}
