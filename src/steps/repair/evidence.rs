//! Everything that says where a content is. There can be more than fits in memory, so SQLite sorts it on disk.

use parking_lot::Mutex;
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use crate::database;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::repository::{Context, Result};

const SORT_FAILED: &str = "cannot sort the index in a temporary file";
const LONGEST_ENCODING: usize = 128;

/// One source's word on where a content is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Evidence {
    LargeChunk(IndexEntry),
    OldIndex { chunk: ChunkHash, size: u64 },
    BundleManifest { tar: ChunkHash, size: u64 },
    ThinChunk { tar: ChunkHash, size: u64 },
}

pub(super) struct EvidenceTable(Mutex<Connection>);

impl EvidenceTable {
    pub(super) fn new() -> Result<Self> {
        let schema = "CREATE TABLE evidence (content BLOB, evidence BLOB); BEGIN";
        let database = database::scratch(schema).context(SORT_FAILED)?;
        Ok(Self(Mutex::new(database)))
    }

    pub(super) fn add(&self, content: ContentHash, evidence: Evidence) -> Result<()> {
        self.add_all([(content, evidence)])
    }

    pub(super) fn add_all(&self, rows: impl IntoIterator<Item = (ContentHash, Evidence)>) -> Result<()> {
        let database = self.0.lock();
        let mut insert = database.prepare_cached("INSERT INTO evidence VALUES (?, ?)").context(SORT_FAILED)?;
        let mut buffer = [0; LONGEST_ENCODING];
        for (content, evidence) in rows {
            let encoded: &[u8] = postcard::to_slice(&evidence, &mut buffer).context(SORT_FAILED)?;
            insert.execute((&content.0, encoded)).context(SORT_FAILED)?;
        }
        Ok(())
    }

    /// Shows `visit` each content with all its evidence, in the order of the hashes.
    pub(super) fn for_each_content(&self, mut visit: impl FnMut(ContentHash, &[Evidence]) -> Result<()>) -> Result<()> {
        let database = self.0.lock();
        let query = "SELECT content, evidence FROM evidence ORDER BY content";
        let mut select = database.prepare(query).context(SORT_FAILED)?;
        let mut rows = select.query([]).context(SORT_FAILED)?;

        let mut current = None;
        let mut evidence = Vec::new();
        while let Some(row) = rows.next().context(SORT_FAILED)? {
            let (content, encoded) = columns(row).context(SORT_FAILED)?;
            if let Some(previous) = current
                && previous != content
            {
                visit(previous, &evidence)?;
                evidence.clear();
            }
            current = Some(content);
            evidence.push(postcard::from_bytes(encoded).context(SORT_FAILED)?);
        }
        match current {
            Some(last) => visit(last, &evidence),
            None => Ok(()),
        }
    }
}

fn columns<'a>(row: &'a Row<'_>) -> rusqlite::Result<(ContentHash, &'a [u8])> {
    let content = ContentHash(row.get(0)?);
    let encoded = row.get_ref(1)?.as_blob()?;
    Ok((content, encoded))
}
