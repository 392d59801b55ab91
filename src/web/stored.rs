//! Opens a backup's files for previews and downloads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backup::Backup;
use super::error::{PageError, Result};
use super::request::Request;
use crate::format::path::{PathKey, TreePath};
use crate::platform::Kind;
use crate::repository::files::ContentReader;
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::trees::{Cursor, Entry, PathLookup, Selection, Walk};
use crate::repository::{self, CacheMode, Reader};
use crate::runner::Ticker;

/// A reader holds a cache on disk, and may hold files open on a disk that someone wants to unplug.
const MAX_IDLE: Duration = Duration::from_secs(30);

/// One for each repository in use, so that the thumbnails of a folder share each download of a tar.
pub(super) struct ContentReaders {
    /// By the repository's place and id, since another disk may take its place.
    open: Arc<Mutex<HashMap<String, SharedReader>>>,
    _closer: Ticker,
}

struct SharedReader {
    contents: Arc<ContentReader>,
    last_used: Instant,
}

impl ContentReaders {
    pub(super) fn new() -> Self {
        let open = Arc::<Mutex<HashMap<String, SharedReader>>>::default();
        let shared = open.clone();
        let close_idle = move || shared.lock().retain(|_, reader| reader.last_used.elapsed() < MAX_IDLE);
        Self { open, _closer: Ticker::every(MAX_IDLE, close_idle) }
    }

    fn get(&self, key: String, open: impl FnOnce() -> Result<ContentReader>) -> Result<Arc<ContentReader>> {
        let mut readers = self.open.lock();
        let contents = match readers.get(&key) {
            Some(known) => known.contents.clone(),
            None => Arc::new(open()?),
        };
        readers.insert(key, SharedReader { contents: contents.clone(), last_used: Instant::now() });
        Ok(contents)
    }
}

pub(super) struct OpenBackup {
    /// It reports to the request's monitor.
    pub(super) reader: Arc<Reader>,
    pub(super) contents: Arc<ContentReader>,
    pub(super) stored: StoredSnapshot,
}

impl OpenBackup {
    pub(super) fn new(request: &Request, backup: &Backup) -> Result<Self> {
        let repository = backup.open(request)?;
        let reader = repository.read(CacheMode::Cached, &request.monitor)?;
        let stored = History::load_with_trash(&reader)?.select(Some(&backup.job), &backup.snapshot)?.clone();
        let app = &request.app;
        let key = format!("{} {}", backup.spec(request)?.place, reader.config().id());
        let contents = app.content_readers.get(key, || {
            let lasting_reader = repository.read(CacheMode::Cached, &app.monitor(app.stop.clone()))?;
            Ok(ContentReader::new(&lasting_reader)?)
        })?;
        Ok(Self { reader, contents, stored })
    }

    /// `None` unless the snapshot has a regular file there.
    pub(super) fn find_file(&self, path: &TreePath) -> Result<Option<Entry>> {
        let walk = Walk::new(&self.reader, &self.stored.snapshot, Selection::of(&[path.to_owned()]))?;
        match Cursor::new(walk).find(&PathKey::of(path, false))? {
            PathLookup::Found(entry) | PathLookup::Damaged { partial: Some(entry), .. } => {
                Ok(Some(entry).filter(|entry| entry.kind == Kind::File))
            }
            PathLookup::Damaged { damage, .. } => Err(repository::Error::from(damage).into()),
            PathLookup::Absent => Ok(None),
        }
    }

    /// The whole of a file, or `None` if it is longer than `limit`.
    pub(super) fn read_small_file(&self, path: &TreePath, limit: u64) -> Result<Option<Vec<u8>>> {
        let entry = self.find_file(path)?.ok_or_else(|| PageError::not_found("this backup has no such file"))?;
        let file = self.contents.open(&entry)?;
        if file.size() > limit {
            return Ok(None);
        }
        Ok(Some(self.contents.read_to_vec(&file, 0..file.size())?))
    }
}
