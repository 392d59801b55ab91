//! Opening SQLite files, in a state folder that may belong to another user.

mod cache;
mod checksum;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::platform::owner;
pub(crate) use cache::CacheDatabase;
pub(crate) use checksum::{add_checksum, verify_checksum};

/// Opens or creates a database that belongs to its folder's owner. SQLite gives its companion files the same owner.
pub(crate) fn open(path: &Path) -> rusqlite::Result<Connection> {
    if path.parent().is_some_and(owner::is_foreign) {
        // This usually fails because the file exists. SQLite reports any other cause.
        let _ = owner::create_file(path);
    }
    for suffix in ["-wal", "-shm", "-journal"] {
        remove_if_unusable(&with_suffix(path, suffix));
    }
    open_with(path, OpenFlags::default())
}

/// SQLite creates a companion file and then sets its owner. A kill in between leaves an empty one that is root's.
fn remove_if_unusable(companion: &Path) {
    let is_empty_file = companion.symlink_metadata().is_ok_and(|stat| stat.is_file() && stat.len() == 0);
    if !is_empty_file {
        return;
    }
    let opened = File::options().write(true).open(companion);
    if opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let _ = fs::remove_file(companion);
    }
}

/// In another user's folder, root must not follow a symlink that this user has put in the database's place.
fn open_with(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let folder = match path.parent() {
        Some(folder) if owner::is_foreign(folder) => folder,
        _ => return Connection::open_with_flags(path, flags),
    };
    // SQLite would also refuse a symlink above the folder, so those are resolved first.
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let path = folder.join(path.file_name().unwrap_or_default());
    let flags = flags.difference(OpenFlags::SQLITE_OPEN_CREATE) | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    Connection::open_with_flags(path, flags)
}

/// A database that disappears when it is closed.
pub(crate) fn scratch(schema: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open("")?;
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;")?;
    // SQLite would otherwise plan a query with a range anew for each value that is bound to it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.execute_batch(schema)?;
    Ok(connection)
}

/// A database's file and its companions.
pub(crate) fn files_of(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| with_suffix(path, suffix))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
