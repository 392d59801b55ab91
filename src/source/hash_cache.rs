//! The hash cache: for each file, the signals that it had when it was last hashed.

use std::collections::VecDeque;
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::database::{Disposable, seal, unseal};
use crate::format::ContentHash;
use crate::format::path::PathKey;
use crate::platform::Stat;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS files (key BLOB PRIMARY KEY, row BLOB NOT NULL) WITHOUT ROWID";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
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
    /// Since then it has been accepted on its fingerprint alone.
    pub sampled: bool,
    pub has_xattrs: bool,
    pub sparse: bool,
}

/// Rows are read and written in the order of their keys, which is that of a scan.
pub struct HashCache(Mutex<Disposable>);

impl HashCache {
    pub fn open(path: &Path, read_only: bool) -> Self {
        Self(Mutex::new(if read_only { Disposable::read_only(path) } else { Disposable::open(path, SCHEMA) }))
    }

    /// The rows after `after`, up to and including `last`. Those of files that `wanted` refuses are passed over.
    /// The flag says that there were some.
    pub fn range(&self, after: &PathKey, last: &PathKey, wanted: &[&PathKey]) -> (VecDeque<Option<Row>>, bool) {
        let (mut rows, mut strays) = (VecDeque::from(vec![None; wanted.len()]), false);
        self.0.lock().with(|database| {
            let mut select = database.prepare_cached("SELECT key, row FROM files WHERE key > ? AND key <= ?")?;
            let (mut found, mut at) = (select.query((&after.0, &last.0))?, 0);
            while let Some(found) = found.next()? {
                let key = found.get_ref(0)?.as_blob()?;
                at += wanted[at..].iter().take_while(|wanted| wanted.0.as_slice() < key).count();
                if wanted.get(at).is_some_and(|wanted| wanted.0 == key) {
                    rows[at] = unseal(key, found.get_ref(1)?.as_blob()?).and_then(|row| postcard::from_bytes(row).ok());
                } else {
                    strays = true;
                }
            }
            Ok(())
        });
        (rows, strays)
    }

    /// `None` removes a row.
    pub fn write(&self, rows: &[(PathKey, Option<Row>)]) {
        if rows.is_empty() {
            return;
        }
        self.0.lock().with(|database| {
            let transaction = database.transaction()?;
            let mut replace = transaction.prepare_cached("REPLACE INTO files VALUES (?, ?)")?;
            let mut buffer = [0; 256];
            for (key, row) in rows {
                match row.and_then(|row| postcard::to_slice(&row, &mut buffer).ok()) {
                    Some(row) => replace.execute((&key.0, seal(&key.0, row)))?,
                    None => transaction.execute("DELETE FROM files WHERE key = ?", [&key.0])?,
                };
            }
            drop(replace);
            transaction.commit()
        });
    }

    /// Removes the rows after `after`, up to `last` or else to the end, except those of `present`, which is sorted.
    pub fn prune(&self, after: &PathKey, last: Option<&PathKey>, present: &[PathKey]) {
        let end = last.map_or(PathKey(vec![0xff]), |last| PathKey([&last.0, &[0][..]].concat()));
        self.0.lock().with(|database| {
            let transaction = database.transaction()?;
            for (from, to) in [after].into_iter().chain(present).zip(present.iter().chain([&end])) {
                transaction.prepare_cached("DELETE FROM files WHERE key > ? AND key < ?")?.execute((&from.0, &to.0))?;
            }
            transaction.commit()
        });
    }
}
