//! The files and pieces to download, by chunk and content. The list lies on disk.

use std::collections::{HashMap, HashSet, VecDeque};

use parking_lot::Mutex;
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Session;
use super::plan::RestoreItem;
use super::split::Placement;
use crate::cost::Volume;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::platform::Root;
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
    /// The whole files that it is needed for.
    pub files: Volume,
    /// How many bytes of split files it is needed for.
    pub piece_bytes: u64,
}

/// Contents that could not be read from their chunk.
struct UnreadContents {
    chunk: ChunkNumber,
    contents: HashSet<ContentHash>,
    cause: String,
}

impl DownloadList {
    pub(crate) fn new() -> Result<Self> {
        let schema = "CREATE TABLE files (chunk INTEGER, content BLOB, item BLOB);
                      CREATE TABLE pieces (chunk INTEGER, content BLOB, placement BLOB);
                      BEGIN";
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
        let number = self.number_of_chunk(&indexed);
        let size = item.wanted.recorded_size().unwrap_or(indexed.size);
        self.chunks[number].files.add(size);
        self.insert("INSERT INTO files VALUES (?, ?, ?)", number, indexed.content, item)?;
        Ok(size)
    }

    pub(crate) fn add_piece(&mut self, placement: Placement, indexed: IndexEntry) -> Result<()> {
        let number = self.number_of_chunk(&indexed);
        self.chunks[number].piece_bytes += placement.size;
        self.insert("INSERT INTO pieces VALUES (?, ?, ?)", number, indexed.content, &placement)
    }

    fn number_of_chunk(&mut self, indexed: &IndexEntry) -> ChunkNumber {
        let number = *self.numbers.entry(indexed.chunk).or_insert(self.chunks.len());
        if number == self.chunks.len() {
            self.chunks.push(NeededChunk {
                hash: indexed.chunk,
                is_large: indexed.is_large(),
                size_bound: indexed.size_bound(),
                files: Volume::default(),
                piece_bytes: 0,
            });
        }
        number
    }

    fn insert(&mut self, sql: &str, chunk: ChunkNumber, content: ContentHash, value: &impl Serialize) -> Result<()> {
        let encoded = postcard::to_stdvec(value).context(FAILED)?;
        let mut insert = self.database.get_mut().prepare_cached(sql).context(FAILED)?;
        insert.execute((chunk as i64, &content.0, encoded)).context(FAILED)?;
        Ok(())
    }

    /// Call it after the last `add`.
    pub(crate) fn sort(&mut self) -> Result<()> {
        let indexes = "CREATE INDEX files_by_content ON files (chunk, content);
                       CREATE INDEX pieces_by_content ON pieces (chunk, content)";
        self.database.get_mut().execute_batch(indexes).context(FAILED)
    }

    pub(crate) fn contents(&self, chunk: ChunkNumber) -> Result<HashSet<ContentHash>> {
        select_contents(&self.database.lock(), chunk).context(FAILED)
    }

    /// The files that have this content.
    pub(crate) fn items(&self, chunk: ChunkNumber, content: ContentHash) -> RestoreItems<'_> {
        let query = "SELECT rowid, item FROM files WHERE chunk = ? AND content = ? AND rowid > ? ORDER BY rowid";
        Rows::new(self, query, chunk, content, self.chunks[chunk].files.count > 0)
    }

    /// The places in split files that have this content.
    pub(crate) fn placements(&self, chunk: ChunkNumber, content: ContentHash) -> Rows<'_, Placement> {
        let query = "SELECT rowid, placement FROM pieces WHERE chunk = ? AND content = ? AND rowid > ? ORDER BY rowid";
        Rows::new(self, query, chunk, content, self.chunks[chunk].piece_bytes > 0)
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
    pub(crate) fn relocate_unread(&self, session: &Session, root: &Root) -> Result<Option<Self>> {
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
                let mut placements = self.placements(chunk, content);
                while let Some(placement) = placements.next_item()? {
                    if let Some(indexed) = new_entry {
                        moved.add_piece(placement, indexed)?;
                    } else {
                        session.split_files.fail(session, root, placement, &cause);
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
    let query = "SELECT content FROM files WHERE chunk = ?1 UNION ALL SELECT content FROM pieces WHERE chunk = ?1";
    let mut select = database.prepare_cached(query)?;
    let contents = select.query_map([chunk as i64], |row| row.get(0).map(ContentHash))?;
    contents.collect()
}

pub(super) type RestoreItems<'a> = Rows<'a, RestoreItem>;

/// Reads a page at a time, since one content may have a million paths or places.
pub(super) struct Rows<'a, T> {
    list: &'a DownloadList,
    query: &'static str,
    chunk: ChunkNumber,
    content: ContentHash,
    page: VecDeque<T>,
    /// The row after which the next page starts. It is `None` once the last page has been read.
    next_page_after: Option<i64>,
}

impl<'a, T: DeserializeOwned> Rows<'a, T> {
    fn new(
        list: &'a DownloadList,
        query: &'static str,
        chunk: ChunkNumber,
        content: ContentHash,
        may_have_any: bool,
    ) -> Self {
        Self { list, query, chunk, content, page: VecDeque::new(), next_page_after: may_have_any.then_some(0) }
    }

    pub(crate) fn next_item(&mut self) -> Result<Option<T>> {
        self.fill_page()?;
        Ok(self.page.pop_front())
    }

    pub(crate) fn is_empty(&mut self) -> Result<bool> {
        self.fill_page()?;
        Ok(self.page.is_empty())
    }

    fn fill_page(&mut self) -> Result<()> {
        if self.page.is_empty()
            && let Some(row) = self.next_page_after.take()
        {
            self.read_page(row).context(FAILED)?;
        }
        Ok(())
    }

    fn read_page(&mut self, after_row: i64) -> rusqlite::Result<()> {
        let database = self.list.database.lock();
        let mut select = database.prepare_cached(self.query)?;
        let mut rows = select.query((self.chunk as i64, &self.content.0, after_row))?;
        let mut bytes = 0;
        while let Some(row) = rows.next()? {
            let encoded = row.get_ref(1)?.as_blob()?;
            let item = postcard::from_bytes(encoded).map_err(rusqlite::types::FromSqlError::other)?;
            bytes += encoded.len();
            self.page.push_back(item);
            if self.page.len() == ITEMS_PER_PAGE || bytes >= BATCH_PATH_BYTES {
                self.next_page_after = Some(row.get(0)?);
                break;
            }
        }
        Ok(())
    }
}
