//! Counts what a snapshot has from each of the job's folders, so that each can be guarded on its own.

use crate::format::attributes::{Mark, Record};
use crate::format::path::{PathKey, escape};
use crate::format::snapshot::NamedSource;
use crate::platform::Kind;
use crate::source::Sources;

/// In the order of the job's folders.
pub(super) struct SourceTotals(Vec<FolderTotals>);

#[derive(Default)]
pub(super) struct FolderTotals {
    top: PathKey,
    /// Everything under the folder, of any kind.
    pub entries: u64,
    pub files: u64,
    /// They count among `files`.
    pub carried_over: u64,
}

impl SourceTotals {
    pub(super) fn new(sources: &Sources) -> Self {
        let start = |top| FolderTotals { top, ..FolderTotals::default() };
        Self(sources.folders().iter().map(|folder| start(folder.key())).collect())
    }

    pub(super) fn count(&mut self, key: &PathKey, record: &Record) {
        let folders_before = self.0.partition_point(|totals| totals.top < *key);
        let Some(totals) = self.0[..folders_before].last_mut() else { return };
        if !totals.top.contains(key) {
            return;
        }
        totals.entries += 1;
        if record.kind == Kind::File {
            totals.files += 1;
            if let Some(Mark::CarriedOver { .. }) = record.mark {
                totals.carried_over += 1;
            }
        }
    }

    pub(super) fn by_folder(&self) -> &[FolderTotals] {
        &self.0
    }

    /// Empty unless the sources are a table.
    pub(super) fn for_snapshot(&self, sources: &Sources) -> Vec<NamedSource> {
        let mut named = Vec::new();
        if !sources.is_table() {
            return named;
        }
        for (folder, totals) in sources.folders().iter().zip(&self.0) {
            let name = escape(&folder.top).into_owned();
            named.push(NamedSource { name, path: Some(folder.recorded_path()), files: totals.files });
        }
        for command in sources.commands() {
            named.push(NamedSource { name: escape(&command.name).into_owned(), path: None, files: 1 });
        }
        named
    }
}
