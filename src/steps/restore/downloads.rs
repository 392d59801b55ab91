//! The files to fetch, by chunk and content. The list lies on disk.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use rusqlite::Connection;

use super::Context;
use super::plan::Task;
use crate::cost::Volume;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::repository::Index;
use crate::repository::walk::BATCH_PATH_BYTES;

const FAILED: &str = "cannot keep the plan in a temporary file";
const TASKS_PER_PAGE: usize = 256;

pub struct Files {
    database: Mutex<Connection>,
    /// In the order in which the paths first need them.
    pub chunks: Vec<Needed>,
    numbers: HashMap<ChunkHash, usize>,
    unread: Mutex<Vec<Unread>>,
}

pub struct Needed {
    pub hash: ChunkHash,
    pub is_large: bool,
    /// For a large chunk whose file has no recorded size.
    pub size_bound: u64,
    pub files: Volume,
}

/// Contents that their chunk did not give.
struct Unread {
    chunk: usize,
    contents: HashSet<ContentHash>,
    cause: String,
}

/// Some tasks, and the row after which the next ones start.
struct Page {
    tasks: Vec<Task>,
    continues_after: Option<i64>,
}

impl Files {
    pub fn new() -> Result<Self> {
        let database = crate::database::scratch("CREATE TABLE files (chunk INTEGER, content BLOB, task BLOB); BEGIN")?;
        let database = Mutex::new(database);
        Ok(Self { database, chunks: Vec::new(), numbers: HashMap::new(), unread: Mutex::default() })
    }

    /// Returns the file's size.
    pub fn add(&mut self, task: &Task, home: IndexEntry) -> Result<u64> {
        let number = *self.numbers.entry(home.chunk).or_insert(self.chunks.len());
        if number == self.chunks.len() {
            let files = Volume::default();
            self.chunks.push(Needed {
                hash: home.chunk,
                is_large: home.is_large(),
                size_bound: home.size_bound(),
                files,
            });
        }
        let size = task.wanted.record().map_or(home.size, |record| record.size);
        self.chunks[number].files.add(size);
        let mut insert = self.database.get_mut().prepare_cached("INSERT INTO files VALUES (?, ?, ?)")?;
        insert.execute((number as i64, &home.content.0, postcard::to_stdvec(task)?)).context(FAILED)?;
        Ok(size)
    }

    /// Call after the last `add`.
    pub fn sort(&mut self) -> Result<()> {
        self.database.get_mut().execute_batch("CREATE INDEX by_content ON files (chunk, content)").context(FAILED)
    }

    pub fn contents(&self, chunk: usize) -> Result<HashSet<ContentHash>> {
        let database = self.database.lock();
        let mut select = database.prepare_cached("SELECT DISTINCT content FROM files WHERE chunk = ?")?;
        let contents = select.query_map([chunk as i64], |row| row.get(0).map(ContentHash))?;
        contents.collect::<Result<_, _>>().context(FAILED)
    }

    /// A page at a time, since one content may have a million paths.
    pub fn tasks(&self, chunk: usize, content: ContentHash) -> impl Iterator<Item = Result<Task>> {
        let mut after = Some(0);
        let pages = std::iter::from_fn(move || match self.page(chunk, content, after.take()?).context(FAILED) {
            Ok(page) => {
                after = page.continues_after;
                Some(page.tasks.into_iter().map(Ok).collect())
            }
            Err(error) => Some(vec![Err(error)]),
        });
        pages.flatten()
    }

    fn page(&self, chunk: usize, content: ContentHash, after: i64) -> Result<Page> {
        let database = self.database.lock();
        let mut select = database.prepare_cached(
            "SELECT rowid, task FROM files WHERE chunk = ? AND content = ? AND rowid > ? ORDER BY rowid",
        )?;
        let mut rows = select.query((chunk as i64, &content.0, after))?;
        let mut tasks = Vec::new();
        let mut path_bytes = 0;
        while let Some(row) = rows.next()? {
            let task: Task = postcard::from_bytes(row.get_ref(1)?.as_blob()?)?;
            path_bytes += task.path.len();
            tasks.push(task);
            if tasks.len() == TASKS_PER_PAGE || path_bytes >= BATCH_PATH_BYTES {
                return Ok(Page { tasks, continues_after: Some(row.get(0)?) });
            }
        }
        Ok(Page { tasks, continues_after: None })
    }

    /// Their files fail later, unless the contents turn out to have moved.
    pub fn note_unread(&self, chunk: usize, contents: HashSet<ContentHash>, cause: String) {
        if !contents.is_empty() {
            self.unread.lock().push(Unread { chunk, contents, cause });
        }
    }

    /// The unread contents that a writer has meanwhile moved to other chunks, as a cleanup does when it repacks a
    /// tar. The files of the others are named as failures.
    pub fn moved(&self, context: &Context) -> Result<Option<Self>> {
        let unread = std::mem::take(&mut *self.unread.lock());
        if unread.is_empty() {
            return Ok(None);
        }
        let index = Index::open(&context.repository)?;
        let mut moved = Self::new()?;
        for Unread { chunk, contents, cause } in unread {
            for content in contents {
                let new_home = index.home_of(content)?.ok().filter(|home| home.chunk != self.chunks[chunk].hash);
                for task in self.tasks(chunk, content) {
                    let task = task?;
                    match new_home {
                        Some(home) => drop(moved.add(&task, home)?),
                        None => context.fail(&task.path, &cause),
                    }
                }
            }
        }
        moved.sort()?;
        Ok(if moved.chunks.is_empty() { None } else { Some(moved) })
    }
}
