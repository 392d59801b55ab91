//! The files to download, by chunk and content. The list lies on disk.

use std::collections::{HashMap, HashSet, VecDeque};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::Session;
use super::plan::RestoreItem;
use crate::cost::Volume;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::repository::trees::BATCH_PATH_BYTES;
use crate::repository::{Context, Error, Index, Result};

const FAILED: &str = "cannot keep the plan in a temporary file";
const ITEMS_PER_PAGE: usize = 256;

/// A position in [`DownloadList::chunks`].
pub(super) type ChunkNumber = usize;

pub(super) struct DownloadList {
    database: Mutex<Connection>,
    /// In the order in which the paths first need them.
    pub chunks: Vec<NeededChunk>,
    numbers: HashMap<ChunkHash, ChunkNumber>,
    unread: Mutex<Vec<UnreadContents>>,
}

pub(super) struct NeededChunk {
    pub hash: ChunkHash,
    pub is_large: bool,
    /// How much to read at most from a large chunk whose file has no recorded size.
    pub size_bound: u64,
    pub files: Volume,
}

/// Contents that could not be read from their chunk.
struct UnreadContents {
    chunk: ChunkNumber,
    contents: HashSet<ContentHash>,
    cause: String,
}

impl DownloadList {
    pub(crate) fn new() -> Result<Self> {
        let schema = "CREATE TABLE files (chunk INTEGER, content BLOB, item BLOB); BEGIN";
        let database = crate::database::scratch(schema).context(FAILED)?;
        Ok(Self {
            database: Mutex::new(database),
            chunks: Vec::new(),
            numbers: HashMap::new(),
            unread: Mutex::default(),
        })
    }

    /// Returns the file's size.
    pub(crate) fn add(&mut self, item: &RestoreItem, indexed: IndexEntry) -> Result<u64> {
        let number = *self.numbers.entry(indexed.chunk).or_insert(self.chunks.len());
        if number == self.chunks.len() {
            self.chunks.push(NeededChunk {
                hash: indexed.chunk,
                is_large: indexed.is_large(),
                size_bound: indexed.size_bound(),
                files: Volume::default(),
            });
        }
        let size = item.wanted.recorded_size().unwrap_or(indexed.size);
        self.chunks[number].files.add(size);
        let encoded = postcard::to_stdvec(item).context(FAILED)?;
        let mut insert =
            self.database.get_mut().prepare_cached("INSERT INTO files VALUES (?, ?, ?)").context(FAILED)?;
        insert.execute((number as i64, &indexed.content.0, encoded)).context(FAILED)?;
        Ok(size)
    }

    /// Call it after the last `add`.
    pub(crate) fn sort(&mut self) -> Result<()> {
        self.database.get_mut().execute_batch("CREATE INDEX by_content ON files (chunk, content)").context(FAILED)
    }

    pub(crate) fn contents(&self, chunk: ChunkNumber) -> Result<HashSet<ContentHash>> {
        select_contents(&self.database.lock(), chunk).context(FAILED)
    }

    /// The files that have this content.
    pub(crate) fn items(&self, chunk: ChunkNumber, content: ContentHash) -> RestoreItems<'_> {
        RestoreItems { list: self, chunk, content, page: VecDeque::new(), next_page_after: Some(0) }
    }

    /// Records that these contents could not be read from `chunk`, and why. Nothing is reported yet.
    ///
    /// Later, [`Self::relocate_unread`] lists for another try those that have moved, and fails the files of the rest.
    pub(crate) fn note_unread(&self, chunk: ChunkNumber, contents: HashSet<ContentHash>, cause: String) {
        if !contents.is_empty() {
            self.unread.lock().push(UnreadContents { chunk, contents, cause });
        }
    }

    /// Lists the unread contents that a writer has meanwhile moved to other chunks, as a cleanup does when it repacks
    /// a tar. The files of the other unread contents are reported as failures.
    pub(crate) fn relocate_unread(&self, session: &Session) -> Result<Option<Self>> {
        let unread = std::mem::take(&mut *self.unread.lock());
        if unread.is_empty() {
            return Ok(None);
        }
        let index = Index::open(&session.reader)?;
        let mut moved = Self::new()?;
        for UnreadContents { chunk, contents, cause } in unread {
            for content in contents {
                let new_entry = match index.require(content) {
                    Ok(indexed) if indexed.chunk != self.chunks[chunk].hash => Some(indexed),
                    // The files are reported below, with what went wrong first.
                    Ok(_) | Err(Error::Damage(_)) => None,
                    Err(error) => return Err(error),
                };
                let mut items = self.items(chunk, content);
                while let Some(item) = items.next_item()? {
                    if let Some(indexed) = new_entry {
                        moved.add(&item, indexed)?;
                    } else {
                        session.fail(&item.path, &cause);
                    }
                }
            }
        }
        if moved.chunks.is_empty() {
            return Ok(None);
        }
        moved.sort()?;
        Ok(Some(moved))
    }
}

fn select_contents(database: &Connection, chunk: ChunkNumber) -> rusqlite::Result<HashSet<ContentHash>> {
    let mut select = database.prepare_cached("SELECT DISTINCT content FROM files WHERE chunk = ?")?;
    let contents = select.query_map([chunk as i64], |row| row.get(0).map(ContentHash))?;
    contents.collect()
}

/// Reads a page at a time, since one content may have a million paths.
pub(super) struct RestoreItems<'a> {
    list: &'a DownloadList,
    chunk: ChunkNumber,
    content: ContentHash,
    page: VecDeque<RestoreItem>,
    /// The row after which the next page starts. It is `None` once the last page has been read.
    next_page_after: Option<i64>,
}

impl RestoreItems<'_> {
    pub(crate) fn next_item(&mut self) -> Result<Option<RestoreItem>> {
        if self.page.is_empty()
            && let Some(row) = self.next_page_after.take()
        {
            self.read_page(row).context(FAILED)?;
        }
        Ok(self.page.pop_front())
    }

    fn read_page(&mut self, after_row: i64) -> rusqlite::Result<()> {
        let database = self.list.database.lock();
        let mut select = database.prepare_cached(
            "SELECT rowid, item FROM files WHERE chunk = ? AND content = ? AND rowid > ? ORDER BY rowid",
        )?;
        let mut rows = select.query((self.chunk as i64, &self.content.0, after_row))?;
        let mut path_bytes = 0;
        while let Some(row) = rows.next()? {
            let encoded = row.get_ref(1)?.as_blob()?;
            let item: RestoreItem = postcard::from_bytes(encoded).map_err(rusqlite::types::FromSqlError::other)?;
            path_bytes += item.path.len();
            self.page.push_back(item);
            if self.page.len() == ITEMS_PER_PAGE || path_bytes >= BATCH_PATH_BYTES {
                self.next_page_after = Some(row.get(0)?);
                break;
            }
        }
        Ok(())
    }
}
