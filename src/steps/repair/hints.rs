//! Everything that says where a content is. There can be more than fits in memory, so SQLite sorts it on disk.

use parking_lot::Mutex;
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use crate::database;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::repository::{Context, Result};

const SORT_FAILED: &str = "cannot sort the index in a temporary file";
const MAX_ENCODING: usize = 128;

/// Where one blob says that a content is. It may be wrong or out of date.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum LocationHint {
    LargeChunk(IndexEntry),
    OldIndex { chunk: ChunkHash, size: u64 },
    BundleManifest { tar: ChunkHash, size: u64 },
    ThinChunk { tar: ChunkHash, size: u64 },
}

pub(super) struct HintTable(Mutex<Connection>);

impl HintTable {
    pub(super) fn new() -> Result<Self> {
        let schema = "CREATE TABLE hints (content BLOB, hint BLOB); BEGIN";
        let database = database::scratch(schema).context(SORT_FAILED)?;
        Ok(Self(Mutex::new(database)))
    }

    pub(super) fn add(&self, content: ContentHash, hint: LocationHint) -> Result<()> {
        self.add_all([(content, hint)])
    }

    pub(super) fn add_all(&self, rows: impl IntoIterator<Item = (ContentHash, LocationHint)>) -> Result<()> {
        let database = self.0.lock();
        let mut insert = database.prepare_cached("INSERT INTO hints VALUES (?, ?)").context(SORT_FAILED)?;
        let mut buffer = [0; MAX_ENCODING];
        for (content, hint) in rows {
            let encoded: &[u8] = postcard::to_slice(&hint, &mut buffer).context(SORT_FAILED)?;
            insert.execute((&content.0, encoded)).context(SORT_FAILED)?;
        }
        Ok(())
    }

    /// Shows `visit` each content with all its hints, in the order of the hashes.
    pub(super) fn for_each_content(
        &self,
        mut visit: impl FnMut(ContentHash, &[LocationHint]) -> Result<()>,
    ) -> Result<()> {
        let database = self.0.lock();
        let query = "SELECT content, hint FROM hints ORDER BY content";
        let mut select = database.prepare(query).context(SORT_FAILED)?;
        let mut rows = select.query([]).context(SORT_FAILED)?;

        let mut current = None;
        let mut hints = Vec::new();
        while let Some(row) = rows.next().context(SORT_FAILED)? {
            let (content, encoded) = columns(row).context(SORT_FAILED)?;
            if let Some(previous) = current
                && previous != content
            {
                visit(previous, &hints)?;
                hints.clear();
            }
            current = Some(content);
            hints.push(postcard::from_bytes(encoded).context(SORT_FAILED)?);
        }
        match current {
            Some(last) => visit(last, &hints),
            None => Ok(()),
        }
    }
}

fn columns<'a>(row: &'a Row<'_>) -> rusqlite::Result<(ContentHash, &'a [u8])> {
    let content = ContentHash(row.get(0)?);
    let encoded = row.get_ref(1)?.as_blob()?;
    Ok((content, encoded))
}
