//! Writes one file of a snapshot to a stream, or a folder as a tar.

mod tar_writer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::export::Export;
use super::{chosen_snapshot, loose_paths, marks, typed_paths};
use crate::format::path::TreePathBuf;
use crate::monitor::{Monitor, Severity, printable};
use crate::platform::Kind;
use crate::repository::files::ContentReader;
use crate::repository::snapshots::{History, SnapshotChoice, StoredSnapshot};
use crate::repository::trees::{Entry, Selection, Walk};
use crate::repository::{self, CacheMode, Reader, Repository, refuse};
use tar_writer::TarWriter;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub job: Option<String>,
    pub snapshot: SnapshotChoice,
    /// Relative to the source, or a glob.
    pub path: PathBuf,
    pub as_tar: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Repository(#[from] repository::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

pub(crate) fn run(
    repository: &Repository,
    options: &Options,
    monitor: &Monitor,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let reader = repository.read(CacheMode::Cached, monitor)?;
    let history = History::load_with_trash(&reader)?;
    let stored = chosen_snapshot::choose(&history, options.job.as_deref(), &options.snapshot, monitor)?;
    let paths = loose_paths::expand(&reader, stored, std::slice::from_ref(&options.path))?;
    let contents = ContentReader::new(&reader)?;
    if options.as_tar {
        let export = Export::new(&reader, &contents, stored, &paths)?;
        let mut tar = TarWriter::new(&contents, monitor, out);
        export.for_each(|entry, file| tar.append(entry, file))?;
        return Ok(tar.finish()?);
    }

    let [path] = paths.as_slice() else {
        let message = format!("{} matches {} paths; name one, or add --tar", options.path.display(), paths.len());
        return Err(repository::Error::Refused(message).into());
    };
    let entry = find_entry(&reader, stored, path)?;
    require_file(&entry)?;
    if let Some(mark) = entry.mark() {
        monitor.problem(Severity::Incomplete, &entry.path, marks::explain(mark));
    }
    let file = contents.open(&entry)?;
    contents.require_online(&file)?;
    contents.write_to::<Error>(&file, out)?;
    Ok(out.flush()?)
}

fn find_entry(reader: &Arc<Reader>, stored: &StoredSnapshot, path: &TreePathBuf) -> repository::Result<Entry> {
    let mut walk = Walk::new(reader, &stored.snapshot, Selection::of(std::slice::from_ref(path)))?;
    while let Some(entry) = walk.next_entry()? {
        if entry.path == *path {
            return Ok(entry);
        }
    }
    Err(typed_paths::not_found(&walk, stored, path))
}

fn require_file(entry: &Entry) -> repository::Result<()> {
    let path = if entry.path.is_root() { ".".to_owned() } else { entry.path.display() };
    match (entry.kind, &entry.record) {
        _ if entry.is_left_out() => refuse!("{path} could not be read when the snapshot was made"),
        (Kind::File, _) => Ok(()),
        (Kind::Folder, _) => refuse!("{path} is a folder; --tar writes it as a tar"),
        (Kind::Symlink, Some(record)) => refuse!("{path} is a symlink to {}", printable(&record.target)),
        _ => refuse!("{path} is not a regular file"),
    }
}
