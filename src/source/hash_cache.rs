//! The hash cache: for each file, the signals that it had when it was last hashed.

use std::collections::VecDeque;
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::database::{CacheDatabase, add_checksum, verify_checksum};
use crate::format::ContentHash;
use crate::format::path::PathKey;
use crate::format::pieces::PieceSize;
use crate::platform::{SIGNAL_SET, Stat};

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS files (key BLOB PRIMARY KEY, row BLOB NOT NULL) WITHOUT ROWID";
/// A serialised row is always shorter than this.
const MAX_ROW_SIZE: usize = 256;

/// What is known of one file. The order of the fields is the layout of a row on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheRow {
    /// Taken before the read.
    pub stat: Stat,
    /// The file system was one whose inode numbers and change times mean something.
    pub native: bool,
    /// The file had changed within a timestamp tick of the read, so a later change might leave no sign.
    pub racy: bool,
    pub content: ContentHash,
    pub fingerprint: u128,
    pub fingerprint_version: u8,
    /// When the file was last read in full, in seconds since 1970.
    pub verified: i64,
    /// Since then, the file has been accepted on its fingerprint alone.
    pub sampled: bool,
    pub has_xattrs: bool,
    pub sparse: bool,
    /// `None` if `content` is the hash of the whole file. It is stored after the row, and older rows lack it.
    #[serde(skip)]
    pub piece_size: Option<PieceSize>,
}

/// The result of [`HashCache::lookup`].
pub struct CacheLookup {
    /// One item for each wanted key, in order.
    pub rows: VecDeque<Option<CacheRow>>,
    /// The range also has rows that were not wanted, because their files are gone.
    pub has_stale_rows: bool,
}

/// Rows are read and written in the order of their keys, which is that of a scan. Any failure is a cache miss.
pub struct HashCache(Mutex<CacheDatabase>);

impl HashCache {
    pub fn open(path: &Path, read_only: bool) -> Self {
        let database = if read_only { CacheDatabase::read_only(path) } else { CacheDatabase::open(path, SCHEMA) };
        Self(Mutex::new(database))
    }

    /// Finds the rows of `wanted`: sorted keys that lie after `after`, up to and including `last`.
    pub fn lookup(&self, after: &PathKey, last: &PathKey, wanted: &[&PathKey]) -> CacheLookup {
        let mut lookup = CacheLookup { rows: VecDeque::from(vec![None; wanted.len()]), has_stale_rows: false };
        self.0.lock().with(|database| {
            let mut select = database.prepare_cached("SELECT key, row FROM files WHERE key > ? AND key <= ?")?;
            let mut results = select.query((&after.0, &last.0))?;
            let mut index = 0;
            while let Some(result) = results.next()? {
                let key = result.get_ref(0)?.as_blob()?;
                while index < wanted.len() && wanted[index].0.as_slice() < key {
                    index += 1;
                }
                if index < wanted.len() && wanted[index].0 == key {
                    lookup.rows[index] = decode_row(key, result.get_ref(1)?.as_blob()?);
                } else {
                    lookup.has_stale_rows = true;
                }
            }
            Ok(())
        });
        lookup
    }

    /// Replaces rows in one transaction. `None` removes a row.
    pub fn write(&self, rows: &[(PathKey, Option<CacheRow>)]) {
        if rows.is_empty() {
            return;
        }
        tracing::debug!(rows = rows.len(), "writing to the hash cache");
        self.0.lock().with(|database| {
            let transaction = database.transaction()?;
            write_rows(&transaction, rows)?;
            transaction.commit()
        });
    }

    /// Removes the rows after `after`, up to `last` or else to the end, except those of `present`, which is sorted.
    pub(crate) fn prune(&self, after: &PathKey, last: Option<&PathKey>, present: &[PathKey]) {
        // This is the first key that is out of range. Every real key starts with a zero byte.
        let end = match last {
            Some(last) => PathKey([last.0.as_slice(), &[0]].concat()),
            None => PathKey(vec![0xff]),
        };
        self.0.lock().with(|database| {
            let transaction = database.transaction()?;
            let mut previous = after;
            for key in present {
                delete_between(&transaction, previous, key)?;
                previous = key;
            }
            delete_between(&transaction, previous, &end)?;
            transaction.commit()
        });
    }
}

fn write_rows(database: &Connection, rows: &[(PathKey, Option<CacheRow>)]) -> rusqlite::Result<()> {
    let mut replace = database.prepare_cached("REPLACE INTO files VALUES (?, ?)")?;
    let mut buffer = [0; MAX_ROW_SIZE];
    for (key, row) in rows {
        if let Some(row) = row
            && let Ok(bytes) = postcard::to_slice(&(row, row.piece_size, SIGNAL_SET), &mut buffer)
        {
            replace.execute((&key.0, add_checksum(&key.0, bytes)))?;
        } else {
            database.execute("DELETE FROM files WHERE key = ?", [&key.0])?;
        }
    }
    Ok(())
}

/// Returns `None` for a damaged row, and for one that another system wrote.
fn decode_row(key: &[u8], sealed: &[u8]) -> Option<CacheRow> {
    let bytes = verify_checksum(key, sealed)?;
    let (row, rest): (CacheRow, _) = postcard::take_from_bytes(bytes).ok()?;
    let (piece_size, rest) = if rest.is_empty() { (None, rest) } else { postcard::take_from_bytes(rest).ok()? };
    // Older rows end before this. Linux wrote them all.
    let signal_set = rest.first().copied().unwrap_or(0);
    if signal_set != SIGNAL_SET {
        return None;
    }
    Some(CacheRow { piece_size, ..row })
}

/// The rows of the two keys themselves stay.
fn delete_between(database: &Connection, after: &PathKey, before: &PathKey) -> rusqlite::Result<()> {
    let mut delete = database.prepare_cached("DELETE FROM files WHERE key > ? AND key < ?")?;
    delete.execute((&after.0, &before.0))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_counts_only_on_the_system_that_wrote_it() {
        let row = CacheRow {
            stat: Stat::of(tempfile::tempfile().unwrap()).unwrap(),
            native: true,
            racy: false,
            content: ContentHash([7; 32]),
            fingerprint: 0,
            fingerprint_version: 1,
            verified: 0,
            sampled: false,
            has_xattrs: false,
            sparse: false,
            piece_size: None,
        };
        let decode_with_end = |end: &[u8]| {
            let bytes = [postcard::to_stdvec(&row).unwrap().as_slice(), end].concat();
            decode_row(b"key", &add_checksum(b"key", &bytes))
        };
        assert_eq!(decode_with_end(&[0, SIGNAL_SET]), Some(row));
        assert_eq!(decode_with_end(&[0, SIGNAL_SET + 1]), None);
        for older_end in [&[][..], &[0]] {
            assert_eq!(decode_with_end(older_end).is_some(), cfg!(target_os = "linux"));
        }
    }
}
