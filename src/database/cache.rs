//! SQLite files that are only caches: losing one costs time, never data.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};
use tracing::{debug, trace};

const VERSION: i32 = 1;

/// A cache whose failures are misses. A corrupt one, or one of another version, is started afresh.
pub(crate) struct CacheDatabase {
    connection: Option<Connection>,
    /// `None` if the file is not ours to replace, or has been replaced once.
    replaceable: Option<CacheFile>,
}

impl CacheDatabase {
    /// If the file cannot be used, the cache lives in a scratch database.
    pub(crate) fn open(path: &Path, schema: &str) -> Self {
        let file = CacheFile { path: path.to_owned(), schema: schema.to_owned() };
        let opened = match file.connect() {
            Err(error) if error.calls_for_new_file() => file.replace(&error),
            outcome => outcome,
        };
        let connection = match opened {
            Ok(connection) => Some(connection),
            Err(error) => {
                debug!(?path, %error, "cannot use the cache's file");
                or_no_cache(super::scratch(schema))
            }
        };
        Self { connection, replaceable: Some(file) }
    }

    pub(crate) fn read_only(path: &Path) -> Self {
        Self { connection: or_no_cache(connect_for_queries(path)), replaceable: None }
    }

    pub(crate) fn scratch(schema: &str) -> Self {
        Self { connection: or_no_cache(super::scratch(schema)), replaceable: None }
    }

    /// Runs `work` on the database. Any failure gives `None`.
    pub(crate) fn with<T>(&mut self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Option<T> {
        let error = match work(self.connection.as_mut()?) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        trace!(%error, "a call to the cache failed");
        if is_corruption(&error) {
            self.connection = None;
            if let Some(file) = self.replaceable.take() {
                self.connection = or_no_cache(file.replace(&error));
            }
        }
        None
    }
}

/// Without a connection, every lookup is a miss.
fn or_no_cache(opened: Result<Connection, impl Display>) -> Option<Connection> {
    if let Err(error) = &opened {
        debug!(%error, "going on without a cache");
    }
    opened.ok()
}

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error("the cache is of version {0}")]
    OtherVersion(i32),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

impl OpenError {
    fn calls_for_new_file(&self) -> bool {
        match self {
            Self::OtherVersion(_) => true,
            Self::Sqlite(error) => is_corruption(error),
        }
    }
}

struct CacheFile {
    path: PathBuf,
    schema: String,
}

impl CacheFile {
    fn connect(&self) -> Result<Connection, OpenError> {
        let connection = super::open(&self.path)?;
        connection.busy_timeout(Duration::from_secs(2))?;
        let version: i32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let is_new = version == 0;
        if !is_new && version != VERSION {
            return Err(OpenError::OtherVersion(version));
        }
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 256;")?;
        if is_new {
            let schema = &self.schema;
            connection.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL;")?;
            connection
                .execute_batch(&format!("BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {VERSION}; COMMIT;"))?;
        }
        Ok(connection)
    }

    fn replace(&self, cause: &dyn Display) -> Result<Connection, OpenError> {
        debug!(path = ?self.path, %cause, "starting the cache afresh");
        for file in super::files_of(&self.path) {
            // A companion may not exist. If the database itself stays, connecting fails again.
            let _ = std::fs::remove_file(file);
        }
        self.connect()
    }
}

fn connect_for_queries(path: &Path) -> rusqlite::Result<Connection> {
    // A connection opened read-only would leave its companion files behind.
    let connection = super::open_with(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.pragma_update(None, "query_only", true)?;
    Ok(connection)
}

/// Every error counts as corruption but those that can pass: another process, a full disk, or permissions.
fn is_corruption(error: &rusqlite::Error) -> bool {
    use ErrorCode::{CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, ReadOnly, SystemIoFailure};
    !matches!(
        error.sqlite_error_code(),
        Some(CannotOpen | DatabaseBusy | DatabaseLocked | DiskFull | ReadOnly | SystemIoFailure)
    )
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const SCHEMA: &str = "CREATE TABLE numbers (number INTEGER)";

    fn insert(cache: &mut CacheDatabase) -> Option<usize> {
        cache.with(|database| database.execute("INSERT INTO numbers VALUES (1)", []))
    }

    fn count(cache: &mut CacheDatabase) -> Option<i64> {
        cache.with(|database| database.query_row("SELECT count(*) FROM numbers", [], |row| row.get(0)))
    }

    #[test]
    fn a_file_that_is_garbage_or_of_another_version_is_started_afresh() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("cache");
        std::fs::write(&path, [7; 4096]).unwrap();
        assert_eq!(insert(&mut CacheDatabase::open(&path, SCHEMA)), Some(1));
        assert_eq!(count(&mut CacheDatabase::open(&path, SCHEMA)), Some(1));

        Connection::open(&path).unwrap().pragma_update(None, "user_version", VERSION + 1).unwrap();
        assert_eq!(count(&mut CacheDatabase::open(&path, SCHEMA)), Some(0));
    }

    #[test]
    fn a_read_only_cache_creates_and_changes_nothing() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("cache");
        assert_eq!(count(&mut CacheDatabase::read_only(&path)), None);
        assert!(!path.exists());

        insert(&mut CacheDatabase::open(&path, SCHEMA));
        let mut cache = CacheDatabase::read_only(&path);
        assert_eq!(insert(&mut cache), None);
        assert_eq!(count(&mut cache), Some(1));
    }
}
