//! SQLite files that are only caches: losing one costs time, never data.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::platform::owner;

const VERSION: i32 = 1;

/// Opens or creates a database that belongs to its folder's owner. SQLite gives its companion files the same owner.
pub fn open(path: &Path) -> rusqlite::Result<Connection> {
    if path.parent().is_some_and(owner::is_foreign) {
        // Usually it exists. SQLite reports any other cause.
        let _ = owner::create_file(path);
    }
    remove_unusable_companions(path);
    open_with(path, OpenFlags::default())
}

/// SQLite creates a companion file and then sets its owner. A kill in between leaves an empty one that is root's.
fn remove_unusable_companions(path: &Path) {
    for suffix in ["-wal", "-shm", "-journal"] {
        let companion = with_suffix(path, suffix);
        if !companion.symlink_metadata().is_ok_and(|stat| stat.is_file() && stat.len() == 0) {
            continue;
        }
        let opened = std::fs::File::options().write(true).open(&companion);
        if opened.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) {
            let _ = std::fs::remove_file(companion);
        }
    }
}

/// Root follows no symlink that another user has put in the database's place.
fn open_with(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let Some(folder) = path.parent().filter(|folder| owner::is_foreign(folder)) else {
        return Connection::open_with_flags(path, flags);
    };
    // SQLite would also refuse a symlink above the folder.
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let flags = flags.difference(OpenFlags::SQLITE_OPEN_CREATE) | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    Connection::open_with_flags(folder.join(path.file_name().unwrap_or_default()), flags)
}

/// A database that disappears when it is closed.
pub fn scratch(schema: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open("")?;
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;")?;
    connection.execute_batch(schema)?;
    Ok(connection)
}

/// A cache whose failures are misses. A corrupt one, or one of another version, is started afresh.
pub struct Disposable {
    connection: Option<Connection>,
    /// The path and the schema. `None` if the file is not ours to replace, or has been replaced once.
    recipe: Option<(PathBuf, String)>,
}

impl Disposable {
    pub fn open(path: &Path, schema: &str) -> Self {
        let connection = connect(path, schema).or_else(|error| {
            if !is_corruption(&error) {
                return Err(error);
            }
            remove(path);
            connect(path, schema)
        });
        Self {
            connection: connection.or_else(|_| scratch(schema)).ok(),
            recipe: Some((path.to_owned(), schema.to_owned())),
        }
    }

    pub fn read_only(path: &Path) -> Self {
        // A connection opened read-only would leave its companion files behind.
        let connection = open_with(path, OpenFlags::SQLITE_OPEN_READ_WRITE).ok();
        let connection = connection.filter(|connection| connection.pragma_update(None, "query_only", true).is_ok());
        Self { connection, recipe: None }
    }

    pub fn scratch(schema: &str) -> Self {
        Self { connection: scratch(schema).ok(), recipe: None }
    }

    /// `None` on any failure.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Option<T> {
        let outcome = work(self.connection.as_mut()?);
        if outcome.as_ref().is_err_and(is_corruption) {
            self.connection = None;
            if let Some((path, schema)) = self.recipe.take() {
                remove(&path);
                self.connection = connect(&path, &schema).ok();
            }
        }
        outcome.ok()
    }
}

fn connect(path: &Path, schema: &str) -> rusqlite::Result<Connection> {
    let connection = open(path)?;
    connection.busy_timeout(Duration::from_secs(2))?;
    let version: i32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version != VERSION && version != 0 {
        return Err(rusqlite::Error::InvalidQuery);
    }
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 256;")?;
    if version == 0 {
        connection.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL;")?;
        connection.execute_batch(&format!("BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {VERSION}; COMMIT;"))?;
    }
    Ok(connection)
}

/// Anything but the troubles that pass: another process, a full disk, permissions.
fn is_corruption(error: &rusqlite::Error) -> bool {
    use ErrorCode::{CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, ReadOnly, SystemIoFailure};
    !matches!(
        error.sqlite_error_code(),
        Some(CannotOpen | DatabaseBusy | DatabaseLocked | DiskFull | ReadOnly | SystemIoFailure)
    )
}

/// A database's file and its companions.
pub fn files_of(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| with_suffix(path, suffix))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn remove(path: &Path) {
    files_of(path).iter().for_each(|file| drop(std::fs::remove_file(file)));
}

/// Prefixes a value with a checksum of it and its key, since SQLite does not notice a flipped bit in a value.
pub fn seal(key: &[u8], value: &[u8]) -> Vec<u8> {
    [&checksum(key, value)[..], value].concat()
}

pub fn unseal<'a>(key: &[u8], sealed: &'a [u8]) -> Option<&'a [u8]> {
    sealed.split_first_chunk().filter(|(stored, value)| **stored == checksum(key, value)).map(|(_, value)| value)
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 8] {
    (xxhash_rust::xxh3::xxh3_64(key).rotate_left(1) ^ xxhash_rust::xxh3::xxh3_64(value)).to_le_bytes()
}
