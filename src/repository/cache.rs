//! Local copies of what was read from the store: shards, snapshots, trees and attributes.

use std::collections::HashMap;
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::OptionalExtension;

use crate::database::{Disposable, seal, unseal};

const SCHEMA: &str =
    "CREATE TABLE IF NOT EXISTS blobs (name TEXT PRIMARY KEY, version TEXT NOT NULL, value BLOB NOT NULL)";
const BATCH_BYTES: usize = 4 << 20;

/// Each value is kept with a version: the blob's ETag, or nothing where the name fixes the content.
pub struct Cache(Mutex<Inner>);

struct Inner {
    database: Disposable,
    unwritten: HashMap<String, (String, Vec<u8>)>,
    unwritten_bytes: usize,
}

impl Cache {
    /// Without a path, it starts empty and is not kept.
    pub fn open(path: Option<&Path>) -> Self {
        let database = path.map_or_else(|| Disposable::scratch(SCHEMA), |path| Disposable::open(path, SCHEMA));
        Self(Mutex::new(Inner { database, unwritten: HashMap::new(), unwritten_bytes: 0 }))
    }

    pub fn get(&self, name: &str, version: &str) -> Option<Vec<u8>> {
        self.get_any(name).filter(|(stored, _)| stored == version).map(|(_, value)| value)
    }

    /// The version and the value.
    pub fn get_any(&self, name: &str) -> Option<(String, Vec<u8>)> {
        let mut inner = self.0.lock();
        let (version, mut sealed) = inner.unwritten.get(name).cloned().or_else(|| {
            inner.database.with(|database| {
                let mut select = database.prepare_cached("SELECT version, value FROM blobs WHERE name = ?")?;
                select.query_row([name], |row| Ok((row.get(0)?, row.get(1)?))).optional()
            })?
        })?;
        drop(inner);
        let length = unseal(name.as_bytes(), &sealed)?.len();
        sealed.drain(..sealed.len() - length);
        Some((version, sealed))
    }

    pub fn put(&self, name: &str, version: &str, value: &[u8]) {
        let sealed = seal(name.as_bytes(), value);
        let mut inner = self.0.lock();
        inner.unwritten_bytes += name.len() + sealed.len();
        inner.unwritten.insert(name.to_owned(), (version.to_owned(), sealed));
        if inner.unwritten_bytes >= BATCH_BYTES {
            inner.write();
        }
    }

    pub fn names(&self, prefix: &str) -> Vec<String> {
        let mut inner = self.0.lock();
        inner.write();
        let names = inner.database.with(|database| {
            let mut select = database.prepare("SELECT name FROM blobs WHERE name >= ?1 AND name < ?1 || '~'")?;
            select.query_map([prefix], |row| row.get(0))?.collect()
        });
        names.unwrap_or_default()
    }

    pub fn remove(&self, names: &[String]) {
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

    pub fn save(&self) {
        self.0.lock().write();
    }
}

impl Inner {
    fn write(&mut self) {
        self.unwritten_bytes = 0;
        let rows = std::mem::take(&mut self.unwritten);
        if rows.is_empty() {
            return;
        }
        self.database.with(|database| {
            let transaction = database.transaction()?;
            for (name, (version, value)) in rows {
                transaction.prepare_cached("REPLACE INTO blobs VALUES (?, ?, ?)")?.execute((name, version, value))?;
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
