//! Adds entries to the new snapshot, and keeps its totals and the list of what is amiss with it.

use anyhow::Result;

use super::Report;
use super::context::Context;
use crate::format::attributes::{Mark, Record, XATTRS_LIMIT};
use crate::format::filetree::FileLine;
use crate::format::path::PathKey;
use crate::monitor::{Monitor, Severity};
use crate::platform::{Attributes, Kind};
use crate::repository::TreeWriter;
use crate::spool::Spool;

pub struct Recorder {
    pub trees: TreeWriter,
    pub report: Report,
    /// How many entries have a mark.
    pub marked: u64,
    pub has_only_copy: bool,
    pub warnings: Warnings,
}

/// Paths and messages. They wait until the snapshot is certain, since a second scan would repeat or resolve them.
pub struct Warnings(Spool<(Vec<u8>, String)>);

impl Warnings {
    pub fn add(&mut self, path: &[u8], message: String) -> Result<()> {
        Ok(self.0.push(&(path.to_vec(), message))?)
    }

    pub fn show(self, monitor: &Monitor) -> Result<()> {
        for warning in self.0.into_items()? {
            let (path, message) = warning?;
            monitor.problem(Severity::Incomplete, path, message);
        }
        Ok(())
    }
}

impl Recorder {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            trees: TreeWriter::new(&context.writer)?,
            report: Report { complete: true, dry_run: context.options.dry_run, ..Report::default() },
            marked: 0,
            has_only_copy: false,
            warnings: Warnings(Spool::new(context.repository().state.scratch())),
        })
    }

    /// Entries come in the order of their keys.
    pub fn add(&mut self, key: &PathKey, path: &[u8], record: &Record, file: Option<FileLine>) -> Result<()> {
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
    pub fn leave_out(&mut self, key: &PathKey, path: &[u8], kind: Kind) -> Result<()> {
        let unknown = Attributes::default();
        self.add(key, path, &Record { mark: Some(Mark::LeftOut), ..Record::new(kind, unknown) }, None)
    }

    fn count(&mut self, key: &PathKey, record: &Record) {
        let report = &mut self.report;
        self.has_only_copy |= record.only_copy;
        if record.mark.is_some() {
            self.marked += 1;
            report.complete = false;
        }
        match record.kind {
            _ if record.mark == Some(Mark::LeftOut) => {}
            Kind::File => {
                report.files += 1;
                report.bytes = report.bytes.saturating_add(record.size);
                report.carried_over += u64::from(matches!(record.mark, Some(Mark::CarriedOver { .. })));
            }
            Kind::Folder => report.folders += u64::from(!key.is_root()),
            Kind::Symlink => report.symlinks += 1,
            _ => report.special_files += 1,
        }
    }
}

pub fn has_recordable_xattrs(record: &Record) -> bool {
    record.attributes.xattrs.iter().map(|xattr| xattr.name.len() + xattr.value.len()).sum::<usize>() <= XATTRS_LIMIT
}
