//! Local copies of what was read from the store: shards, snapshots, filetrees and attributes.

use std::collections::HashMap;
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::OptionalExtension;

use crate::database::{CacheDatabase, add_checksum, verify_checksum};

const SCHEMA: &str =
    "CREATE TABLE IF NOT EXISTS blobs (name TEXT PRIMARY KEY, version TEXT NOT NULL, value BLOB NOT NULL)";
/// New values wait in memory until they have this many bytes, since each transaction is slow.
const BATCH_BYTES: usize = 4 << 20;

/// Every failure of its database is a miss.
pub(in crate::repository) struct Cache(Mutex<Inner>);

#[derive(Clone)]
pub(in crate::repository) struct CacheEntry {
    /// The blob's ETag, or nothing where the name fixes the content.
    pub version: String,
    pub value: Vec<u8>,
}

struct Inner {
    database: CacheDatabase,
    /// By name. The values have their checksums already.
    unwritten: HashMap<String, CacheEntry>,
    unwritten_bytes: usize,
}

impl Cache {
    pub(crate) fn open(path: &Path) -> Self {
        Self::new(CacheDatabase::open(path, SCHEMA))
    }

    pub(crate) fn open_read_only(path: &Path) -> Self {
        Self::new(CacheDatabase::read_only(path))
    }

    /// A cache that starts empty and is not kept.
    pub(crate) fn temporary() -> Self {
        Self::new(CacheDatabase::scratch(SCHEMA))
    }

    fn new(database: CacheDatabase) -> Self {
        Self(Mutex::new(Inner { database, unwritten: HashMap::new(), unwritten_bytes: 0 }))
    }

    pub(crate) fn get(&self, name: &str, version: &str) -> Option<Vec<u8>> {
        let entry = self.get_any_version(name)?;
        if entry.version == version { Some(entry.value) } else { None }
    }

    pub(crate) fn get_any_version(&self, name: &str) -> Option<CacheEntry> {
        let mut entry = self.0.lock().find(name)?;
        let length = verify_checksum(name.as_bytes(), &entry.value)?.len();
        let checksum_length = entry.value.len() - length;
        entry.value.drain(..checksum_length);
        Some(entry)
    }

    pub(crate) fn put(&self, name: &str, version: &str, value: &[u8]) {
        let entry = CacheEntry { version: version.to_owned(), value: add_checksum(name.as_bytes(), value) };
        let mut inner = self.0.lock();
        inner.unwritten_bytes += name.len() + entry.value.len();
        inner.unwritten.insert(name.to_owned(), entry);
        if inner.unwritten_bytes >= BATCH_BYTES {
            inner.write();
        }
    }

    pub(crate) fn names(&self, prefix: &str) -> Vec<String> {
        let mut inner = self.0.lock();
        inner.write();
        let names = inner.database.with(|database| {
            let mut select = database.prepare("SELECT name FROM blobs WHERE name >= ?1 AND name < ?1 || '~'")?;
            select.query_map([prefix], |row| row.get(0))?.collect()
        });
        names.unwrap_or_default()
    }

    pub(crate) fn remove(&self, names: &[String]) {
        let mut inner = self.0.lock();
        inner.write();
        inner.database.with(|database| {
            let transaction = database.transaction()?;
            for name in names {
                transaction.prepare_cached("DELETE FROM blobs WHERE name = ?")?.execute([name])?;
            }
            transaction.commit()
        });
    }

    pub(crate) fn save(&self) {
        self.0.lock().write();
    }
}

impl Inner {
    fn find(&mut self, name: &str) -> Option<CacheEntry> {
        if let Some(entry) = self.unwritten.get(name) {
            return Some(entry.clone());
        }
        let found = self.database.with(|database| {
            let mut select = database.prepare_cached("SELECT version, value FROM blobs WHERE name = ?")?;
            select.query_row([name], |row| Ok(CacheEntry { version: row.get(0)?, value: row.get(1)? })).optional()
        });
        found.flatten()
    }

    fn write(&mut self) {
        self.unwritten_bytes = 0;
        let entries = std::mem::take(&mut self.unwritten);
        if entries.is_empty() {
            return;
        }
        self.database.with(|database| {
            let transaction = database.transaction()?;
            for (name, entry) in entries {
                let mut replace = transaction.prepare_cached("REPLACE INTO blobs VALUES (?, ?, ?)")?;
                replace.execute((name, entry.version, entry.value))?;
            }
            transaction.commit()
        });
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.0.get_mut().write();
    }
}
